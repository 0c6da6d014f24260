//! A device with a memory space of its own, kept in host memory.

use std::ptr::NonNull;

use tensor_core::backend::{Backend, RawView};
use tensor_core::{Cpu, Device, Result};

struct Remote(Device);

pub fn device(limit: Option<usize>) -> Device {
    Device::from_backend(Remote(crate::cpu()), limit)
}

impl Remote {
    fn cpu(&self) -> &Cpu {
        self.0.as_cpu().unwrap()
    }
}

// SAFETY: every method is the CPU's.
unsafe impl Backend for Remote {
    fn name(&self) -> String {
        "remote".into()
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.cpu().allocate(bytes)
    }

    unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: the same contract.
        unsafe { self.cpu().free(memory, bytes) }
    }

    unsafe fn copy(&self, from: RawView<'_>, to: RawView<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.cpu().copy(from, to) }
    }

    unsafe fn upload(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.cpu().upload(from, to, bytes) }
    }

    unsafe fn download(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.cpu().download(from, to, bytes) }
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
