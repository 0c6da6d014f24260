//! Device memory, from a stream-ordered pool where the card has pools.

use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::sys::{self, CUmemPool_attribute as Attribute, CUmemoryPool};
use cudarc::driver::{DriverError, result};
use tensor_core::__private::Bytes;
use tensor_core::{ErrorKind, Result, bail};

use crate::queue::Queue;

/// A card's memory as its driver sees it, from [`Cuda::driver_memory`](crate::Cuda::driver_memory).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriverMemory {
    /// What this device has taken from the driver: its live bytes, and freed ones that it keeps for
    /// reuse until [`Device::trim`](tensor_core::Device::trim).
    pub reserved_bytes: usize,
    /// What no process has taken.
    pub free_bytes: usize,
    /// The size of the card's memory.
    pub total_bytes: usize,
}

pub(crate) struct Memory {
    /// Some virtual GPUs have no pools. There, freeing waits for the stream.
    pool: Option<CUmemoryPool>,
    live: AtomicUsize,
    card_bytes: usize,
    queue: Queue,
}

// SAFETY: the driver's calls on a pool are thread safe.
unsafe impl Send for Memory {}
// SAFETY: a shared `Memory` makes only those calls, and changes only an atomic.
unsafe impl Sync for Memory {}

impl Memory {
    pub fn new(queue: &Queue, card_bytes: usize, limit: Option<usize>) -> Result<Memory> {
        let mut memory =
            Memory { pool: None, live: AtomicUsize::new(0), card_bytes, queue: queue.clone() };
        if queue.context().has_async_alloc() {
            let pool = queue.call("open", |_| create_pool(queue.context().ordinal()))?;
            memory.pool = Some(pool);
            // By default, a pool gives back all its freed memory at every wait.
            let mut kept = limit.map_or(u64::MAX, |limit| limit as u64);
            let threshold = Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            // SAFETY: the pool is live, and this attribute is a u64.
            queue.call("open", |_| unsafe {
                sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()).result()
            })?;
        }
        Ok(memory)
    }

    pub fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        let mut address = None;
        for _ in 0..if bytes <= self.card_bytes { 2 } else { 0 } {
            address = self.try_allocate(bytes)?;
            if address.is_some() {
                break;
            }
            // Frees that are still queued, and gaps in the pool, may be all that is in the way. And
            // an attempt that fails may have grown the pool.
            self.trim()?;
        }
        let Some(address) = address else {
            let DriverMemory { free_bytes, total_bytes, .. } = self.report()?;
            let [asked, used, free, total] =
                [bytes, self.live.load(Relaxed), free_bytes, total_bytes].map(Bytes);
            bail!(
                OutOfMemory,
                "out of memory on {}: asked for {asked}, {used} in use, and the card has {free} of {total} free",
                self.queue.name
            );
        };
        self.live.fetch_add(bytes, Relaxed);
        Ok(address)
    }

    fn try_allocate(&self, bytes: usize) -> Result<Option<NonNull<u8>>> {
        let mut address = 0;
        // SAFETY: the pool and the stream are live, and the size is not zero.
        let outcome = self.queue.call("allocate", |stream| unsafe {
            match self.pool {
                Some(pool) => sys::cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream),
                None => sys::cuMemAlloc_v2(&mut address, bytes),
            }
            .result()
        });
        match outcome {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
            outcome => {
                outcome.map(|()| NonNull::new(ptr::without_provenance_mut(address as usize)))
            }
        }
    }

    /// # Safety
    /// `allocate(bytes)` returned `memory`, and no work that is queued after this call uses it.
    pub unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        let address = memory.as_ptr() as u64;
        // After a failure here the context is lost with all its memory, and the next call says so.
        // SAFETY: `try_allocate` made the block in the way that frees it here, after all the queued work.
        _ = self.queue.call("free", |stream| unsafe {
            if self.pool.is_some() {
                return result::free_async(address, stream);
            }
            result::stream::synchronize(stream)?;
            result::free_sync(address)
        });
        self.live.fetch_sub(bytes, Relaxed);
    }

    pub fn trim(&self) -> Result<()> {
        // The driver releases only what the host has seen to be freed.
        self.queue.wait("trim")?;
        let Some(pool) = self.pool else { return Ok(()) };
        // SAFETY: the pool is live.
        self.queue.call("trim", |_| unsafe { sys::cuMemPoolTrimTo(pool, 0) }.result())
    }

    pub fn report(&self) -> Result<DriverMemory> {
        self.queue.call("driver_memory", |_| {
            let (free_bytes, total_bytes) = result::mem_get_info()?;
            let mut reserved = self.live.load(Relaxed) as u64;
            if let Some(pool) = self.pool {
                let current = Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
                // SAFETY: the pool is live, and this attribute is a u64.
                unsafe { sys::cuMemPoolGetAttribute(pool, current, (&raw mut reserved).cast()) }
                    .result()?;
            }
            Ok(DriverMemory { reserved_bytes: reserved as usize, free_bytes, total_bytes })
        })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(pool) = self.pool {
            // SAFETY: the pool is live, and every tensor held its device, so none is left.
            _ = self.queue.call("drop", |_| unsafe { sys::cuMemPoolDestroy(pool) }.result());
        }
    }
}

fn create_pool(ordinal: usize) -> Result<CUmemoryPool, DriverError> {
    let location = [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32, ordinal as i32];
    let mut pool = ptr::null_mut();
    // SAFETY: zero is valid in every field, and is what the unused ones must hold. A location is a
    // type and an id in every release, though cudarc's name for the id changes between them.
    unsafe {
        let mut settings: sys::CUmemPoolProps = std::mem::zeroed();
        settings.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        settings.location = std::mem::transmute::<[i32; 2], sys::CUmemLocation>(location);
        sys::cuMemPoolCreate(&mut pool, &settings).result()?;
    }
    Ok(pool)
}
