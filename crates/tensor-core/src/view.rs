//! Shared views, and the trait for anything that an op can read.

use std::rc::Rc;
use std::sync::Arc;

use crate::backend::{Layout, RawView};
use crate::layout::Moved;
use crate::sealed::Sealed;
use crate::{Device, Element, Result, bail};

/// A borrowed, strided, read-only window. Making one never copies or allocates.
///
/// ```
/// use tensor_core::View;
///
/// let data = [0, 1, 2, 3, 4, 5];
/// let matrix = View::from_slice([2, 3], &data)?;
/// assert_eq!(matrix.slice_step(1, .., -2)?.to_vec()?, [2, 0, 5, 3]);
/// assert_eq!(matrix.select(1, 0)?.broadcast_to([2, 2])?.to_vec()?, [0, 3, 0, 3]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a, T: Element> {
    /// Each element that the layout reaches from here is a valid `T` that nothing changes for `'a`.
    pub(crate) ptr: *mut T,
    pub(crate) layout: Layout,
    pub(crate) device: &'a Device,
}

// SAFETY: a view is a shared borrow of elements that are `Sync`.
unsafe impl<T: Element> Send for View<'_, T> {}
// SAFETY: a shared view only reads those elements.
unsafe impl<T: Element> Sync for View<'_, T> {}

/// The packed layout of `shape`, which must have `len` elements.
pub(crate) fn layout_of(op: &str, shape: &[usize], len: usize) -> Result<Layout> {
    let layout = Layout::contiguous(shape)?;
    if layout.len() != len {
        bail!(Shape, "{op}: {shape:?} needs {} elements, and there are {len}", layout.len());
    }
    Ok(layout)
}

impl<'a, T: Element> View<'a, T> {
    /// # Safety
    /// As for [`View::from_raw_parts`].
    #[inline]
    pub(crate) unsafe fn new(ptr: *mut T, layout: Layout, device: &'a Device) -> Self {
        View { ptr, layout, device }
    }

    /// Views the caller's elements, in row-major order, on [`Device::cpu`], which does not count
    /// them.
    ///
    /// # Errors
    /// Fails if the number of elements is not the shape's.
    pub fn from_slice(shape: impl AsRef<[usize]>, elements: &'a [T]) -> Result<Self> {
        let layout = layout_of("from_slice", shape.as_ref(), elements.len())?;
        Ok(View { ptr: elements.as_ptr().cast_mut(), layout, device: Device::host() })
    }

    /// Views memory that something else owns.
    ///
    /// # Errors
    /// Fails if the shape and strides differ in rank.
    ///
    /// # Safety
    /// Each element that the shape and strides reach from `ptr` is an aligned, valid `T`, in one
    /// allocation in `device`'s memory, and nothing changes or frees it for `'a`.
    pub unsafe fn from_raw_parts(
        device: &'a Device,
        ptr: *const T,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        Ok(View { ptr: ptr.cast_mut(), layout: Layout::strided(shape, strides)?, device })
    }

    /// The same memory, labelled with another device that shares it, so that ops which follow their
    /// first operand use that device's threads and limit.
    ///
    /// # Errors
    /// Fails for another memory space.
    pub fn on(&self, device: &'a Device) -> Result<Self> {
        device.check_operand("on", "the view", self.device)?;
        Ok(View { device, ..*self })
    }

    /// Lets the shared methods treat a view as they treat a tensor.
    #[inline]
    pub(crate) fn view(&self) -> Self {
        *self
    }

    /// The same origin with `layout`, which reaches only elements of this view.
    #[inline]
    pub(crate) fn with(&self, layout: Layout) -> Self {
        View { layout, ..*self }
    }

    /// The origin moved by `offset`, with `layout`, which from there reaches only elements of this view.
    #[inline]
    pub(crate) fn moved(&self, (layout, offset): Moved) -> Self {
        View { ptr: self.ptr.wrapping_offset(offset), layout, device: self.device }
    }

    pub(crate) fn check_host(&self, op: &str) -> Result<()> {
        if self.device.as_cpu().is_none() {
            bail!(WrongDevice, "{op}: the elements are on {}, not on the host", self.device);
        }
        Ok(())
    }

    /// The elements, if they form a slice on the host.
    pub(crate) fn raw_slice(&self, op: &str) -> Result<*mut [T]> {
        self.check_host(op)?;
        if !self.layout.is_contiguous() {
            bail!(Shape, "{op}: {:?} is not packed in row-major order", self.layout);
        }
        let ptr = if self.layout.is_empty() { std::ptr::dangling_mut() } else { self.ptr };
        Ok(std::ptr::slice_from_raw_parts_mut(ptr, self.layout.len()))
    }

    /// The address of one element on the host.
    pub(crate) fn host_element(&self, index: &[usize]) -> Result<*mut T> {
        self.check_host("index")?;
        Ok(self.ptr.wrapping_offset(self.layout.offset("index", index)?))
    }
}

/// Anything that an op can read: a [`Tensor`](crate::Tensor), a [`View`], a
/// [`ViewMut`](crate::ViewMut), or a reference, `Box`, `Rc` or `Arc` of one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor or a view that an op can read",
    note = "a `Result` needs its `?`, and an expression such as `&a * &b` needs `.eval()?` from `tensor_ops::Eval`"
)]
pub trait AsView: Sealed {
    /// The element type.
    type Elem: Element;

    /// A view of all of it.
    fn as_view(&self) -> View<'_, Self::Elem>;

    /// Where the elements are, for a custom kernel. They are valid and unchanged while it lives.
    fn as_raw(&self) -> RawView<'_>;
}

impl<T: Element> Sealed for View<'_, T> {}
impl<T: Element> AsView for View<'_, T> {
    type Elem = T;

    #[inline]
    fn as_view(&self) -> View<'_, T> {
        *self
    }

    #[inline]
    fn as_raw(&self) -> RawView<'_> {
        RawView::new(self.ptr.cast(), T::DTYPE, &self.layout, self.device)
    }
}

macro_rules! through {
    ($($pointer:ty),+) => {$(
        impl<A: AsView> Sealed for $pointer {}
        impl<A: AsView> AsView for $pointer {
            type Elem = A::Elem;

            #[inline]
            fn as_view(&self) -> View<'_, A::Elem> {
                A::as_view(self)
            }

            #[inline]
            fn as_raw(&self) -> RawView<'_> {
                A::as_raw(self)
            }
        }
    )+};
}

through!(&A, &mut A, Box<A>, Rc<A>, Arc<A>);

impl<'a, A: AsView> From<&'a A> for View<'a, A::Elem> {
    #[inline]
    fn from(operand: &'a A) -> Self {
        operand.as_view()
    }
}
