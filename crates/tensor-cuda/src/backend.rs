//! The device as `tensor-core` sees it.

use std::ptr::NonNull;

use tensor_core::__private::{CommandQueue, CopyStream};
use tensor_core::backend::{Backend, DeviceKind, HeldKernels, RawView};
use tensor_core::{Device, Result};

use crate::copy_stream::CudaCopyStream;
use crate::{Cuda, copy, transfer};

// SAFETY: the driver aligns allocations to 256 bytes. All work is ordered on one stream, so a later
// call sees what an earlier one queued, or fails with a sticky error. Transfers wait until they have
// finished with the caller's memory, and a `receive` holds up the stream of its source.
unsafe impl Backend for Cuda {
    fn name(&self) -> String {
        self.queue.name.to_string()
    }

    fn kind(&self) -> DeviceKind {
        DeviceKind::Cuda(self.properties.ordinal)
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.memory.allocate(bytes)
    }

    unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: the block came from `self.memory`, through `allocate`, and no later work uses it.
        unsafe { self.memory.free(memory, bytes) }
    }

    unsafe fn copy(&self, from: RawView<'_>, to: RawView<'_>) -> Result<()> {
        // SAFETY: `Backend::copy` is given two disjoint operands of one shape, both on this device.
        unsafe { copy::copy(self, from, to) }
    }

    unsafe fn upload(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: `from` is the host's and `to` is an address on the card that this queue serves.
        unsafe { self.staging.upload(&self.queue, from, to as u64, bytes) }
    }

    unsafe fn download(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: `from` is an address on the card that this queue serves, and `to` is the host's.
        unsafe { self.staging.download(&self.queue, from as u64, to, bytes) }
    }

    unsafe fn receive(
        &self,
        source: &Device,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    ) -> Result<bool> {
        let Some(source) = source.backend::<Cuda>() else { return Ok(false) };
        // SAFETY: each address has `bytes` on its device, and is paired with that device's queue.
        unsafe {
            transfer::between((&source.queue, from as u64), (&self.queue, to as u64), bytes)
        }?;
        Ok(true)
    }

    fn synchronize(&self) -> Result<()> {
        self.queue.wait("synchronize")
    }

    fn synchronize_all(&self) -> Result<()> {
        self.queue.call("synchronize", |_| self.queue.context().synchronize())
    }

    fn copy_stream(&self, marks: usize) -> Result<Option<Box<dyn CopyStream>>> {
        Ok(Some(Box::new(CudaCopyStream::new(&self.queue, marks)?)))
    }

    fn hold_kernels(&self, prepare: &mut dyn FnMut() -> Result<()>) -> Result<HeldKernels> {
        // A run copies its inputs and outputs, whose strides are not known yet.
        Ok(Box::new(self.holding(|| copy::prepare(self).and_then(|()| prepare()))?))
    }

    fn trim(&self) {
        self.staging.release();
        // A failure that matters is sticky, and the next call reports it.
        _ = self.memory.trim();
    }

    fn command_queue(&self) -> Option<&dyn CommandQueue> {
        Some(self)
    }
}
