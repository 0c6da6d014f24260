//! Making the host refuse the memory that CPU devices ask for.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::LazyLock;

use crate::{Call, Probe};

/// What CPU devices ask for, and no collection whose failure would abort.
const DEVICE_ALIGN: usize = 64;

pub(crate) static PROBE: LazyLock<Probe> = LazyLock::new(|| Probe::new("cpu".into()));

thread_local! {
    static WATCHED: Cell<bool> = const { Cell::new(true) };
}

/// For a test device's own memory, whose failures have another probe.
pub(crate) fn unwatched<R>(allocate: impl FnOnce() -> R) -> R {
    WATCHED.set(false);
    let outcome = allocate();
    WATCHED.set(true);
    outcome
}

/// The global allocator of a program that has a [`Sweep`](crate::Sweep). It lets that refuse the memory
/// of any CPU device, on any thread.
#[derive(Debug)]
pub struct HostHeap;

// SAFETY: each block is the system's, and an allocator may refuse. The probe's own allocations have a
// smaller alignment, so they do not come back to it.
unsafe impl GlobalAlloc for HostHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let watched = layout.align() == DEVICE_ALIGN && WATCHED.get();
        if watched && PROBE.admit(Call::Allocation).is_err() {
            return std::ptr::null_mut();
        }
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}
