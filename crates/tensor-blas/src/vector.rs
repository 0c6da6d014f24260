//! Dot products and scaled additions.

use tensor_core::backend::RawView;
use tensor_core::{AsView, Destination, Float, Result, Uninit, ViewMut, bail};

use crate::dispatch::kernels;

/// The sum of the products of two float vectors of one length and any strides. From a device that
/// is not a CPU, the result comes by a transfer; [`dot_into`] leaves it there.
///
/// Blocks of 2,048 elements are summed in f32, or in f64 for f64, and their totals in f64, so the
/// error does not grow with the length.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([3], &[1.0f32, 2.0, 3.0])?;
/// assert_eq!(tensor_blas::dot(x, x.flip(0)?)?, 10.0);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if the shapes or the devices do not fit.
pub fn dot<A: AsView<Elem: Float>>(a: A, b: impl AsView<Elem = A::Elem>) -> Result<A::Elem> {
    let device = a.as_raw().device();
    if device.as_cpu().is_none() {
        return dot_into(&a, b, Uninit::new(device, [])?)?.get([]);
    }
    let mut sum = [A::Elem::default()];
    dot_into(&a, b, ViewMut::from_slice([], &mut sum)?.on(device)?)?;
    Ok(sum[0])
}

/// [`dot`] into a destination with no axes, on its device.
///
/// # Errors
/// Fails as [`dot`] does, or if `to` has an axis.
pub fn dot_into<A: AsView<Elem: Float>, D: Destination<Elem = A::Elem>>(
    a: A,
    b: impl AsView<Elem = A::Elem>,
    to: D,
) -> Result<D::Output> {
    let (a, b) = (a.as_raw(), b.as_raw());
    check_dot(a, b, to.target())?;
    // SAFETY: the operands are views that passed the checks, and the kernel writes the one element.
    unsafe { to.write_with(|out| kernels("dot", out.device())?.dot(a, b, out)) }
}

fn check_dot(a: RawView<'_>, b: RawView<'_>, out: RawView<'_>) -> Result<()> {
    if a.shape().len() != 1 || a.shape() != b.shape() {
        bail!(
            Shape,
            "dot: it takes two vectors of one length, not {:?} and {:?}",
            a.shape(),
            b.shape()
        );
    }
    if !out.shape().is_empty() {
        bail!(Shape, "dot: the result has no axes, but the destination is {:?}", out.shape());
    }
    out.device().check_operand("dot", "the left operand", a.device())?;
    out.device().check_operand("dot", "the right operand", b.device())?;
    kernels("dot", out.device()).map(drop)
}

/// `y += scale * x`, on `y`'s device. Both are floats of any strides, and `x` is broadcast to `y`'s
/// shape. The scale is rounded to f32 unless they are f64.
///
/// ```
/// # use tensor_core::{View, ViewMut};
/// let mut y = [1.0f32, 1.0];
/// tensor_blas::axpy(-0.5, View::from_slice([2], &[2.0, 4.0])?, ViewMut::from_slice([2], &mut y)?)?;
/// assert_eq!(y, [0.0, -1.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails, leaving `y` as it was, if the shapes or the devices do not fit.
pub fn axpy<'a, T: Float>(
    scale: f64,
    x: impl AsView<Elem = T>,
    y: impl Into<ViewMut<'a, T>>,
) -> Result<()> {
    // SAFETY: both are views of the float type `T`, so they are written, and a `ViewMut` is exclusive.
    unsafe { add_scaled(scale, x.as_raw(), y.into().as_raw()) }
}

/// # Safety
/// Both are written and of one float type, and `y` is exclusive.
unsafe fn add_scaled(scale: f64, x: RawView<'_>, y: RawView<'_>) -> Result<()> {
    let wide = x.layout().broadcast_to("axpy", y.shape())?;
    y.device().check_operand("axpy", "x", x.device())?;
    let kernels = kernels("axpy", y.device())?;
    if wide.is_empty() {
        return Ok(());
    }
    // SAFETY: the checks above leave operands of one shape, not empty, in this device's memory. `y` is
    // exclusive, so `x` cannot overlap it.
    unsafe { kernels.axpy(scale, x.with_layout(&wide), y) }
}
