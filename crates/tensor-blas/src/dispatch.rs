//! Finding the kernels that a device uses.

use tensor_core::{Device, Result};

use crate::backend::BlasKernels;

#[inline]
pub(crate) fn kernels<'a>(op: &str, device: &'a Device) -> Result<&'a dyn BlasKernels> {
    #[cfg(feature = "cblas")]
    if let Some(blas) = device.attachments().get::<crate::cblas::OnBlas>() {
        return Ok(blas);
    }
    #[cfg(feature = "cuda")]
    if let Some(cuda) = device.backend::<tensor_cuda::Cuda>() {
        return Ok(cuda);
    }
    match device.as_cpu() {
        Some(cpu) => Ok(cpu),
        None => device.kernels::<dyn BlasKernels>(op),
    }
}
