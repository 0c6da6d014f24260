//! An owned, counted allocation.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use crate::{Device, Element, Result};

/// Bytes on a device, which counts them until the buffer is dropped. It says nothing about
/// whether they have been written.
#[derive(Debug)]
pub(crate) struct Buffer {
    memory: NonNull<u8>,
    bytes: usize,
    device: Device,
    /// For an adopted `Vec`, its elements' alignment, which freeing it needs.
    vec_align: Option<usize>,
    /// Whether its pages go back to the system when it is dropped, and not only to the allocator.
    pub(crate) returns_pages: bool,
}

// SAFETY: a buffer owns plain bytes, and backends are `Send + Sync`.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer hands out only its address.
unsafe impl Sync for Buffer {}

/// The address of every empty allocation.
pub(crate) const NOWHERE: NonNull<u8> =
    NonNull::without_provenance(std::num::NonZero::new(256).unwrap());

impl Buffer {
    pub(crate) fn new(device: &Device, bytes: usize) -> Result<Buffer> {
        let memory = if bytes == 0 { NOWHERE } else { device.allocate(bytes)? };
        Ok(Buffer { memory, bytes, device: device.clone(), vec_align: None, returns_pages: false })
    }

    /// Takes over a `Vec`, at its capacity, for a CPU device.
    pub(crate) fn adopt<T: Element>(device: &Device, elements: Vec<T>) -> Result<Buffer> {
        debug_assert!(device.as_cpu().is_some());
        let bytes = elements.capacity() * size_of::<T>();
        if bytes == 0 {
            return Buffer::new(device, 0);
        }
        device.admit(bytes, || Ok(()))?;
        let memory = NonNull::new(ManuallyDrop::new(elements).as_mut_ptr().cast());
        let memory = memory.expect("a Vec's pointer is never null");
        let vec_align = Some(align_of::<T>());
        Ok(Buffer { memory, bytes, device: device.clone(), vec_align, returns_pages: false })
    }

    /// The `Vec` that was adopted, which is no longer counted; or `None`, having changed nothing.
    ///
    /// # Safety
    /// It was made for elements of type `T`, and `len` of them are written. After `Some`, it is
    /// empty.
    pub(crate) unsafe fn take_vec<T: Element>(&mut self, len: usize) -> Option<Vec<T>> {
        self.vec_align.take()?;
        let memory = std::mem::replace(&mut self.memory, NOWHERE);
        let bytes = std::mem::take(&mut self.bytes);
        self.device.release(bytes);
        // SAFETY: these are the parts that `adopt` took, and the buffer has let go of them.
        Some(unsafe { Vec::from_raw_parts(memory.as_ptr().cast(), len, bytes / size_of::<T>()) })
    }

    #[inline]
    pub(crate) fn ptr(&self) -> *mut u8 {
        self.memory.as_ptr()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.returns_pages && self.device.as_cpu().is_some() {
            // SAFETY: a CPU device's buffer is on the host, and whatever borrowed it has ended.
            unsafe { crate::cpu::release_pages(self.memory, self.bytes) };
        }
        if let Some(align) = self.vec_align {
            // SAFETY: a `Vec` allocates its capacity globally, with its element's alignment.
            unsafe {
                let layout = std::alloc::Layout::from_size_align_unchecked(self.bytes, align);
                std::alloc::dealloc(self.ptr(), layout);
            }
            self.device.release(self.bytes);
        } else if self.bytes > 0 {
            // SAFETY: `new` allocated it, and whatever borrowed it has ended.
            unsafe { self.device.free(self.memory, self.bytes) };
        }
    }
}
