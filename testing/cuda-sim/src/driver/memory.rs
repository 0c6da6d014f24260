//! Allocating and freeing, and pools.

use super::{entry, give};
use crate::calls::Out;
use crate::machine::{Handle, Machine};
use crate::memory::Kind;
use crate::pool::Pool;
use crate::queue::Work;
use crate::settings::SETTINGS;
use crate::status::*;

const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_MEM_CURRENT: u32 = 5;
const USED_MEM_CURRENT: u32 = 7;

/// `CUmemPoolProps`.
#[repr(C)]
struct PoolProperties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    location: i32,
    security_attributes: usize,
    max_size: usize,
    reserved: [u8; 56],
}

fn require_pools() -> Outcome {
    require!(SETTINGS.pools, NOT_SUPPORTED, "the device has no memory pools");
    Ok(())
}

impl Machine {
    fn pool(&mut self, handle: Handle) -> Outcome<&mut Pool> {
        let &mut Pool { device, destroyed, .. } = self.memory.pools.get(handle, INVALID_VALUE)?;
        require!(!destroyed, INVALID_VALUE, "the pool has been destroyed");
        self.healthy(device)?;
        self.memory.pools.get(handle, INVALID_VALUE)
    }

    fn allocate(&mut self, device: usize, bytes: usize, kind: Kind) -> Outcome<usize> {
        match self.memory.allocate(device, bytes, kind) {
            Err(refusal) if refusal.code == OUT_OF_MEMORY => {
                // No one can wait for a destroyed stream, yet its frees do happen in the end.
                self.finish_streams(|stream| stream.destroyed);
                self.memory.allocate(device, bytes, kind)
            }
            outcome => outcome,
        }
    }

    fn free_now(&mut self, start: usize, pinned: bool) -> Outcome {
        self.current()?;
        self.memory.begin_free(start, pinned, self.clock)?;
        self.memory.finish_free(start);
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> u32 {
    entry("cuMemGetInfo_v2", |m| {
        give(free, m.memory.available(m.current()?))?;
        give(total, SETTINGS.memory)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(out: Out<usize>, bytes: usize) -> u32 {
    entry("cuMemAlloc_v2", |m| give(out, m.allocate(m.current()?, bytes, Kind::Plain)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(start: usize) -> u32 {
    entry("cuMemFree_v2", |m| m.free_now(start, false))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(out: Out<usize>, bytes: usize, flags: u32) -> u32 {
    entry("cuMemHostAlloc", |m| {
        require!(flags <= 7, INVALID_VALUE, "unknown flags {flags:#x}");
        give(out, m.allocate(m.current()?, bytes, Kind::Pinned)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(start: usize) -> u32 {
    entry("cuMemFreeHost", |m| m.free_now(start, true))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(out: Out<Handle>, properties: Option<&PoolProperties>) -> u32 {
    entry("cuMemPoolCreate", |m| {
        require_pools()?;
        let Some(p) = properties else { refuse!(INVALID_VALUE, "the properties are null") };
        let pinned_on_device = p.allocation_type == 1 && p.location_type == 1;
        require!(pinned_on_device, INVALID_VALUE, "a pool must be pinned and on a device");
        let plain = p.handle_types == 0 && p.security_attributes == 0 && p.reserved == [0; 56];
        require!(plain, INVALID_VALUE, "the handle types, usage and reserved fields must be 0");
        let device = m.device(p.location).map_err(|refusal| refusal.with_code(INVALID_VALUE))?;
        m.healthy(device)?;
        let limit = if p.max_size == 0 { usize::MAX } else { p.max_size };
        give(out, m.memory.pools.add(Pool { device, limit, ..Pool::default() }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolDestroy(pool: Handle) -> u32 {
    entry("cuMemPoolDestroy", |m| {
        m.pool(pool)?.destroyed = true;
        m.memory.drop_destroyed_pools();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: *const u64) -> u32 {
    entry("cuMemPoolSetAttribute", |m| {
        require!(attribute == RELEASE_THRESHOLD, INVALID_VALUE, "{attribute} is not simulated");
        require!(!value.is_null(), INVALID_VALUE, "the value is null");
        // SAFETY: this attribute's value has 64 bits.
        m.pool(pool)?.threshold = unsafe { value.read_unaligned() } as usize;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolGetAttribute(pool: Handle, attribute: u32, out: Out<u64>) -> u32 {
    entry("cuMemPoolGetAttribute", |m| {
        let pool = m.pool(pool)?;
        let value = match attribute {
            RELEASE_THRESHOLD => pool.threshold,
            RESERVED_MEM_CURRENT => pool.reserved,
            USED_MEM_CURRENT => pool.used,
            _ => refuse!(INVALID_VALUE, "attribute {attribute} is not simulated"),
        };
        give(out, value as u64)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolTrimTo(pool: Handle, keep: usize) -> u32 {
    entry("cuMemPoolTrimTo", |m| m.pool(pool).map(|pool| pool.trim(keep)))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(
    out: Out<usize>,
    bytes: usize,
    pool: Handle,
    stream: Handle,
) -> u32 {
    entry("cuMemAllocFromPoolAsync", |m| {
        require_pools()?;
        let (stream, device) = (m.stream(stream)?, m.pool(pool)?.device);
        let start = m.allocate(device, bytes, Kind::Pooled(pool))?;
        m.enqueue(stream, Work::Allocate(start));
        give(out, start)
    })
}

/// Allocates from the device's default pool, as cudarc's safe API does.
#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(out: Out<usize>, bytes: usize, stream: Handle) -> u32 {
    entry("cuMemAllocAsync", |m| {
        require_pools()?;
        let (stream, device) = (m.stream(stream)?, m.current()?);
        // The default pool goes by its context's handle, which no other pool can have.
        let pool = m.contexts[device].handle;
        m.memory.pools.0.entry(pool).or_insert(Pool {
            device,
            limit: usize::MAX,
            ..Pool::default()
        });
        let start = m.allocate(device, bytes, Kind::Pooled(pool))?;
        m.enqueue(stream, Work::Allocate(start));
        give(out, start)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(start: usize, stream: Handle) -> u32 {
    entry("cuMemFreeAsync", |m| {
        require_pools()?;
        let stream = m.stream(stream)?;
        m.memory.begin_free(start, false, m.clock)?;
        m.enqueue(stream, Work::Free(start));
        Ok(())
    })
}
