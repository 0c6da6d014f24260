//! Softmax and its logarithm along one axis.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, DType, Destination, Float, Result, Tensor};

use crate::eager::{Eager, Input};
use crate::op::Op;
use crate::operands::floats;

/// `exp(x) / sum(exp(x))` along `axis`, without overflow. A row that holds NaN or `inf`, or nothing
/// but `-inf`, becomes NaN. Fails if there is no such axis.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([3], &[1000.0, f32::NEG_INFINITY, 1000.0])?;
/// assert_eq!(tensor_ops::softmax(x, 0)?.as_slice()?, [0.5, 0.0, 0.5]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn softmax<X: AsView<Elem: Float>>(x: X, axis: usize) -> Result<Tensor<X::Elem>> {
    Eager::new(Op::Softmax { axis, log: false }, &[Input::of(&x)]).allocate()
}

/// [`softmax`] into `to`. Fails as that does, or if `to` has another shape than the result.
pub fn softmax_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    axis: usize,
    to: D,
) -> Result<D::Output> {
    Eager::new(Op::Softmax { axis, log: false }, &[Input::of(&x)]).write(to)
}

/// The logarithm of [`softmax`], which stays finite where that is too small to hold. Fails as
/// [`softmax`] does.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([2], &[0.0f32, 1000.0])?;
/// assert_eq!(tensor_ops::log_softmax(x, 0)?.as_slice()?, [-1000.0, 0.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn log_softmax<X: AsView<Elem: Float>>(x: X, axis: usize) -> Result<Tensor<X::Elem>> {
    Eager::new(Op::Softmax { axis, log: true }, &[Input::of(&x)]).allocate()
}

/// [`log_softmax`] into `to`. Fails as that does, or if `to` has another shape than the result.
pub fn log_softmax_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    axis: usize,
    to: D,
) -> Result<D::Output> {
    Eager::new(Op::Softmax { axis, log: true }, &[Input::of(&x)]).write(to)
}

pub(crate) fn result(op: &str, axis: usize, x: RawView<'_>) -> Result<(DType, Layout)> {
    x.layout().size(op, axis)?;
    Ok((floats(op, x.dtype())?, Layout::contiguous(x.shape())?))
}
