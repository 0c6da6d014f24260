//! For authors of devices: the kernels behind this crate's ops.
//!
//! A backend hands its implementation over with `kernels.insert::<dyn FillKernels>(..)` in
//! [`Backend::kernels`](tensor_core::backend::Backend::kernels). One whose memory the host can
//! reach may pass each call on to [`Cpu`](tensor_core::Cpu), which implements the trait.

use tensor_core::backend::RawView;
use tensor_core::{Device, Result};

/// The kernels of one device.
///
/// # Safety
/// A method that returns `Ok` has written a valid value to every element of `out`. One that fails
/// leaves each element that was valid with some valid value. Nothing else is written, and `out` is
/// not read.
pub unsafe trait FillKernels: Send + Sync {
    /// Sets every element to one value.
    ///
    /// # Safety
    /// `args.out` is not empty, is in memory that these kernels can reach, and does not overlap
    /// itself. Nothing else uses it during the call.
    unsafe fn fill(&self, args: &FillArgs<'_>) -> Result<()>;
}

/// The arguments of [`FillKernels::fill`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FillArgs<'a> {
    /// The bytes of one element of `out`'s type, on the host.
    pub value: &'a [u8],
    /// The destination, of any strides.
    pub out: RawView<'a>,
}

pub(crate) fn kernels<'a>(op: &str, device: &'a Device) -> Result<&'a dyn FillKernels> {
    Ok(match device.as_cpu() {
        Some(cpu) => cpu,
        None => device.kernels::<dyn FillKernels>(op)?,
    })
}
