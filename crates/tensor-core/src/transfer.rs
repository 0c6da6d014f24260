//! Copying raw elements within a memory space, or between two.

use crate::backend::{Layout, RawView};
use crate::buffer::Buffer;
use crate::{Device, Result};

/// Writes every element of `to` from `from`, wherever the two are, and counts a transfer.
///
/// # Safety
/// The two have one shape, and one element type if they are in different memory spaces. `from` is
/// written. `to` overlaps neither itself nor `from`, and nothing else uses it during the call.
pub(crate) unsafe fn copy_elements(from: RawView<'_>, to: RawView<'_>) -> Result<()> {
    let (source, target) = (from.device(), to.device());
    if to.layout().is_empty() {
        return Ok(());
    }
    if source.shares_memory_with(target) {
        // SAFETY: the operands are disjoint and of one shape, and the two tests above have shown that
        // they are not empty and are in the target's memory.
        return unsafe { target.memory().copy(from, to) };
    }
    // Only packed bytes cross, so a strided side gets a staging buffer on its own device.
    let (dtype, packed) = (to.dtype(), Layout::contiguous(to.shape())?);
    let bytes = packed.bytes(dtype)?;
    let staging = |side: RawView<'_>| {
        (!side.layout().is_contiguous()).then(|| Buffer::new(side.device(), bytes)).transpose()
    };
    let (source_staging, target_staging) = (staging(from)?, staging(to)?);
    let start = source_staging.as_ref().map_or(from.ptr(), Buffer::ptr);
    let end = target_staging.as_ref().map_or(to.ptr(), Buffer::ptr);
    // SAFETY: `start` and `end` each have `bytes`, on the source and on the target. Each new buffer is
    // written whole by one step before the next reads it.
    unsafe {
        if source_staging.is_some() {
            source.memory().copy(from, RawView::new(start, dtype, &packed, source))?;
        }
        if source.as_cpu().is_some() {
            target.memory().upload(start, end, bytes)?;
        } else if target.as_cpu().is_some() {
            source.memory().download(start, end, bytes)?;
        } else if !target.memory().receive(source, start, end, bytes)? {
            let relay = Buffer::new(Device::host(), bytes)?;
            source.memory().download(start, relay.ptr(), bytes)?;
            target.memory().upload(relay.ptr(), end, bytes)?;
        }
        Device::count_transfer(source, target, bytes);
        if target_staging.is_some() {
            target.memory().copy(RawView::new(end, dtype, &packed, target), to)?;
        }
    }
    Ok(())
}
