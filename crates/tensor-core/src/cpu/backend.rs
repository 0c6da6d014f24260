//! Host memory, as a backend.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use super::pages::ask_for_huge_pages;
use crate::backend::{Backend, DeviceKind, RawView};
use crate::error::Bytes;
use crate::{Cpu, Result, bail};

const ALIGN: usize = 64;

// SAFETY: the global allocator's blocks are disjoint and aligned as asked, and every copy has
// finished when it returns.
unsafe impl Backend for Cpu {
    fn name(&self) -> String {
        "cpu".into()
    }

    fn kind(&self) -> DeviceKind {
        DeviceKind::Cpu
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGN).ok();
        // SAFETY: the size is not zero.
        let Some(memory) = layout.and_then(|layout| NonNull::new(unsafe { alloc::alloc(layout) }))
        else {
            bail!(OutOfMemory, "out of memory on cpu: the system refused {}", Bytes(bytes));
        };
        ask_for_huge_pages(memory, bytes);
        Ok(memory)
    }

    unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: `allocate` made this block with this layout.
        unsafe {
            alloc::dealloc(memory.as_ptr(), Layout::from_size_align_unchecked(bytes.max(1), ALIGN));
        }
    }

    unsafe fn copy(&self, from: RawView<'_>, to: RawView<'_>) -> Result<()> {
        // SAFETY: `Backend::copy` requires two disjoint operands in this device's memory, which is the host's.
        unsafe { super::copy::copy(self, from, to) };
        Ok(())
    }

    unsafe fn upload(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: this device's memory is the host's, so both ranges of `bytes` can be reached directly.
        unsafe { to.copy_from(from, bytes) };
        Ok(())
    }

    unsafe fn download(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: both ranges of `bytes` are on the host, so the direction makes no difference.
        unsafe { self.upload(from, to, bytes) }
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
