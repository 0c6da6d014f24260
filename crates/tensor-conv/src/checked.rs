//! What a run and a plan both start from.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{RawCall, Shape};
use tensor_core::{Result, Scratch, bail};

use crate::ops::conv::{Convolve, Epilogue, Layer};

/// A convolution whose operands have passed the shape rule.
pub(crate) struct Checked<'a> {
    pub name: &'static str,
    pub call: RawCall<'a, Convolve<'a>>,
    pub layer: Layer,
    pub epilogue: Epilogue,
    pub result: Shape<usize>,
}

impl Checked<'_> {
    /// The scratch as the work memory for writing `y`. Fails unless it is enough.
    pub fn lend<'w>(&self, scratch: &'w mut Scratch, y: RawView<'w>) -> Result<Work<'w>> {
        y.device().check_operand(self.name, "the scratch", scratch.device())?;
        let (needed, has, x) =
            (self.call.work_bytes(&[y])?, scratch.bytes(), self.call.inputs()[0].shape());
        if has < needed {
            bail!(
                InvalidArgument,
                "{}: {x:?} needs {needed} bytes of scratch, and got {has}",
                self.name
            );
        }
        // SAFETY: scratch is aligned, and this is on the device and borrowed exclusively.
        Ok(unsafe { Work::lent(y.device(), scratch.as_mut_ptr(), has) })
    }
}
