//! A CPU device whose products run on a system BLAS.

use tensor_core::backend::RawView;
use tensor_core::{Cpu, CpuBuilder, DType, Device, Result};

use super::library::SystemBlas;
use crate::backend::{BlasKernels, PackedGather, Problem, Variation};
use crate::cpu::{foreign, packed};

impl SystemBlas {
    /// A CPU device whose matrix products run on this library. It shares the host's memory, so
    /// `view.on(&device)` and [`Matmul::device`](crate::Matmul::device) select it for one call.
    ///
    /// Every product works: what the library cannot read as it lies, such as a half type or a
    /// negative stride, goes through counted scratch in blocks. The library chooses its own threads,
    /// allocates uncounted memory of its own, and may give other bits on other threads. `dot` and
    /// `axpy` stay on this crate's kernels.
    ///
    /// # Errors
    /// Fails as [`CpuBuilder::build`] does.
    pub fn device(&self, settings: CpuBuilder) -> Result<Device> {
        let (device, twin) = (settings.clone().build()?, settings.build()?);
        device.attachments().get_or_init(|| OnBlas { blas: self.clone(), twin: twin.clone() });
        Ok(device)
    }
}

/// The kernels of a device that [`SystemBlas::device`] made.
pub(crate) struct OnBlas {
    blas: SystemBlas,
    /// For the work that is not the library's. A device cannot hold a handle to itself.
    twin: Device,
}

impl OnBlas {
    fn cpu(&self) -> &Cpu {
        self.twin.as_cpu().expect("a CPU builder made it")
    }
}

// SAFETY: `foreign` writes every element, with a zero beta for the first block of each sum.
unsafe impl BlasKernels for OnBlas {
    fn scratch_bytes(&self, problem: &Problem<'_>) -> Result<usize> {
        Ok(foreign::scratch_bytes(problem))
    }

    fn scratch_bound(&self, largest: &Problem<'_>, variation: &Variation) -> Result<usize> {
        Ok(foreign::scratch_bound(largest, variation))
    }

    unsafe fn matmul(&self, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
        // SAFETY: the scratch has what `scratch_bytes` asked for, which is `foreign`'s own figure.
        unsafe { foreign::multiply(&self.blas, self.cpu().isa(), problem, scratch) };
        Ok(())
    }

    fn packed_bytes(&self, dtype: DType, [k, n]: [usize; 2]) -> Option<usize> {
        packed::bytes(dtype, [k, n], foreign::packed_width(n))
    }

    unsafe fn pack(&self, from: RawView<'_>, to: *mut u8) -> Result<usize> {
        let width = foreign::packed_width(from.shape()[1]);
        // SAFETY: `packed_bytes` sized `to` for this width, a multiple of every vector's lanes.
        unsafe { packed::pack(self.cpu(), from, width, to) };
        Ok(width)
    }

    unsafe fn unpack(&self, from: *const u8, packing: usize, to: RawView<'_>) -> Result<()> {
        // SAFETY: `pack` wrote the CPU's own format, and the twin shares the host's memory.
        unsafe { self.cpu().unpack(from, packing, to) }
    }

    unsafe fn gather(&self, args: &PackedGather<'_>, packing: usize) -> Result<()> {
        // SAFETY: as in `unpack`.
        unsafe { self.cpu().gather(args, packing) }
    }

    unsafe fn dot(&self, a: RawView<'_>, b: RawView<'_>, out: RawView<'_>) -> Result<()> {
        // SAFETY: the twin shares the host's memory, so the vectors are in its memory too.
        unsafe { self.cpu().dot(a, b, out) }
    }

    unsafe fn axpy(&self, scale: f64, x: RawView<'_>, y: RawView<'_>) -> Result<()> {
        // SAFETY: the twin shares the host's memory, so both operands are in its memory too.
        unsafe { self.cpu().axpy(scale, x, y) }
    }
}
