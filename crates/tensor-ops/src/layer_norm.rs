//! Layer normalisation.

use tensor_core::backend::RawView;
use tensor_core::{AsView, Destination, Float, Result, Tensor, Uninit, bail};

use crate::backend::LayerNormArgs;
use crate::launch::{check, launch};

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
    let dest = Uninit::new(x.as_raw().device(), x.as_raw().shape())?;
    layer_norm_into(x, weight, bias, epsilon, dest)
}

/// [`layer_norm`] into `dest`.
pub fn layer_norm_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    weight: impl AsView<Elem = D::Elem>,
    bias: impl AsView<Elem = D::Elem>,
    epsilon: f64,
    dest: D,
) -> Result<D::Output> {
    let (x, weight, bias) = (x.as_raw(), weight.as_raw(), bias.as_raw());
    prepare([x, weight, bias], epsilon, dest.target())?;
    // SAFETY: the checks have passed, the operands are borrowed, and a destination is exclusive.
    unsafe {
        launch("layer_norm", dest, |kernels, out| {
            kernels.layer_norm(&LayerNormArgs { x, weight, bias, epsilon, out })
        })
    }
}

fn prepare([x, weight, bias]: [RawView<'_>; 3], epsilon: f64, out: RawView<'_>) -> Result<()> {
    let shape = x.shape();
    let Some(&n) = shape.last() else {
        bail!(Shape, "layer_norm: x is [], and needs an axis");
    };
    let operands = [("x", x), ("the weight", weight), ("the bias", bias)];
    for (name, operand) in &operands[1..] {
        if operand.shape() != [n] {
            bail!(
                Shape,
                "layer_norm: {name} is {:?}, and x {shape:?} needs [{n}]",
                operand.shape()
            );
        }
    }
    if !(0.0..f64::INFINITY).contains(&epsilon) {
        bail!(
            InvalidArgument,
            "layer_norm: epsilon is {epsilon}, and must be finite and 0 or more"
        );
    }
    check("layer_norm", out, shape, &operands).map(drop)
}
