//! The CPU device.

mod convert;
mod copy;
mod cores;
mod memory;
mod pool;

use std::fmt;
use std::ops::Range;

use crate::{Device, Isa, Result, bail};
pub(crate) use cores::cores;
pub use memory::release_free_pages;
pub(crate) use memory::release_pages;
use pool::Pool;
pub use pool::Team;

const MAX_THREADS: usize = 4096;

/// The threads and instruction set of a CPU device.
///
/// The calling thread is one of the threads. The others start when an op first needs them, spin
/// briefly after each op, then sleep, and end with the device. When several threads call ops on one
/// device, each does its own work and the helpers join in only while there are fewer callers than
/// threads, so callers neither wait for one another nor oversubscribe the machine. A forked child
/// starts threads of its own in the same way.
pub struct Cpu {
    isa: Isa,
    pool: Pool,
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

    /// Makes a device that counts by itself. Fails unless the threads number from 1 to 4,096.
    pub fn build(self) -> Result<Device> {
        if let Some(threads) = self.threads.filter(|threads| !(1..=MAX_THREADS).contains(threads)) {
            bail!(InvalidArgument, "cpu: {threads} threads: it takes from 1 to {MAX_THREADS}");
        }
        let isa = self.max_isa.map_or_else(Isa::best, Isa::at_most);
        Ok(Device::from_cpu(Cpu { isa, pool: Pool::new(self.threads) }, self.memory_limit))
    }
}

impl Cpu {
    /// Starts describing a CPU device.
    pub fn builder() -> CpuBuilder {
        CpuBuilder::default()
    }

    pub(crate) fn standard() -> Cpu {
        Cpu { isa: Isa::best(), pool: Pool::new(None) }
    }

    /// The most threads that one op uses.
    #[inline]
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// The instruction set that its kernels use.
    #[inline]
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Starts the threads now, so that no later op allocates for them.
    #[doc(hidden)]
    pub fn start_threads(&self) {
        self.pool.start();
    }

    /// Calls `task(index, slot)` once for each index below `tasks`, on up to `width` threads. Calls
    /// that run at the same time have different slots, all below `width`.
    #[doc(hidden)]
    #[inline]
    pub fn parallel(&self, width: usize, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        self.team(width.min(tasks)).run(tasks, task);
    }

    /// The calling thread, and as many helpers as are free, up to `width` threads in all.
    #[doc(hidden)]
    #[inline]
    pub fn team(&self, width: usize) -> Team<'_> {
        match width.min(self.threads()) {
            0 | 1 => Team::ALONE,
            width => self.pool.team(width),
        }
    }

    /// Calls `task` with ranges that cover `0..len` and start at multiples of `grain`, the least
    /// that is worth a thread. Where they are cut depends on the number of threads.
    #[doc(hidden)]
    #[inline]
    pub fn parallel_ranges(&self, len: usize, grain: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
        let grain = grain.max(1);
        if self.threads() == 1 || len / 2 < grain {
            return task(0..len);
        }
        let size = len.div_ceil(4 * self.threads()).next_multiple_of(grain);
        let part = |index: usize, _| task(index * size..len.min((index + 1) * size));
        self.parallel(self.threads(), len.div_ceil(size), &part);
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cpu").field("threads", &self.threads()).field("isa", &self.isa).finish()
    }
}

/// A pointer that a parallel task can capture.
#[derive(Debug)]
pub struct SendPtr<T>(*mut T);

// SAFETY: an address alone; each `unsafe` access through it answers for its own thread safety.
unsafe impl<T> Send for SendPtr<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for SendPtr<T> {}

impl<T> Copy for SendPtr<T> {}
impl<T> Clone for SendPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> SendPtr<T> {
    /// Wraps `ptr`.
    #[inline(always)]
    pub fn new(ptr: *mut T) -> Self {
        SendPtr(ptr)
    }

    /// The pointer.
    #[inline(always)]
    pub fn get(self) -> *mut T {
        self.0
    }
}
