//! Setting every element to one value.

use tensor_core::{AsView, Destination, Device, Element, Result, Tensor, Uninit};

use crate::backend::FillArgs;
use crate::launch::launch;

/// Sets every element of `to` to `value`.
///
/// ```
/// # use tensor_core::ViewMut;
/// let mut data = [0; 5];
/// tensor_fill::fill(ViewMut::from_slice([5], &mut data)?.slice_step(0, .., 2)?, 9)?;
/// assert_eq!(data, [9, 0, 9, 0, 9]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if its device has no kernel for that.
pub fn fill<D: Destination>(to: D, value: D::Elem) -> Result<D::Output> {
    let value = bytes_of(&value);
    // SAFETY: the value has the destination's type, and the kernel writes all of `out`.
    unsafe { launch("fill", to, |kernels, out| kernels.fill(&FillArgs { value, out })) }
}

pub(crate) fn bytes_of<T: Element>(value: &T) -> &[u8] {
    // SAFETY: no element type has padding, so all the bytes of `value` are written.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}

/// A new tensor with `value` in every element.
///
/// ```
/// # use tensor_core::Device;
/// assert_eq!(tensor_fill::full(&Device::cpu(), [3], 0.5f32)?.as_slice()?, [0.5; 3]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if the size overflows, or if the device is out of memory or has no kernel.
pub fn full<T: Element>(
    device: &Device,
    shape: impl AsRef<[usize]>,
    value: T,
) -> Result<Tensor<T>> {
    fill(Uninit::new(device, shape)?, value)
}

/// A new tensor of zeros, or of `false`.
///
/// ```
/// # use tensor_core::Device;
/// assert_eq!(tensor_fill::zeros::<i64>(&Device::cpu(), [2])?.as_slice()?, [0, 0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails as [`full`] does.
pub fn zeros<T: Element>(device: &Device, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
    full(device, shape, 0u8.cast())
}

/// A new tensor of ones, or of `true`.
///
/// ```
/// # use tensor_core::Device;
/// assert_eq!(tensor_fill::ones::<bool>(&Device::cpu(), [2])?.as_slice()?, [true, true]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails as [`full`] does.
pub fn ones<T: Element>(device: &Device, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
    full(device, shape, 1u8.cast())
}

/// [`full`] with the type, shape and device of `like`. The result is packed, whatever its strides.
///
/// ```
/// # use tensor_core::View;
/// let like = View::from_slice([2], &[1.0f32, 2.0])?;
/// assert_eq!(tensor_fill::full_like(like, 0.5)?.as_slice()?, [0.5; 2]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails as [`full`] does.
pub fn full_like<X: AsView>(like: X, value: X::Elem) -> Result<Tensor<X::Elem>> {
    full(like.as_raw().device(), like.as_raw().shape(), value)
}

/// [`full_like`] with zeros, or `false`.
///
/// # Errors
/// Fails as [`full_like`] does.
pub fn zeros_like<X: AsView>(like: X) -> Result<Tensor<X::Elem>> {
    full_like(like, 0u8.cast())
}

/// [`full_like`] with ones, or `true`.
///
/// # Errors
/// Fails as [`full_like`] does.
pub fn ones_like<X: AsView>(like: X) -> Result<Tensor<X::Elem>> {
    full_like(like, 1u8.cast())
}
