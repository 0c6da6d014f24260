//! What the arguments of each kernel implement for this crate's own devices.

use tensor_core::backend::Work;
use tensor_core::{Cpu, Result};
#[cfg(feature = "cuda")]
use tensor_cuda::{__private::Source, Cuda};

/// A kernel on the CPU.
pub(crate) trait CpuKernel {
    /// The most work memory that `run` takes for these sizes or smaller ones, with any strides.
    fn work_bytes(&self, _cpu: &Cpu) -> Result<usize> {
        Ok(0)
    }

    /// Writes every element of the outputs.
    ///
    /// # Safety
    /// The views are as the arguments' documentation says, in the host's memory. The inputs are written,
    /// and the outputs are exclusive.
    unsafe fn run(&self, cpu: &Cpu, work: Work<'_>) -> Result<()>;
}

/// A kernel on a CUDA device.
#[cfg(feature = "cuda")]
pub(crate) trait CudaKernel {
    /// The files that it launches from, apart from those that it generates.
    fn sources() -> Vec<&'static Source>
    where
        Self: Sized,
    {
        Vec::new()
    }

    /// Loads what `run` launches, and gives the most work memory that it takes for these sizes or smaller
    /// ones, with any strides.
    fn prepare(&self, cuda: &Cuda) -> Result<usize>;

    /// Queues the work that writes every element of the outputs.
    ///
    /// # Safety
    /// The views are as the arguments' documentation says, in the memory of `cuda`. The inputs are
    /// written, and the outputs are exclusive.
    unsafe fn run(&self, cuda: &Cuda, work: Work<'_>) -> Result<()>;
}
