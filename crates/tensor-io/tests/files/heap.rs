//! An allocator that knows the largest block that each thread has asked for.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

struct Watching;

#[global_allocator]
static HEAP: Watching = Watching;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

// SAFETY: the blocks are the system's, and the count needs none.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Panics if `action` asks for a block of more than 256 KiB, whether or not it gets one.
#[track_caller]
pub fn in_small_blocks<R>(action: impl FnOnce() -> R) -> R {
    LARGEST.set(0);
    let result = action();
    assert!(LARGEST.get() <= 256 << 10, "{} bytes were asked for", LARGEST.get());
    result
}

#[test]
#[should_panic = "300000 bytes"]
fn a_large_block_is_noticed() {
    in_small_blocks(|| std::hint::black_box(vec![0u8; 300_000]));
}
