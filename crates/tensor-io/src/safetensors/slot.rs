//! The place of one tensor in a file that is being saved.

use std::io::Write;

use tensor_core::backend::Layout;
use tensor_core::{AnyTensor, AsView, DType, Result, bail};

use crate::borrowed::Borrowed;

/// The place of one tensor in a file that is being saved.
pub struct Slot<'a> {
    pub(super) file: &'a mut dyn Write,
    pub(super) dtype: DType,
    pub(super) layout: Layout,
    pub(super) written: &'a mut bool,
}

impl Slot<'_> {
    /// Writes a tensor or view of any strides, from any device.
    ///
    /// # Errors
    /// Fails unless it has the type and shape that were declared, or if the file cannot be written.
    pub fn write(self, tensor: impl AsView) -> Result<()> {
        self.fill(Borrowed::of(tensor.as_view()))
    }

    /// Writes a tensor whose type is a value.
    ///
    /// # Errors
    /// Fails as [`write`](Self::write) does.
    pub fn write_any(self, tensor: &AnyTensor) -> Result<()> {
        self.fill(Borrowed::of_any(tensor))
    }

    /// Writes a tensor in parts, so that it need never be in memory whole. `parts` is given a function to call with each in
    /// turn. Their elements, in row-major order, follow each other.
    ///
    /// # Errors
    /// Fails as [`write`](Self::write) does, unless the parts add up to the tensor, or if `parts` fails.
    pub fn write_parts(
        self,
        parts: impl FnOnce(&mut dyn FnMut(&AnyTensor) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (Slot { file, dtype, layout, written }, mut count) = (self, 0);
        parts(&mut |part| {
            let part = Borrowed::of_any(part);
            if part.dtype != dtype {
                bail!(DType, "it was declared as {dtype}, and a part is {}", part.dtype);
            }
            count += part.layout.len();
            part.write(file)
        })?;
        if count != layout.len() {
            bail!(
                Shape,
                "it was declared as {:?}, and its parts have {count} elements",
                layout.shape()
            );
        }
        *written = true;
        Ok(())
    }

    pub(super) fn fill(self, tensor: Borrowed<'_>) -> Result<()> {
        let Slot { dtype, layout, .. } = self;
        if tensor.dtype != dtype || tensor.layout.shape() != layout.shape() {
            bail!(
                Shape,
                "it was declared as {dtype} {:?}, and is {} {:?}",
                layout.shape(),
                tensor.dtype,
                tensor.layout.shape()
            );
        }
        tensor.write(self.file).map(|()| *self.written = true)
    }
}

impl std::fmt::Debug for Slot<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Slot for {} {:?}", self.dtype, self.layout.shape())
    }
}
