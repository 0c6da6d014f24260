//! Softmax and its logarithm along one axis.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, InPlace, Input, Op, Queueing, Results, Typed, floats, operands};
use tensor_core::{AsView, Axis, Destination, Float, Result, Tensor};

use crate::backend::{Kernel, OpKernels, SoftmaxArgs};

/// `exp(x) / sum(exp(x))` along `axis`, without overflow. A row that holds NaN or `inf`, or nothing
/// but `-inf`, becomes NaN.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([3], &[1000.0, f32::NEG_INFINITY, 1000.0])?;
/// assert_eq!(tensor_ops::softmax(x, 0)?.as_slice()?, [0.5, 0.0, 0.5]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if there is no such axis.
pub fn softmax<X: AsView<Elem: Float>>(x: X, axis: impl Axis) -> Result<Tensor<X::Elem>> {
    let axis = x.as_raw().layout().axis("softmax", axis.number())?;
    Eager::new(&Softmax { axis, log: false }, &[Input::of(&x)]).allocate()
}

/// [`softmax`] into `to`.
///
/// # Errors
/// Fails as [`softmax`] does, or if `to` has another shape than the result.
pub fn softmax_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    axis: impl Axis,
    to: D,
) -> Result<D::Output> {
    let axis = x.as_raw().layout().axis("softmax", axis.number())?;
    Eager::new(&Softmax { axis, log: false }, &[Input::of(&x)]).write(to)
}

/// The logarithm of [`softmax`], which stays finite where that is too small to hold.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([2], &[0.0f32, 1000.0])?;
/// assert_eq!(tensor_ops::log_softmax(x, 0)?.as_slice()?, [-1000.0, 0.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails as [`softmax`] does.
pub fn log_softmax<X: AsView<Elem: Float>>(x: X, axis: impl Axis) -> Result<Tensor<X::Elem>> {
    let axis = x.as_raw().layout().axis("log_softmax", axis.number())?;
    Eager::new(&Softmax { axis, log: true }, &[Input::of(&x)]).allocate()
}

/// [`log_softmax`] into `to`.
///
/// # Errors
/// Fails as [`log_softmax`] does, or if `to` has another shape than the result.
pub fn log_softmax_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    axis: impl Axis,
    to: D,
) -> Result<D::Output> {
    let axis = x.as_raw().layout().axis("log_softmax", axis.number())?;
    Eager::new(&Softmax { axis, log: true }, &[Input::of(&x)]).write(to)
}

/// The op behind [`softmax`] and [`log_softmax`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Softmax {
    /// The axis along which the results add up to 1.
    pub axis: usize,
    /// Whether the result is the softmax's logarithm.
    pub log: bool,
}

impl Softmax {
    fn kernel<'a>(&self, inputs: &[RawView<'a>], outputs: &[RawView<'a>]) -> Result<Kernel<'a>> {
        let ([x], [out]) = (operands(inputs)?, operands(outputs)?);
        Ok(Kernel::Softmax(SoftmaxArgs { x, axis: self.axis, log: self.log, out }))
    }
}

// SAFETY: the kernel writes the whole of its output, which may be `x`.
unsafe impl Op for Softmax {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        if self.log { "log_softmax" } else { "softmax" }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x] = operands(inputs)?;
        x.size(self.axis)?;
        results.push(floats(x.dtype())?, &[x.shape()])
    }

    fn in_place(&self, input: usize) -> InPlace {
        if input == 0 { InPlace::Overwrites } else { InPlace::Never }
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
        // SAFETY: the rule has found that `x` holds floats and has the axis.
        unsafe { kernels.run(&self.kernel(inputs, outputs)?, work) }
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis)]
    }
}
