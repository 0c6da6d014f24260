//! Poisoned, guarded and recorded allocations, by their addresses on the host.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tensor_core::backend::Backend;
use tensor_core::{Cpu, Result};

/// The bytes on each side of an allocation. It keeps the alignment of 64.
const GUARD: usize = 64;
const GUARD_BYTE: u8 = 0xa5;
const POISON: u8 = 0xff;

/// The size of each live allocation, by its address.
#[derive(Debug, Default)]
pub(crate) struct Heap(Mutex<BTreeMap<usize, usize>>);

impl Heap {
    pub(crate) fn allocate(&self, cpu: &Cpu, bytes: usize) -> Result<NonNull<u8>> {
        assert_ne!(bytes, 0, "allocate: asked for no bytes");
        let block = crate::host::unwatched(|| cpu.allocate(bytes.saturating_add(2 * GUARD)))?;
        // SAFETY: the block is ours, and has room for both guards.
        let memory = unsafe {
            let memory = block.add(GUARD);
            block.write_bytes(GUARD_BYTE, GUARD);
            memory.write_bytes(POISON, bytes);
            memory.add(bytes).write_bytes(GUARD_BYTE, GUARD);
            memory
        };
        self.blocks().insert(memory.addr().get(), bytes);
        Ok(memory)
    }

    /// # Safety
    /// Nothing uses `memory` after this call.
    pub(crate) unsafe fn free(&self, cpu: &Cpu, memory: NonNull<u8>, bytes: usize) {
        let recorded = self.blocks().remove(&memory.addr().get());
        assert_eq!(recorded, Some(bytes), "free: not a live allocation of this size");
        // SAFETY: `allocate` made this block with these guards, and nothing else uses it.
        let [before, after] = unsafe {
            let block = memory.sub(GUARD);
            let guards = [block, memory.add(bytes)].map(|guard| guard.cast::<[u8; GUARD]>().read());
            cpu.free(block, bytes + 2 * GUARD);
            guards.map(|guard| guard == [GUARD_BYTE; GUARD])
        };
        // A second panic would abort, and hide the first.
        if !std::thread::panicking() {
            assert!(before, "free: something wrote before an allocation of {bytes} bytes");
            assert!(after, "free: something wrote past an allocation of {bytes} bytes");
        }
    }

    /// Whether one live allocation has all the `bytes` from `start` on.
    pub(crate) fn holds(&self, start: *const u8, bytes: usize) -> bool {
        let blocks = self.blocks();
        let Some((block, size)) = blocks.range(..=start.addr()).next_back() else { return false };
        (start.addr() - block).saturating_add(bytes) <= *size
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.blocks().values().sum()
    }

    fn blocks(&self) -> MutexGuard<'_, BTreeMap<usize, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use tensor_core::Device;

    use super::*;

    fn write_and_free(offset: isize) {
        let (heap, host) = (Heap::default(), Device::cpu());
        let cpu = host.as_cpu().unwrap();
        let memory = heap.allocate(cpu, 10).unwrap();
        // SAFETY: the offset is inside the guards, and nothing uses the memory afterwards.
        unsafe {
            memory.offset(offset).write(0);
            heap.free(cpu, memory, 10);
        }
    }

    #[test]
    #[should_panic(expected = "wrote before an allocation of 10 bytes")]
    fn a_write_before_the_start_is_caught() {
        write_and_free(-1);
    }

    #[test]
    #[should_panic(expected = "wrote past an allocation of 10 bytes")]
    fn a_write_past_the_end_is_caught() {
        write_and_free(10);
    }
}
