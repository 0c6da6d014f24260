//! An allocator that knows the largest block that each thread has asked for, and its peak.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

struct Watching;

#[global_allocator]
static HEAP: Watching = Watching;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });
thread_local!(static LIVE: Cell<isize> = const { Cell::new(0) });
thread_local!(static PEAK: Cell<isize> = const { Cell::new(0) });

// SAFETY: the blocks are the system's, and the count needs none.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        LIVE.set(LIVE.get().wrapping_add_unsigned(layout.size()));
        PEAK.set(PEAK.get().max(LIVE.get()));
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.set(LIVE.get().wrapping_sub_unsigned(layout.size()));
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

/// The most bytes that `action` has at once. A block that grows counts at both its sizes for a moment.
pub fn peak_of<R>(action: impl FnOnce() -> R) -> (R, usize) {
    LIVE.set(0);
    PEAK.set(0);
    (action(), PEAK.get() as usize)
}

#[test]
fn blocks_that_are_held_together_add_up() {
    let (_, peak) = peak_of(|| std::hint::black_box([vec![0u8; 1000], vec![0u8; 500]]));
    assert_eq!(peak, 1500);
}

#[test]
#[should_panic = "300000 bytes"]
fn a_large_block_is_noticed() {
    in_small_blocks(|| std::hint::black_box(vec![0u8; 300_000]));
}
