//! Running totals along one axis.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, InPlace, Input, Op, Queueing, Results, Typed, operands};
use tensor_core::{AsView, Axis, DType, Destination, Element, Result, Tensor};

use crate::backend::{CumsumArgs, Kernel, OpKernels};

/// The running totals along `axis`: each element is the [`sum`](crate::sum) of those up to and including
/// it. Floats are added in f64 with compensation and rounded once, so the error does not grow with the
/// axis, and a total is finite if the exact one fits. Integers are added as i64, and bools are counted.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([2, 2], &[100u8, 200, 3, 4])?;
/// assert_eq!(tensor_ops::cumsum(x, 1)?.as_slice()?, [100, 300, 3, 7]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if there is no such axis, or [as any op can](crate#errors).
pub fn cumsum<T: Element>(x: impl AsView<Elem = T>, axis: impl Axis) -> Result<Tensor<T::Total>> {
    let axis = x.as_raw().layout().axis("cumsum", axis.number())?;
    Eager::new(&Cumsum { axis }, &[Input::of(&x)]).allocate()
}

/// [`cumsum`] into `to`.
///
/// # Errors
/// Fails as that does, or if `to` has another shape than the result.
pub fn cumsum_into<T: Element, D: Destination<Elem = T::Total>>(
    x: impl AsView<Elem = T>,
    axis: impl Axis,
    to: D,
) -> Result<D::Output> {
    let axis = x.as_raw().layout().axis("cumsum", axis.number())?;
    Eager::new(&Cumsum { axis }, &[Input::of(&x)]).write(to)
}

/// The op behind [`cumsum`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cumsum {
    /// The axis that the totals run along.
    pub axis: usize,
}

impl Cumsum {
    fn kernel<'a>(&self, inputs: &[RawView<'a>], outputs: &[RawView<'a>]) -> Result<Kernel<'a>> {
        let ([x], [out]) = (operands(inputs)?, operands(outputs)?);
        Ok(Kernel::Cumsum(CumsumArgs { x, axis: self.axis, out }))
    }
}

// SAFETY: the kernel writes the whole of its output, which may be `x`.
unsafe impl Op for Cumsum {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "cumsum"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x] = operands(inputs)?;
        x.size(self.axis)?;
        results.push(if x.dtype().is_float() { x.dtype() } else { DType::I64 }, &[x.shape()])
    }

    fn in_place(&self, _: usize) -> InPlace {
        InPlace::Overwrites
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        kernels.measure(&self.kernel(inputs, outputs)?)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        // SAFETY: the rule has found that `x` has the axis, and has given the output its type.
        unsafe { kernels.run(&self.kernel(inputs, outputs)?, work) }
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis)]
    }
}
