//! Finding the kernels that a device uses.

use tensor_core::op::FindKernels;
use tensor_core::{Device, Result};

use crate::backend::ConvKernels;

impl FindKernels for dyn ConvKernels {
    fn of<'a>(op: &str, device: &'a Device) -> Result<&'a Self> {
        #[cfg(feature = "cuda")]
        if let Some(cuda) = device.backend::<tensor_cuda::Cuda>() {
            return Ok(cuda);
        }
        match device.as_cpu() {
            Some(cpu) => Ok(cpu),
            None => device.kernels::<dyn ConvKernels>(op),
        }
    }
}
