//! A given number of evenly spaced values.

use tensor_core::backend::RawView;
use tensor_core::{Destination, Device, Element, Float, Result, Tensor, Uninit, bail};

use crate::backend::LinspaceArgs;
use crate::launch::launch;

/// Bounds up to 2^896 can be doubled and multiplied by any length.
const SAFE_BOUND: f64 = f64::from_bits((1023 + 896) << 52);
/// 2^128, which brings any bound below that.
const SCALE: f64 = f64::from_bits((1023 + 128) << 52);

/// `len` evenly spaced values from `start` to `stop`, both included. One value is `start`.
///
/// Each is computed in f64 from its index and rounded once. The ends are exactly the rounded
/// bounds, and no value turns back.
///
/// ```
/// # use tensor_core::Device;
/// let x = tensor_fill::linspace::<f64>(&Device::cpu(), -0.5, 1.0, 4)?;
/// assert_eq!(x.as_slice()?, [-0.5, 0.0, 0.5, 1.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if a bound is not finite in `T`, or as [`full`](crate::full) does.
pub fn linspace<T: Float>(device: &Device, start: f64, stop: f64, len: usize) -> Result<Tensor<T>> {
    // Wrong bounds are reported before memory is asked for.
    check_bounds::<T>(start, stop)?;
    linspace_into(start, stop, Uninit::new(device, [len])?)
}

/// [`linspace`] into `to`, with as many values as that has.
///
/// # Errors
/// Fails unless `to` has one axis.
pub fn linspace_into<D: Destination<Elem: Float>>(
    start: f64,
    stop: f64,
    to: D,
) -> Result<D::Output> {
    check_bounds::<D::Elem>(start, stop)?;
    let shape = to.target().shape();
    if shape.len() != 1 {
        bail!(Shape, "linspace: the destination is {shape:?}, and must have one axis");
    }
    // SAFETY: the checks have passed, and the kernel writes all of `out`.
    unsafe { launch("linspace", to, |kernels, out| kernels.linspace(&args(start, stop, out))) }
}

fn check_bounds<T: Element>(start: f64, stop: f64) -> Result<()> {
    if ![start, stop].iter().all(|bound| bound.cast::<T>().cast::<f64>().is_finite()) {
        let dtype = T::DTYPE;
        bail!(InvalidArgument, "linspace: {start:?} and {stop:?} must be finite in {dtype}");
    }
    Ok(())
}

fn args(start: f64, stop: f64, out: RawView<'_>) -> LinspaceArgs<'_> {
    let scale = if start.abs().max(stop.abs()) > SAFE_BOUND { SCALE } else { 1.0 };
    let base = start / scale * (out.shape()[0] - 1) as f64;
    LinspaceArgs { start, stop, scale, base, span: stop / scale - start / scale, out }
}
