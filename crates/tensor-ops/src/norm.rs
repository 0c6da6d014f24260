//! Layer and RMS normalisation.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, DType, Destination, Float, Result, Tensor, bail};

use crate::eager::{Eager, Input};
use crate::op::Op;
use crate::operands::{floats, same_type};

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias` along the last axis. The variance divides
/// by that axis's size, `n`. Fails unless `weight` and `bias` are `[n]` and `epsilon` is finite and
/// not negative.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([1, 2], &[3.0f32, 7.0])?;
/// let (weight, bias) = (View::from_slice([2], &[1.0, 2.0])?, View::from_slice([2], &[0.0, 0.5])?);
/// assert_eq!(tensor_ops::layer_norm(x, weight, bias, 1e-12)?.as_slice()?, [-1.0, 2.5]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn layer_norm<X: AsView<Elem: Float>>(
    x: X,
    weight: impl AsView<Elem = X::Elem>,
    bias: impl AsView<Elem = X::Elem>,
    epsilon: f64,
) -> Result<Tensor<X::Elem>> {
    let inputs = [Input::of(&x), Input::of(&weight), Input::of(&bias)];
    Eager::new(Op::Norm { epsilon }, &inputs).allocate()
}

/// [`layer_norm`] into `to`. Fails as that does, or if `to` has another shape than the result.
pub fn layer_norm_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    weight: impl AsView<Elem = D::Elem>,
    bias: impl AsView<Elem = D::Elem>,
    epsilon: f64,
    to: D,
) -> Result<D::Output> {
    let inputs = [Input::of(&x), Input::of(&weight), Input::of(&bias)];
    Eager::new(Op::Norm { epsilon }, &inputs).write(to)
}

/// `x / sqrt(mean(x^2) + epsilon) * weight` along the last axis. Fails as [`layer_norm`] does.
///
/// ```
/// # use tensor_core::View;
/// let (x, weight) = (View::from_slice([2], &[4.0f32, -4.0])?, View::from_slice([2], &[1.0, 3.0])?);
/// assert_eq!(tensor_ops::rms_norm(x, weight, 1e-12)?.as_slice()?, [1.0, -3.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn rms_norm<X: AsView<Elem: Float>>(
    x: X,
    weight: impl AsView<Elem = X::Elem>,
    epsilon: f64,
) -> Result<Tensor<X::Elem>> {
    Eager::new(Op::Norm { epsilon }, &[Input::of(&x), Input::of(&weight)]).allocate()
}

/// [`rms_norm`] into `to`. Fails as that does, or if `to` has another shape than the result.
pub fn rms_norm_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    weight: impl AsView<Elem = D::Elem>,
    epsilon: f64,
    to: D,
) -> Result<D::Output> {
    Eager::new(Op::Norm { epsilon }, &[Input::of(&x), Input::of(&weight)]).write(to)
}

pub(crate) fn result(op: &str, epsilon: f64, inputs: &[RawView<'_>]) -> Result<(DType, Layout)> {
    let (dtype, shape) = (floats(op, same_type(op, inputs)?)?, inputs[0].shape());
    let Some(&n) = shape.last() else {
        bail!(Shape, "{op}: x is [], and needs an axis");
    };
    for (name, operand) in ["the weight", "the bias"].iter().zip(&inputs[1..]) {
        if operand.shape() != [n] {
            bail!(Shape, "{op}: {name} is {:?}, and x {shape:?} needs [{n}]", operand.shape());
        }
    }
    if !(0.0..f64::INFINITY).contains(&epsilon) {
        bail!(InvalidArgument, "{op}: epsilon is {epsilon}, and must be finite and 0 or more");
    }
    Ok((dtype, Layout::contiguous(shape)?))
}
