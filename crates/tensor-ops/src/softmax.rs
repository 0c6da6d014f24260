//! Softmax along one axis.

use tensor_core::{AsView, Destination, Float, Result, Tensor, Uninit};

use crate::backend::AxisArgs;
use crate::launch::{check, launch};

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
    let dest = Uninit::new(x.as_raw().device(), x.as_raw().shape())?;
    softmax_into(x, axis, dest)
}

/// [`softmax`] into `dest`.
pub fn softmax_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    axis: usize,
    dest: D,
) -> Result<D::Output> {
    let x = x.as_raw();
    x.layout().size("softmax", axis)?;
    check("softmax", dest.target(), x.shape(), &[("x", x)])?;
    // SAFETY: the checks have passed, the operand is borrowed, and a destination is exclusive.
    unsafe { launch("softmax", dest, |kernels, out| kernels.softmax(&AxisArgs { x, axis, out })) }
}
