//! Counting what a test asks of the global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// A global allocator that counts. A test program installs it with `#[global_allocator]`.
#[derive(Debug)]
pub struct CountingHeap;

/// What one thread has asked of a [`CountingHeap`]. A block that grows is a new block, so both its
/// sizes count for a moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HeapUse {
    /// The number of blocks that were asked for.
    pub allocations: usize,
    /// The size of the largest block that was asked for, whether or not the system had room for it.
    pub largest_block: usize,
    /// The bytes allocated less the bytes freed.
    pub live_bytes: isize,
    /// The highest value of `live_bytes`.
    pub peak_bytes: usize,
}

const UNUSED: HeapUse = HeapUse { allocations: 0, largest_block: 0, live_bytes: 0, peak_bytes: 0 };

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static USE: Cell<HeapUse> = const { Cell::new(UNUSED) };
    static ON_FREE: Cell<fn(*mut u8, usize)> = const { Cell::new(|_, _| ()) };
}

impl CountingHeap {
    /// The number of blocks that all threads together have asked for. A test that compares two such
    /// counts must be the only one that runs in its process.
    pub fn allocations() -> usize {
        ALLOCATIONS.load(SeqCst)
    }

    /// Runs `action`, and returns its result and what it asked for on this thread.
    ///
    /// Panics if the program has another global allocator, since nothing would be counted.
    pub fn measure<R>(action: impl FnOnce() -> R) -> (R, HeapUse) {
        USE.set(UNUSED);
        drop(std::hint::black_box(Box::new(0u8)));
        assert_ne!(USE.replace(UNUSED), UNUSED, "the global allocator is not a `CountingHeap`");
        (action(), USE.get())
    }

    /// Has `inspect` called with the address and size of each block that this thread is about to free.
    ///
    /// # Safety
    /// `inspect` does not panic, since an allocator must not unwind.
    pub unsafe fn before_each_free(inspect: fn(*mut u8, usize)) {
        ON_FREE.set(inspect);
    }
}

// SAFETY: every block comes from `System` and goes back to it with the same layout. Counting neither
// allocates nor panics: the thread-locals are constant and have no destructor, and the sums wrap.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        let before = USE.get();
        let live_bytes = before.live_bytes.wrapping_add_unsigned(layout.size());
        USE.set(HeapUse {
            allocations: before.allocations.wrapping_add(1),
            largest_block: before.largest_block.max(layout.size()),
            live_bytes,
            peak_bytes: before.peak_bytes.max(live_bytes.try_into().unwrap_or(0)),
        });
        // SAFETY: `GlobalAlloc` makes this method's caller pass a size that is not zero.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let live_bytes = USE.get().live_bytes.wrapping_sub_unsigned(layout.size());
        USE.set(HeapUse { live_bytes, ..USE.get() });
        ON_FREE.get()(block, layout.size());
        // SAFETY: `alloc` got this block from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[global_allocator]
    static HEAP: CountingHeap = CountingHeap;

    #[test]
    fn blocks_that_are_held_together_add_up() {
        let (_kept, heap) = CountingHeap::measure(|| {
            let [kept, _freed] = black_box([vec![0u8; 1000], vec![0u8; 500]]);
            kept
        });
        let want =
            HeapUse { allocations: 2, largest_block: 1000, live_bytes: 1000, peak_bytes: 1500 };
        assert_eq!(heap, want);
    }
}
