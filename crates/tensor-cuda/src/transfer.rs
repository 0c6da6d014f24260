//! Moving bytes between the host and a card, and between two devices.

use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUdeviceptr};
use cudarc::driver::{CudaEvent, DriverError, result};
use tensor_core::__private::SendPtr;
use tensor_core::{Device, ErrorKind, Result};

use crate::context::InContext;
use crate::queue::{Queue, check_process};

/// The least transfer that goes through pinned memory.
const STAGED: usize = 1 << 20;
/// The size of each of the two pinned buffers. The host works on one while the card has the other.
const CHUNK: usize = 4 << 20;

/// The pinned buffers of one stream, from its first big transfer until they are released or dropped.
#[derive(Default)]
pub(crate) struct Staging(Mutex<Option<[Pinned; 2]>>);

struct Pinned {
    memory: NonNull<u8>,
    /// Recorded after the last copy that uses the memory.
    idle: InContext<CudaEvent>,
    queue: Queue,
}

// SAFETY: it owns plain bytes, which any thread may free.
unsafe impl Send for Pinned {}

impl Staging {
    /// # Safety
    /// `from` is readable on the host and `to` writable on the queue's card, for `bytes`.
    pub unsafe fn upload(
        &self,
        queue: &Queue,
        from: *const u8,
        to: CUdeviceptr,
        bytes: usize,
    ) -> Result<()> {
        let staging = self.lock_for(queue, bytes)?;
        // SAFETY: each chunk lies within both sides' `bytes` and fits a pinned buffer. A buffer is written
        // only when its last copy has finished, and a copy from the caller's memory is waited for.
        queue.call("upload", |stream| unsafe {
            let Some(buffers) = staging.as_ref().and_then(|staging| staging.as_ref()) else {
                sys::cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, stream).result()?;
                return result::stream::synchronize(stream);
            };
            for ((start, len), buffer) in chunks(bytes).zip(buffers.iter().cycle()) {
                buffer.idle.synchronize()?;
                let pinned = buffer.memory.as_ptr();
                copy_on_host(from.add(start), pinned, len);
                sys::cuMemcpyHtoDAsync_v2(to + start as u64, pinned.cast(), len, stream)
                    .result()?;
                buffer.idle.record(&queue.stream)?;
            }
            Ok(())
        })
    }

    /// # Safety
    /// `from` is readable on the queue's card and `to` writable on the host, for `bytes`.
    pub unsafe fn download(
        &self,
        queue: &Queue,
        from: CUdeviceptr,
        to: *mut u8,
        bytes: usize,
    ) -> Result<()> {
        let staging = self.lock_for(queue, bytes)?;
        // SAFETY: each chunk lies within both sides' `bytes` and fits a pinned buffer. The stream orders each
        // copy after the uploads from its buffer, and a buffer is read only when that copy has finished.
        queue.call("download", |stream| unsafe {
            let Some(buffers) = staging.as_ref().and_then(|staging| staging.as_ref()) else {
                sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, stream).result()?;
                return result::stream::synchronize(stream);
            };
            let deliver = |((start, len), buffer): ((usize, usize), &Pinned)| {
                buffer.idle.synchronize()?;
                copy_on_host(buffer.memory.as_ptr(), to.add(start), len);
                Ok::<_, DriverError>(())
            };
            let mut pending = None;
            for ((start, len), buffer) in chunks(bytes).zip(buffers.iter().cycle()) {
                let pinned = buffer.memory.as_ptr().cast();
                sys::cuMemcpyDtoHAsync_v2(pinned, from + start as u64, len, stream).result()?;
                buffer.idle.record(&queue.stream)?;
                pending.replace(((start, len), buffer)).map_or(Ok(()), deliver)?;
            }
            pending.map_or(Ok(()), deliver)
        })
    }

    pub fn release(&self) {
        if check_process("trim").is_ok() {
            *self.lock() = None;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<[Pinned; 2]>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The buffers, unless the transfer is small or the host has no memory left to pin.
    fn lock_for(
        &self,
        queue: &Queue,
        bytes: usize,
    ) -> Result<Option<MutexGuard<'_, Option<[Pinned; 2]>>>> {
        if bytes < STAGED {
            return Ok(None);
        }
        check_process("transfer")?;
        let mut buffers = self.lock();
        if buffers.is_none() {
            match Pinned::new(queue).and_then(|first| Ok([first, Pinned::new(queue)?])) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(None),
                pair => *buffers = Some(pair?),
            }
        }
        Ok(Some(buffers))
    }
}

/// One thread copies more slowly than the bus, so this uses several of the process-wide CPU device's.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
unsafe fn copy_on_host(from: *const u8, to: *mut u8, bytes: usize) {
    const PIECE: usize = CHUNK / 8;
    let (host, from, to) = (Device::cpu(), SendPtr::new(from.cast_mut()), SendPtr::new(to));
    let cpu = host.as_cpu().expect("it is a CPU device");
    cpu.parallel(cpu.threads(), bytes.div_ceil(PIECE), &|piece, _| {
        let (start, len) = (piece * PIECE, PIECE.min(bytes - piece * PIECE));
        // SAFETY: the piece lies within both sides' `bytes`, and no other task has it.
        unsafe { to.get().add(start).copy_from_nonoverlapping(from.get().add(start), len) };
    });
}

/// The start and length of each piece.
fn chunks(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..bytes).step_by(CHUNK).map(move |start| (start, CHUNK.min(bytes - start)))
}

impl Pinned {
    fn new(queue: &Queue) -> Result<Pinned> {
        queue.call("transfer", |_| {
            let idle = queue.in_context(queue.context().new_event(None)?);
            // SAFETY: any size may be asked for. With no flags the memory is cached, and so quick to read.
            let memory = NonNull::new(unsafe { result::malloc_host(CHUNK, 0) }?.cast());
            let memory = memory.ok_or(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY))?;
            Ok(Pinned { memory, idle, queue: queue.clone() })
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        _ = self.queue.call("trim", |_| {
            self.idle.synchronize()?;
            // SAFETY: `new` allocated it, and its last copy has finished.
            unsafe { result::free_host(self.memory.as_ptr().cast()) }
        });
    }
}

/// Copies from one device to another, without the host waiting.
///
/// # Safety
/// `from` is readable on the source's card and `to` writable on the target's, for `bytes`.
pub(crate) unsafe fn between(
    (source, from): (&Queue, CUdeviceptr),
    (target, to): (&Queue, CUdeviceptr),
    bytes: usize,
) -> Result<()> {
    follow(target, source)?;
    // SAFETY: both addresses have `bytes`, and the stream now comes after the work that writes the source.
    unsafe { on_cards(target, (source, from), (target, to), bytes) }?;
    // The source may be overwritten or freed as soon as this returns.
    follow(source, target)
}

/// Queues on `queue` a copy between two devices, which may share a card.
///
/// # Safety
/// Each address has `bytes` on its queue's card, and `queue` is ordered with all other work that uses them.
pub(crate) unsafe fn on_cards(
    queue: &Queue,
    (source, from): (&Queue, CUdeviceptr),
    (target, to): (&Queue, CUdeviceptr),
    bytes: usize,
) -> Result<()> {
    let [source, target] = [source, target].map(|queue| queue.context().cu_ctx());
    // SAFETY: each address is paired with the context that has its `bytes`.
    queue.call("transfer", |stream| unsafe {
        if source == target {
            return sys::cuMemcpyDtoDAsync_v2(to, from, bytes, stream).result();
        }
        sys::cuMemcpyPeerAsync(to, target, from, source, bytes, stream).result()
    })
}

/// Makes the later work of `queue` wait for the earlier work of `leader`.
fn follow(queue: &Queue, leader: &Queue) -> Result<()> {
    let event = leader.in_context(leader.call("transfer", |_| leader.stream.record_event(None))?);
    queue.call("transfer", |_| queue.stream.wait(&event))
}
