//! Exclusive views.

use crate::backend::{Layout, RawView};
use crate::sealed::Sealed;
use crate::{AsView, Device, Element, Result, View};

/// An exclusive, strided window. It never overlaps itself or another.
///
/// The methods that narrow or rearrange it consume it: call [`ViewMut::view_mut`] first to keep it.
///
/// ```
/// use tensor_core::ViewMut;
///
/// let mut data = [0; 6];
/// let columns = ViewMut::from_slice([2, 3], &mut data)?.chunks(1, 1)?;
/// std::thread::scope(|scope| {
///     for (mut column, value) in columns.zip(1..) {
///         scope.spawn(move || column.iter_mut().unwrap().for_each(|x| *x = value));
///     }
/// });
/// assert_eq!(data, [1, 2, 3, 1, 2, 3]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct ViewMut<'a, T: Element>(
    /// Its elements are distinct, writable, and reached by nothing else for `'a`. A copy of it
    /// leaves this crate only with the lifetime of a borrow of the `ViewMut`, or in its place.
    pub(crate) View<'a, T>,
);

impl<'a, T: Element> ViewMut<'a, T> {
    /// # Safety
    /// As for [`ViewMut::from_raw_parts`].
    #[inline]
    pub(crate) unsafe fn new(ptr: *mut T, layout: Layout, device: &'a Device) -> Self {
        ViewMut(View { ptr, layout, device })
    }

    /// Views the caller's elements, as [`View::from_slice`] does.
    ///
    /// # Errors
    /// Fails as [`View::from_slice`] does.
    pub fn from_slice(shape: impl AsRef<[usize]>, elements: &'a mut [T]) -> Result<Self> {
        let layout = crate::view::layout_of("from_slice", shape.as_ref(), elements.len())?;
        Ok(ViewMut(View { ptr: elements.as_mut_ptr(), layout, device: Device::host() }))
    }

    /// Views memory that something else owns.
    ///
    /// # Errors
    /// Fails if the shape and strides differ in rank.
    ///
    /// # Safety
    /// As for [`View::from_raw_parts`]. Also, the elements are writable, no two indices reach the
    /// same one, and nothing else reads them for `'a`.
    pub unsafe fn from_raw_parts(
        device: &'a Device,
        ptr: *mut T,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        Ok(ViewMut(View { ptr, layout: Layout::strided(shape, strides)?, device }))
    }

    /// A read-only view of all of it.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        self.0
    }

    /// An exclusive view of all of it, for a shorter time.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut(self.0)
    }

    /// Gives up writing, and keeps the lifetime.
    #[inline]
    pub fn into_view(self) -> View<'a, T> {
        self.0
    }

    /// As [`View::on`]. An op that writes the result runs on `device`.
    ///
    /// # Errors
    /// Fails as [`View::on`] does.
    pub fn on(self, device: &'a Device) -> Result<Self> {
        self.0.on(device).map(ViewMut)
    }
}

impl<T: Element> Sealed for ViewMut<'_, T> {}
impl<T: Element> AsView for ViewMut<'_, T> {
    type Elem = T;

    #[inline]
    fn as_view(&self) -> View<'_, T> {
        self.0
    }

    #[inline]
    fn as_raw(&self) -> RawView<'_> {
        self.0.as_raw()
    }
}

impl<'a, T: Element> From<&'a mut ViewMut<'_, T>> for ViewMut<'a, T> {
    #[inline]
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        view.view_mut()
    }
}
