//! Checking and running an op on raw views. Eager calls and graphs both come through here.

use super::definition::{FindKernels, Op};
use super::results::Results;
use super::shape::same_shape;
use crate::backend::{RawView, Work};
use crate::{Device, Result, bail};

/// An op with its operands. It runs on the device of its destinations.
#[derive(Debug)]
pub struct RawCall<'a, O> {
    op: &'a O,
    name: &'static str,
    inputs: &'a [RawView<'a>],
}

impl<'a, O: Op> RawCall<'a, O> {
    /// `op` on `inputs`. Nothing is checked yet.
    #[inline]
    pub fn new(op: &'a O, inputs: &'a [RawView<'a>]) -> Self {
        RawCall::named(op.name(), op, inputs)
    }

    /// As [`RawCall::new`], with errors that call the op `name`.
    #[inline]
    pub fn named(name: &'static str, op: &'a O, inputs: &'a [RawView<'a>]) -> Self {
        RawCall { op, name, inputs }
    }

    /// The operands.
    pub fn inputs(&self) -> &'a [RawView<'a>] {
        self.inputs
    }

    /// Adds the type and shape of each result. It looks at no address.
    ///
    /// # Errors
    /// Fails as the op's shape rule does.
    pub fn results(&self, results: &mut Results<usize>) -> Result<()> {
        self.op.results(self.inputs, results).map_err(|error| error.within(self.name))
    }

    /// The most work memory that `check` and `run` take: see [`Op::work_bytes`].
    ///
    /// # Errors
    /// Fails if the device has no kernels for the op.
    pub fn work_bytes(&self, outputs: &[RawView<'_>]) -> Result<usize> {
        let kernels = O::Kernels::of(self.name, self.device(outputs)?)?;
        self.op.work_bytes(kernels, self.inputs, outputs)
    }

    /// Makes every check. It writes only work memory, and allocates nothing unless it fails.
    ///
    /// # Errors
    /// Fails as the op's own checks do, for a destination of another type or shape than its result, for an
    /// operand in another memory space, or if the device has no kernels.
    ///
    /// # Safety
    /// The inputs are written, and stay unchanged for the call.
    pub unsafe fn check(&self, outputs: &[RawView<'_>], work: Work<'_>) -> Result<()> {
        let RawCall { op, name, inputs } = *self;
        let mut results = Results::default();
        self.results(&mut results)?;
        if let count = results.iter().count()
            && count != outputs.len()
        {
            bail!(
                InvalidArgument,
                "{name}: it has {count} results and {} destinations",
                outputs.len()
            );
        }
        let device = self.device(outputs)?;
        for ((dtype, shape), out) in results.iter().zip(outputs) {
            if out.dtype() != dtype {
                bail!(DType, "{name}: the result is {dtype} and the destination {}", out.dtype());
            }
            if !same_shape(out.shape(), shape) {
                bail!(
                    Shape,
                    "{name}: the result is {shape:?} and the destination {:?}",
                    out.shape()
                );
            }
            device.check_operand(name, "another destination", out.device())?;
        }
        if let Some(index) = inputs.iter().position(|x| !device.shares_memory_with(x.device())) {
            let operand = op.operand_names().get(index).unwrap_or(&"an operand");
            device.check_operand(name, operand, inputs[index].device())?;
        }
        let kernels = O::Kernels::of(name, device)?;
        // SAFETY: the inputs are written, and the lines above have checked their shapes and their device.
        unsafe { op.check_elements(kernels, inputs, work) }.map_err(|error| error.within(name))
    }

    /// Writes every element of the outputs, which may be empty.
    ///
    /// # Errors
    /// Fails if the device does, or has no room for the work memory.
    ///
    /// # Safety
    /// `check` has passed for these views, and the inputs have not changed. The outputs are exclusive, and
    /// apart from each other and, unless [`Op::in_place`] allows it, from the inputs.
    pub unsafe fn run(&self, outputs: &[RawView<'_>], work: Work<'_>) -> Result<()> {
        if outputs.iter().all(|out| out.layout().is_empty()) {
            return Ok(());
        }
        let kernels = O::Kernels::of(self.name, self.device(outputs)?)?;
        // SAFETY: `check` made both of the op's checks, and the caller keeps the views apart.
        unsafe { self.op.launch(kernels, self.inputs, outputs, work) }
    }

    #[inline]
    fn device<'v>(&self, outputs: &[RawView<'v>]) -> Result<&'v Device> {
        match outputs.first() {
            Some(first) => Ok(first.device()),
            None => bail!(InvalidArgument, "{}: it has no destination", self.name),
        }
    }
}
