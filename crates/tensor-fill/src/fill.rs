//! Setting every element to one value.

use tensor_core::backend::RawView;
use tensor_core::{Destination, Device, Element, Result, Tensor, Uninit};

use crate::backend::{FillArgs, kernels};

/// Sets every element of `dest` to `value`. Fails if its device has no kernel for that.
///
/// ```
/// # use tensor_core::ViewMut;
/// let mut data = [0; 5];
/// tensor_fill::fill(ViewMut::from_slice([5], &mut data)?.slice_step(0, .., 2)?, 9)?;
/// assert_eq!(data, [9, 0, 9, 0, 9]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn fill<D: Destination>(dest: D, value: D::Elem) -> Result<D::Output> {
    kernels("fill", dest.target().device())?;
    // SAFETY: no element type has padding, so all the bytes of `value` are written.
    let value =
        unsafe { std::slice::from_raw_parts((&raw const value).cast(), size_of::<D::Elem>()) };
    // SAFETY: a destination is exclusive, and the kernel writes a valid element to all of it.
    unsafe { dest.write_with(|out| run(value, out)) }
}

/// # Safety
/// `value` is an element of the type of `out`, which is a destination's.
unsafe fn run(value: &[u8], out: RawView<'_>) -> Result<()> {
    if out.layout().is_empty() {
        return Ok(());
    }
    // SAFETY: the caller's promise, and these are the kernels of `out`'s device.
    unsafe { kernels("fill", out.device())?.fill(&FillArgs { value, out }) }
}

/// A new tensor with `value` in every element. Fails if the size overflows, or if the device is out
/// of memory or has no kernel.
///
/// ```
/// # use tensor_core::Device;
/// assert_eq!(tensor_fill::full(&Device::cpu(), [3], 0.5f32)?.as_slice()?, [0.5; 3]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn full<T: Element>(
    device: &Device,
    shape: impl AsRef<[usize]>,
    value: T,
) -> Result<Tensor<T>> {
    fill(Uninit::new(device, shape)?, value)
}

/// A new tensor of zeros, or of `false`. Fails as [`full`] does.
///
/// ```
/// # use tensor_core::Device;
/// assert_eq!(tensor_fill::zeros::<i64>(&Device::cpu(), [2])?.as_slice()?, [0, 0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn zeros<T: Element>(device: &Device, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
    full(device, shape, 0u8.cast())
}

/// A new tensor of ones, or of `true`. Fails as [`full`] does.
///
/// ```
/// # use tensor_core::Device;
/// assert_eq!(tensor_fill::ones::<bool>(&Device::cpu(), [2])?.as_slice()?, [true, true]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn ones<T: Element>(device: &Device, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
    full(device, shape, 1u8.cast())
}
