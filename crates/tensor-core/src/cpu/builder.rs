//! Making a CPU device with settings of its own.

use super::Cpu;
use super::pool::{MAX_THREADS, Pool};
use crate::{Device, Isa, Result, bail};

impl Cpu {
    /// Starts describing a CPU device.
    pub fn builder() -> CpuBuilder {
        CpuBuilder::default()
    }
}

/// Settings for a CPU device, from [`Cpu::builder`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CpuBuilder {
    threads: Option<usize>,
    memory_limit: Option<usize>,
    max_isa: Option<Isa>,
}

impl CpuBuilder {
    /// The most threads that one op uses, the caller's included.
    ///
    /// The default is `OMP_NUM_THREADS`, if that holds a positive number, or else one for each core
    /// that the main thread may use. Those threads run on the main thread's cores. With a number from
    /// this method, they run on the cores of the thread whose op starts them.
    pub fn threads(self, threads: usize) -> Self {
        CpuBuilder { threads: Some(threads), ..self }
    }

    /// The most bytes that the device holds; past it, allocation is an error. The default is no
    /// limit, where a system that overcommits may kill the process instead of refusing.
    pub fn memory_limit(self, bytes: usize) -> Self {
        CpuBuilder { memory_limit: Some(bytes), ..self }
    }

    /// Uses no instruction set more capable than `isa`. The default is the processor's best.
    pub fn max_isa(self, isa: Isa) -> Self {
        CpuBuilder { max_isa: Some(isa), ..self }
    }

    /// Makes a device that counts by itself.
    ///
    /// # Errors
    /// Fails unless the threads number from 1 to 4,096.
    pub fn build(self) -> Result<Device> {
        if let Some(threads) = self.threads.filter(|threads| !(1..=MAX_THREADS).contains(threads)) {
            bail!(InvalidArgument, "cpu: {threads} threads: it takes from 1 to {MAX_THREADS}");
        }
        let isa = self.max_isa.map_or_else(Isa::best, Isa::at_most);
        Ok(Device::from_cpu(Cpu { isa, pool: Pool::new(self.threads) }, self.memory_limit))
    }
}
