//! Finding the kernels that a device uses.

use tensor_core::backend::Work;
use tensor_core::{Device, Result};

use crate::backend::{BlasKernels, Problem, Variation, Write};
use crate::format::{PackedFormat, Packing};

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

/// Whose kernels compute a product. The methods are those of [`BlasKernels`].
#[derive(Clone, Copy)]
pub(crate) enum Multiplier<'a> {
    Device(&'a dyn BlasKernels),
    Format(&'static dyn PackedFormat),
}

impl<'a> Multiplier<'a> {
    #[inline]
    pub fn of(packing: Option<Packing>, device: &'a Device) -> Result<Multiplier<'a>> {
        match packing {
            Some(Packing::Format(format)) => Ok(Multiplier::Format(format)),
            _ => kernels("matmul", device).map(Multiplier::Device),
        }
    }

    pub fn scratch_bytes(self, problem: &Problem<'_>) -> Result<usize> {
        match self {
            Multiplier::Device(kernels) => kernels.scratch_bytes(problem),
            Multiplier::Format(format) => format.scratch_bytes(problem),
        }
    }

    pub fn scratch_bound(self, largest: &Problem<'_>, variation: &Variation) -> Result<usize> {
        match self {
            Multiplier::Device(kernels) => kernels.scratch_bound(largest, variation),
            Multiplier::Format(format) => {
                format.prepare(largest).and_then(|()| format.scratch_bytes(largest))
            }
        }
    }

    /// # Safety
    /// As for [`BlasKernels::matmul`].
    pub unsafe fn matmul(self, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
        // SAFETY: both kernels ask what this method does.
        unsafe {
            match self {
                Multiplier::Device(kernels) => kernels.matmul(problem, scratch),
                Multiplier::Format(format) => format.matmul(problem, scratch),
            }
        }
    }

    /// # Safety
    /// As for [`BlasKernels::matmul_in`].
    #[inline]
    pub unsafe fn matmul_in(
        self,
        problem: &Problem<'_>,
        mut work: Work<'_>,
        write: &mut Write<'_>,
    ) -> Result<()> {
        if let Multiplier::Device(kernels) = self {
            // SAFETY: the kernel asks what this method does.
            return unsafe { kernels.matmul_in(problem, work, write) };
        }
        let scratch = work.take(self.scratch_bytes(problem)?)?;
        // SAFETY: the lease is exclusive, is aligned to 64, and has the bytes that were asked for.
        write(&|| unsafe { self.matmul(problem, scratch.ptr()) })
    }
}
