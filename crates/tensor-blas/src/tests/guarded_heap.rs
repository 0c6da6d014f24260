//! An allocator that fills tensors and scratch with NaN, and aborts if anything writes past one.

use std::alloc::{GlobalAlloc, Layout, System};

const GUARD: usize = 256;
/// NaN in every float type.
const FRESH: u8 = 0xff;
const FENCE: u8 = 0xa5;

struct GuardedHeap;

#[global_allocator]
static HEAP: GuardedHeap = GuardedHeap;

/// Only a device's memory is aligned to 64. To a sanitizer, guards and NaN are memory that may be read.
fn guarded(layout: Layout) -> Option<Layout> {
    (layout.align() == 64 && option_env!("TENSOR_TEST_UNGUARDED").is_none())
        .then(|| Layout::from_size_align(layout.size() + 2 * GUARD, 64).unwrap())
}

// SAFETY: each block is the middle of one from the system allocator, with the same alignment.
unsafe impl GlobalAlloc for GuardedHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the sizes are not zero, and the writes are inside the outer block.
        unsafe {
            let Some(outer) = guarded(layout) else { return System.alloc(layout) };
            let block = System.alloc(outer);
            if block.is_null() {
                return block;
            }
            block.write_bytes(FENCE, outer.size());
            block.add(GUARD).write_bytes(FRESH, layout.size());
            block.add(GUARD)
        }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made this block, with a guard on each side.
        unsafe {
            let Some(outer) = guarded(layout) else { return System.dealloc(ptr, layout) };
            for guard in [ptr.sub(GUARD), ptr.add(layout.size())] {
                if *guard.cast::<[u8; GUARD]>() != [FENCE; GUARD] {
                    eprintln!("something wrote outside a block of {} bytes", layout.size());
                    std::process::abort();
                }
            }
            System.dealloc(ptr.sub(GUARD), outer);
        }
    }
}
