//! Names for pooled tensors, and for views of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use tensor_core::backend::Layout;
use tensor_core::{Axis, AxisList, Element, NewShape, Result, bail};

/// Names a tensor of a pool, or a view of one. It holds no memory, and a [`Step`](crate::Step) turns
/// it into a view.
///
/// The methods that make a view work as those of [`View`](tensor_core::View) do. A use of a view is
/// a use of its source, and so extends the source's validity.
#[derive(Clone, Copy)]
pub struct Handle<T: Element> {
    pub(crate) window: Window,
    element: PhantomData<T>,
}

/// A handle without its type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// Which [`Requests`](crate::Requests) made it.
    pub owner: u64,
    pub tensor: usize,
    /// It reaches only elements of the tensor, from `offset` on.
    pub layout: Layout,
    pub offset: isize,
    /// Whether it may reach an element twice.
    pub repeats: bool,
}

impl<T: Element> Handle<T> {
    pub(crate) fn new(owner: u64, tensor: usize, layout: Layout) -> Self {
        let window = Window { owner, tensor, layout, offset: 0, repeats: false };
        Handle { window, element: PhantomData }
    }

    fn moved(self, (layout, offset): (Layout, isize)) -> Self {
        let window = Window { layout, offset: self.window.offset + offset, ..self.window };
        Handle { window, ..self }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.window.layout.shape()
    }

    /// A range of one axis.
    ///
    /// # Errors
    /// Fails if an argument is out of bounds.
    pub fn slice(self, axis: impl Axis, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`th index in a range of one axis, backwards if `step` is negative.
    ///
    /// # Errors
    /// Fails as [`Handle::slice`] does, or if the step is zero.
    pub fn slice_step(
        self,
        axis: impl Axis,
        range: impl RangeBounds<usize>,
        step: isize,
    ) -> Result<Self> {
        let axis = self.window.layout.axis("slice", axis.number())?;
        Ok(self.moved(self.window.layout.slice(axis, range, step)?))
    }

    /// One index of an axis, which is removed.
    ///
    /// # Errors
    /// Fails if an argument is out of bounds.
    pub fn select(self, axis: impl Axis, index: usize) -> Result<Self> {
        let axis = self.window.layout.axis("select", axis.number())?;
        Ok(self.moved(self.window.layout.select(axis, index)?))
    }

    /// The axes in another order.
    ///
    /// # Errors
    /// Fails unless each axis is named once.
    pub fn permute(self, axes: impl AxisList) -> Result<Self> {
        Ok(self.moved((self.window.layout.permute_as_written(&axes.numbers())?, 0)))
    }

    /// The last two axes swapped.
    pub fn t(self) -> Self {
        self.moved((self.window.layout.transposed(), 0))
    }

    /// The same elements in another shape.
    ///
    /// # Errors
    /// Fails if the number of elements differs, or if that would take a copy.
    pub fn reshape(self, shape: impl NewShape) -> Result<Self> {
        Ok(self.moved((self.window.layout.reshape_as_written(&shape.entries())?, 0)))
    }

    /// Repeated to fill `shape`. If that repeats anything, the view cannot be written.
    ///
    /// # Errors
    /// Fails where NumPy's rules do not allow it.
    pub fn broadcast_to(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let mut wide =
            self.moved((self.window.layout.broadcast_to("broadcast_to", shape.as_ref())?, 0));
        wide.window.repeats |= wide.window.layout.len() > self.window.layout.len();
        Ok(wide)
    }
}

impl Window {
    /// Fails if the view cannot be written. `name` is its tensor's.
    pub fn check_writable(&self, op: &str, name: &str) -> Result<()> {
        if self.repeats {
            bail!(
                InvalidArgument,
                "{op}: this view of {name:?} is a broadcast, which cannot be written"
            );
        }
        Ok(())
    }
}

impl<T: Element> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} of tensor {}", T::DTYPE, self.shape(), self.window.tensor)
    }
}
