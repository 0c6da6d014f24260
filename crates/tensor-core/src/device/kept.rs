//! The idle scratch that a device keeps between ops.
//!
//! A block is freed only under the lock. So a thread that is short of memory, and takes the lock, finds
//! each block either still here or already off the device's count.

use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::fork::Lock;

/// An allocation that its device counts, without a handle to it: the device itself keeps these.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) memory: NonNull<u8>,
    pub(crate) bytes: usize,
}

// SAFETY: a block is the one owner of plain bytes, which any thread may use or free.
unsafe impl Send for Block {}

/// Who a block is for. The kinds are kept apart, or else each caller would in time hold a block that
/// is big enough for all the threads.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Borrower {
    /// One calling thread. A device keeps a block for each core.
    Caller,
    /// A caller and the helpers. A device has one such team at a time, and keeps one block.
    Team,
}

/// Frees a block of the device that is lent to nobody.
pub(crate) type Free<'a> = &'a dyn Fn(Block);

#[derive(Debug, Default)]
pub(crate) struct KeptBlocks {
    /// A list for each kind of [`Borrower`], the smallest block first.
    idle: Lock<[Vec<Block>; 2]>,
    freed: AtomicUsize,
}

impl KeptBlocks {
    pub(crate) fn bytes(&self) -> usize {
        self.idle.lock().iter().flatten().map(|block| block.bytes).sum()
    }

    /// How many blocks have been freed so far.
    pub(crate) fn freed(&self) -> usize {
        self.freed.load(Acquire)
    }

    /// The smallest block that holds `bytes`, unless it has more than `slack` to spare. Otherwise it
    /// frees a block, in exchange for the one that the caller will allocate.
    pub(crate) fn take(
        &self,
        borrower: Borrower,
        bytes: usize,
        slack: usize,
        free: Free<'_>,
    ) -> Option<Block> {
        let blocks = &mut self.idle.lock()[borrower as usize];
        let fit = blocks.iter().position(|block| block.bytes >= bytes).unwrap_or(0);
        let block = (fit < blocks.len()).then(|| blocks.remove(fit))?;
        if block.bytes.checked_sub(bytes).is_some_and(|spare| spare <= slack) {
            return Some(block);
        }
        self.free(block, free);
        None
    }

    /// Keeps `block`, and frees the smallest of its kind if there are then too many.
    pub(crate) fn keep(&self, borrower: Borrower, block: Block, free: Free<'_>) {
        let blocks = &mut self.idle.lock()[borrower as usize];
        let place = blocks.partition_point(|kept| kept.bytes < block.bytes);
        blocks.insert(place, block);
        let is_team = matches!(borrower, Borrower::Team);
        if blocks.len() > 1 && (is_team || blocks.len() > crate::cpu::cores()) {
            self.free(blocks.remove(0), free);
        }
    }

    /// Frees every block, and runs `then` before another can become idle.
    pub(crate) fn clear<R>(&self, free: Free<'_>, then: impl FnOnce() -> R) -> R {
        let mut idle = self.idle.lock();
        idle.iter_mut().flat_map(std::mem::take).for_each(|block| self.free(block, free));
        then()
    }

    fn free(&self, block: Block, free: Free<'_>) {
        free(block);
        self.freed.fetch_add(1, Release);
    }
}
