//! Making the host as strict with the memory of CPU devices as a test device is with its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::LazyLock;

use crate::{Call, Probe};

/// CPU devices ask for this alignment. No collection does, whose failure to grow would abort.
const DEVICE_ALIGN: usize = 64;
/// The bytes on each side of a device's block. It is a multiple of `DEVICE_ALIGN`.
const GUARD: usize = 256;
const GUARD_BYTE: u8 = 0xa5;
/// This byte makes a NaN in every float type.
const POISON: u8 = 0xff;
/// A sanitizer would take guards and poison for memory that may be read, so its builds have none.
const IS_GUARDED: bool = option_env!("TENSOR_TEST_UNGUARDED").is_none();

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

/// A global allocator that is strict with the memory of every CPU device, on any thread.
///
/// It fills fresh tensors and scratch with NaN, aborts if anything has written just outside them, and
/// refuses them when a [`Sweep`](crate::Sweep) says so.
#[derive(Debug)]
pub struct HostHeap;

/// The layout of a device's block together with its guards, if it gets any.
fn guarded(layout: Layout) -> Option<Layout> {
    let outer = Layout::from_size_align(layout.size() + 2 * GUARD, DEVICE_ALIGN).ok();
    outer.filter(|_| IS_GUARDED && layout.align() == DEVICE_ALIGN)
}

// SAFETY: each block is one from `System`, or the middle of one with the same alignment, and an
// allocator may refuse. The probe's own allocations have a smaller alignment, so they do not come back
// to it.
unsafe impl GlobalAlloc for HostHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let watched = layout.align() == DEVICE_ALIGN && WATCHED.get();
        if watched && PROBE.admit(Call::Allocation).is_err() {
            return std::ptr::null_mut();
        }
        let outer = guarded(layout);
        // SAFETY: `GlobalAlloc` makes this method's caller pass a size that is not zero.
        let block = unsafe { System.alloc(outer.unwrap_or(layout)) };
        if outer.is_none() || block.is_null() {
            return block;
        }
        // SAFETY: the block is new, and has room for `layout` between two guards.
        unsafe {
            let memory = block.add(GUARD);
            block.write_bytes(GUARD_BYTE, GUARD);
            memory.write_bytes(POISON, layout.size());
            memory.add(layout.size()).write_bytes(GUARD_BYTE, GUARD);
            memory
        }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `guarded` gives what it gave in `alloc` for this layout. So either `memory` is the
        // system's block, or that starts a guard earlier, and `alloc` wrote both guards.
        unsafe {
            let Some(outer) = guarded(layout) else { return System.dealloc(memory, layout) };
            for guard in [memory.sub(GUARD), memory.add(layout.size())] {
                if *guard.cast::<[u8; GUARD]>() != [GUARD_BYTE; GUARD] {
                    eprintln!("something wrote outside a block of {} bytes", layout.size());
                    std::process::abort();
                }
            }
            System.dealloc(memory.sub(GUARD), outer);
        }
    }
}
