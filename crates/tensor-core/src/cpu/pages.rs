//! Advice to the system about the pages of host memory.

use std::ptr::NonNull;

/// Huge pages make the first write several times faster and spare the TLB. Only pages that lie
/// wholly inside the block are advised, so the resident size does not grow past it.
#[cfg(target_os = "linux")]
pub(super) fn ask_for_huge_pages(memory: NonNull<u8>, bytes: usize) {
    const HUGE: usize = 2 << 20;
    let skipped = memory.align_offset(HUGE);
    let length = bytes.saturating_sub(skipped) / HUGE * HUGE;
    if length > 0 {
        // SAFETY: the range is inside the block, and this advice changes no contents. A kernel
        // without huge pages refuses, which is harmless.
        unsafe { libc::madvise(memory.as_ptr().add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn ask_for_huge_pages(_: NonNull<u8>, _: usize) {}

/// Has the system map the pages of new memory that is about to be written, which takes half the time of a fault for
/// each. Any range will do.
pub fn populate_pages(start: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: this advice changes no contents, and fails harmlessly on an old kernel or on memory that is not mapped.
    unsafe {
        let skipped = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::madvise(
            start.wrapping_sub(skipped).cast(),
            skipped + bytes,
            libc::MADV_POPULATE_WRITE,
        );
    }
    let _ = (start, bytes);
}

/// Hands the pages of a block that is about to be freed back to the system. The allocator would keep
/// them for the freeing thread, and over many threads and sizes that adds up.
///
/// # Safety
/// The block is on the host, and its contents are no longer needed.
pub(crate) unsafe fn release_pages(memory: NonNull<u8>, bytes: usize) {
    #[cfg(target_os = "linux")]
    // SAFETY: the range is whole pages inside the block.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let skipped = memory.align_offset(page);
        let length = bytes.saturating_sub(skipped) / page * page;
        if length > 0 {
            libc::madvise(memory.as_ptr().add(skipped).cast(), length, libc::MADV_DONTNEED);
        }
    }
    let _ = (memory, bytes);
}

/// Hands the pages that glibc holds free back to the system. It keeps those of many small blocks, and
/// a large block that comes next cannot use them.
pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, touches no live block, and locks each heap that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}
