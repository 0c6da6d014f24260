//! A view whose element type is a value, so that a writer can hold views of several types.

use std::io::Write;

use tensor_core::backend::{Layout, RawView};
use tensor_core::{AnyTensor, AsView, DType, Device, Element, Result, View};

use crate::pieces::write_elements;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Borrowed<'a> {
    /// The elements are written, and unchanged for `'a`.
    ptr: *mut u8,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
    device: &'a Device,
}

// SAFETY: it is a shared borrow of elements that are `Sync`.
unsafe impl Send for Borrowed<'_> {}
// SAFETY: a shared one only reads those elements.
unsafe impl Sync for Borrowed<'_> {}

impl<'a> Borrowed<'a> {
    pub(crate) fn of<T: Element>(view: View<'a, T>) -> Self {
        let raw = view.as_raw();
        Borrowed { ptr: raw.ptr(), dtype: T::DTYPE, layout: *raw.layout(), device: view.device() }
    }

    pub(crate) fn of_any(tensor: &'a AnyTensor) -> Self {
        let raw = tensor.as_raw();
        Borrowed { ptr: raw.ptr(), dtype: raw.dtype(), layout: *raw.layout(), device: raw.device() }
    }

    /// Writes the elements in row-major order.
    pub(crate) fn write(&self, writer: &mut dyn Write) -> Result<()> {
        let view = RawView::new(self.ptr, self.dtype, &self.layout, self.device);
        // SAFETY: the elements are written, and borrowed with `self`.
        unsafe { write_elements(writer, view) }
    }
}
