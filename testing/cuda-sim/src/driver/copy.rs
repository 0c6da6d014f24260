//! Copies and memsets.

use super::entry;
use crate::machine::{Handle, Machine};
use crate::memory::Kind;
use crate::queue::Work;
use crate::status::*;

/// One end of a copy.
#[derive(Clone, Copy)]
struct End {
    address: usize,
    /// None for pageable memory, which the simulator knows nothing about.
    device: Option<usize>,
}

impl Machine {
    fn host_end(&self, address: usize) -> Outcome<End> {
        require!(address != 0, INVALID_VALUE, "the host pointer is null");
        let known = self.memory.near(address).map(|(_, allocation)| allocation);
        let on_host = known.is_none_or(|allocation| allocation.kind == Kind::Pinned);
        require!(on_host, INVALID_VALUE, "{address:#x} is a device pointer, not a host pointer");
        Ok(End { address, device: known.map(|allocation| allocation.device) })
    }

    fn device_end(&self, address: usize) -> Outcome<End> {
        Ok(End { address, device: Some(self.current()?) })
    }
}

/// # Safety
/// A pageable end must stay valid for `bytes` until the copy has run.
unsafe fn copy(
    name: &str,
    bytes: usize,
    stream: Handle,
    ends: impl FnOnce(&Machine) -> Outcome<[End; 2]>,
) -> u32 {
    entry(name, |m| {
        let stream = m.stream(stream)?;
        let [to, from] = ends(m)?;
        let known = move || [to, from].into_iter().filter_map(|e| Some((e.device?, e.address)));
        for (device, address) in known() {
            m.check(device, address, bytes)?;
        }
        let apart = to.address.abs_diff(from.address) >= bytes;
        require!(apart, INVALID_VALUE, "the source and the destination overlap");
        let work = Work::run(name, move |access| {
            for (device, address) in known() {
                access.open_on(device, address, bytes)?;
            }
            // SAFETY: each end is open, or is pageable and vouched for by the caller.
            unsafe { (to.address as *mut u8).copy_from(from.address as *const u8, bytes) };
            Ok(())
        });
        m.enqueue(stream, work);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, s: Handle) -> u32 {
    let ends = |m: &Machine| Ok([m.device_end(to)?, m.host_end(from)?]);
    // SAFETY: the caller keeps the host memory until it has waited for the copy.
    unsafe { copy("cuMemcpyHtoDAsync_v2", bytes, s, ends) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, s: Handle) -> u32 {
    let ends = |m: &Machine| Ok([m.host_end(to)?, m.device_end(from)?]);
    // SAFETY: the caller keeps the host memory until it has waited for the copy.
    unsafe { copy("cuMemcpyDtoHAsync_v2", bytes, s, ends) }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: Handle) -> u32 {
    let ends = |m: &Machine| Ok([m.device_end(to)?, m.device_end(from)?]);
    // SAFETY: neither end is pageable.
    unsafe { copy("cuMemcpyDtoDAsync_v2", bytes, stream, ends) }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: usize,
    to_context: Handle,
    from: usize,
    from_context: Handle,
    bytes: usize,
    stream: Handle,
) -> u32 {
    let end = |m: &Machine, address, context| {
        let device = m.device_of(context)?;
        m.healthy(device).map(|()| End { address, device: Some(device) })
    };
    let ends = |m: &Machine| Ok([end(m, to, to_context)?, end(m, from, from_context)?]);
    // SAFETY: neither end is pageable.
    unsafe { copy("cuMemcpyPeerAsync", bytes, stream, ends) }
}

fn set<T: Copy + Send + 'static>(name: &str, to: usize, value: T, count: usize, s: Handle) -> u32 {
    entry(name, |m| {
        let (stream, size) = (m.stream(s)?, size_of::<T>());
        require!(to.is_multiple_of(size), INVALID_VALUE, "{to:#x} is not aligned to {size} bytes");
        m.check(m.current()?, to, count.saturating_mul(size))?;
        let work = Work::run(name, move |access| {
            access.open(to, count * size)?;
            // SAFETY: the range is open and aligned, and T is an integer.
            unsafe { std::slice::from_raw_parts_mut(to as *mut T, count) }.fill(value);
            Ok(())
        });
        m.enqueue(stream, work);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: usize, value: u8, count: usize, stream: Handle) -> u32 {
    set("cuMemsetD8Async", to, value, count, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD16Async(to: usize, value: u16, count: usize, stream: Handle) -> u32 {
    set("cuMemsetD16Async", to, value, count, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(to: usize, value: u32, count: usize, stream: Handle) -> u32 {
    set("cuMemsetD32Async", to, value, count, stream)
}
