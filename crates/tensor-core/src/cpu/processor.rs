//! What CPU kernels run with: the threads and the instruction set of one device.

use std::fmt;
use std::ops::Range;

use super::pool::{Pool, Team};
use crate::Isa;

/// The threads and instruction set of a CPU device.
///
/// The calling thread is one of the threads. The others start when an op first needs them, spin
/// briefly after each op, then sleep, and end with the device. When several threads call ops on one
/// device, each does its own work and the helpers join in only while there are fewer callers than
/// threads, so callers neither wait for one another nor oversubscribe the machine. A forked child
/// starts threads of its own in the same way.
pub struct Cpu {
    pub(super) isa: Isa,
    pub(super) pool: Pool,
}

impl Cpu {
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
