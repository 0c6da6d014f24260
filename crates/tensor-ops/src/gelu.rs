//! The Gaussian error linear unit.

use tensor_core::{AsView, Destination, Float, Result, Tensor, Uninit};

use crate::backend::UnaryArgs;
use crate::launch::{check, launch};

/// `x (1 + erf(x / sqrt(2))) / 2` of each element.
///
/// ```
/// # use tensor_core::View;
/// let y = tensor_ops::gelu(View::from_slice([3], &[-20.0f32, 0.0, 20.0])?)?;
/// assert_eq!(y.as_slice()?, [0.0, 0.0, 20.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn gelu<X: AsView<Elem: Float>>(x: X) -> Result<Tensor<X::Elem>> {
    let dest = Uninit::new(x.as_raw().device(), x.as_raw().shape())?;
    gelu_into(x, dest)
}

/// [`gelu`] into `dest`.
pub fn gelu_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    dest: D,
) -> Result<D::Output> {
    let x = x.as_raw();
    check("gelu", dest.target(), x.shape(), &[("x", x)])?;
    // SAFETY: the checks have passed, the operand is borrowed, and a destination is exclusive.
    unsafe { launch("gelu", dest, |kernels, out| kernels.gelu(&UnaryArgs { x, out })) }
}
