//! How a device allocates and frees: under its limit, counted, and with idle scratch making way.

use std::ptr::NonNull;

use super::counters::Stats;
use super::handle::{Device, DeviceKind, DeviceState, Engine};
use super::kept::{Block, Borrower};
use crate::cpu::release_pages;
use crate::error::Bytes;
use crate::{Cpu, ErrorKind, Result, bail};

impl Device {
    /// The most bytes that the device will hold, if it has a limit.
    pub fn memory_limit(&self) -> Option<usize> {
        self.state.limit
    }

    /// The counters. While other threads use the device, each is read at a slightly different time.
    pub fn stats(&self) -> Stats {
        self.state.counters.stats(self.state.kept.bytes())
    }

    /// Starts the peak again from the bytes that are live now.
    pub fn reset_peak(&self) {
        self.state.counters.reset_peak();
    }

    /// Frees the idle scratch that the device keeps between ops. A GPU also gives the freed memory
    /// in its pool back to the driver.
    pub fn trim(&self) {
        self.state.trim();
    }

    /// A block of at least `bytes`, which is not zero: an idle one, or else a new one.
    pub(crate) fn lend(&self, borrower: Borrower, bytes: usize) -> Result<Block> {
        // The spare bytes of a lent block cannot make way for an allocation, so a limit bounds them.
        let slack = self.state.limit.map_or(usize::MAX, |limit| limit / 16);
        match self.state.kept.take(borrower, bytes, slack, &self.state.free_kept()) {
            Some(block) => Ok(block),
            None => Ok(Block { memory: self.allocate(bytes)?, bytes }),
        }
    }

    /// # Safety
    /// [`Device::lend`] on this device returned the block, and nothing uses it after this call.
    pub(crate) unsafe fn take_back(&self, borrower: Borrower, block: Block) {
        self.state.kept.keep(borrower, block, &self.state.free_kept());
    }

    /// Allocates and counts `bytes`, which is not zero.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.admit(bytes, || self.memory().allocate(bytes))
    }

    /// Counts the `bytes` that `obtain` gets, if the limit allows. Idle scratch makes way.
    pub(crate) fn admit<R>(&self, bytes: usize, obtain: impl Fn() -> Result<R>) -> Result<R> {
        let DeviceState { counters, kept, limit, .. } = &*self.state;
        let attempt = || {
            if !counters.reserve(bytes, limit.unwrap_or(usize::MAX)) {
                return self.out_of_memory(bytes);
            }
            obtain().inspect_err(|_| counters.cancel(bytes))
        };
        let freed_before = kept.freed();
        let obtained = match attempt() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                // Another thread may be the one that frees the scratch, which makes room all the same.
                kept.clear(&self.state.free_kept(), || {
                    if kept.freed() == freed_before {
                        return Err(error);
                    }
                    self.memory().trim();
                    attempt()
                })
            }
            result => result,
        }?;
        counters.commit(bytes);
        Ok(obtained)
    }

    pub(crate) fn out_of_memory<R>(&self, bytes: usize) -> Result<R> {
        let (used, limit) =
            (self.state.counters.reserved(), self.state.limit.unwrap_or(usize::MAX));
        // Where the excess is small, the rounded figures could seem to fit, so the error gives it.
        let over = bytes.saturating_add(used).saturating_sub(limit);
        let excess = if (1..limit / 16).contains(&over) {
            format!(": {} too much", Bytes(over))
        } else {
            String::new()
        };
        let [asked, used, limit] = [bytes, used, limit].map(Bytes);
        bail!(
            OutOfMemory,
            "out of memory on {self}: asked for {asked}, {used} of {limit} in use{excess}"
        )
    }

    /// # Safety
    /// `allocate(bytes)` on this device returned `memory`, and nothing uses it after this call.
    pub(crate) unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: `Device::allocate` got this unused block from this backend, with the same size.
        unsafe { self.memory().free(memory, bytes) };
        self.release(bytes);
    }

    /// Stops counting bytes that `admit` counted.
    pub(crate) fn release(&self, bytes: usize) {
        self.state.counters.release(bytes);
    }

    /// Counts a copy between two memory spaces.
    #[doc(hidden)]
    pub fn count_transfer(from: &Device, to: &Device, bytes: usize) {
        from.state.counters.outgoing.record(bytes);
        to.state.counters.incoming.record(bytes);
    }
}

impl DeviceState {
    /// The function with which the kept blocks, and nothing else, free one of their number.
    fn free_kept(&self) -> impl Fn(Block) {
        |Block { memory, bytes }| {
            // SAFETY: `lend` allocated a kept block from this backend, and it is lent to nobody.
            unsafe {
                if let Engine::Cpu(_) = self.engine {
                    release_pages(memory, bytes);
                }
                self.engine.backend().free(memory, bytes);
            }
            self.counters.release(bytes);
        }
    }

    fn trim(&self) {
        self.kept.clear(&self.free_kept(), || ());
        self.engine.backend().trim();
    }
}

impl Drop for DeviceState {
    fn drop(&mut self) {
        if self.made_in.is_ancestor() && matches!(self.engine.backend().kind(), DeviceKind::Cuda(_))
        {
            // NVIDIA's libraries cannot be called in a forked child, even to free what the parent made.
            let engine = std::mem::replace(&mut self.engine, Engine::Cpu(Cpu::standard()));
            return std::mem::forget((engine, std::mem::take(&mut self.attachments)));
        }
        self.trim();
    }
}
