//! The mean along one axis.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, Destination, Float, Result, Tensor, Uninit};

use crate::backend::AxisArgs;
use crate::launch::{check, joined, launch};

/// The mean along `axis`, which is removed. Its error does not grow with the axis's size. The mean
/// of nothing is NaN. Fails if there is no such axis.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([2, 2], &[1.0f32, 2.0, 3.0, 6.0])?;
/// assert_eq!(tensor_ops::mean(x, 0)?.as_slice()?, [2.0, 4.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn mean<X: AsView<Elem: Float>>(x: X, axis: usize) -> Result<Tensor<X::Elem>> {
    let dest = Uninit::new(x.as_raw().device(), result(x.as_raw(), axis)?.shape())?;
    mean_into(x, axis, dest)
}

/// [`mean`] into `dest`.
pub fn mean_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    axis: usize,
    dest: D,
) -> Result<D::Output> {
    let x = x.as_raw();
    check("mean", dest.target(), result(x, axis)?.shape(), &[("x", x)])?;
    // SAFETY: the checks have passed, the operand is borrowed, and a destination is exclusive.
    unsafe { launch("mean", dest, |kernels, out| kernels.mean(&AxisArgs { x, axis, out })) }
}

fn result(x: RawView<'_>, axis: usize) -> Result<Layout> {
    x.layout().size("mean", axis)?;
    joined("mean", &[&x.shape()[..axis], &x.shape()[axis + 1..]])
}
