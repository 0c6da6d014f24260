//! Allocations: where they lie, who may touch them and when.
//!
//! No address is used twice, and a wide gap follows each allocation. Device pages are inaccessible
//! except while a piece of work has them open.

use crate::machine::{Handle, Table};
use crate::pool::Pool;
use crate::settings::SETTINGS;
use crate::status::*;
use std::collections::BTreeMap;
use std::ops::Range;

/// The driver's promise. Every allocation is an odd multiple of it.
const ALIGNMENT: usize = 256;
/// A multiple of every page size, and the least distance between two allocations.
const GAP: usize = 1 << 16;
/// Address space is reserved in pieces of at least this size.
const ARENA: usize = 1 << 34;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Pooled(Handle),
    Pinned,
}

pub struct Allocation {
    pub bytes: usize,
    pub device: usize,
    pub kind: Kind,
    /// False until the stream of a stream-ordered allocation reaches it.
    pub ready: bool,
    /// The clock when its free was queued.
    pub freed_at: Option<u64>,
    /// Poisoning waits for the first use, so that untouched memory costs the host nothing.
    poisoned: bool,
}

#[derive(Default)]
pub struct Memory {
    pub allocations: BTreeMap<usize, Allocation>,
    pub pools: Table<Pool>,
    unused: Range<usize>,
    opened: Vec<Range<usize>>,
}

fn pages(start: usize, bytes: usize) -> Range<usize> {
    start - ALIGNMENT..(start + bytes).next_multiple_of(GAP)
}

/// The bytes that an allocation takes from its device or pool.
fn charge(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

fn protect(pages: &Range<usize>, protection: i32) {
    // SAFETY: the pages lie in an arena, which no Rust reference points into.
    let status = unsafe { libc::mprotect(pages.start as _, pages.len(), protection) };
    assert_eq!(status, 0, "mprotect: {}", std::io::Error::last_os_error());
}

/// Maps inaccessible pages: anywhere, or in place of those at `at`, which lie in an arena.
fn map(at: Option<usize>, bytes: usize) -> Option<usize> {
    let fixed = if at.is_some() { libc::MAP_FIXED } else { 0 };
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | fixed;
    // SAFETY: only an arena's pages are replaced, and no Rust reference points into them.
    let start = unsafe { libc::mmap(at.unwrap_or(0) as _, bytes, libc::PROT_NONE, flags, -1, 0) };
    (start != libc::MAP_FAILED).then_some(start as usize)
}

impl Allocation {
    fn expose(&mut self, start: usize) {
        protect(&pages(start, self.bytes), libc::PROT_READ | libc::PROT_WRITE);
        if !std::mem::replace(&mut self.poisoned, true) {
            // SAFETY: the allocation's pages have just been made writable.
            unsafe { std::ptr::write_bytes(start as *mut u8, 0xff, self.bytes) };
        }
    }
}

impl Memory {
    pub fn available(&self, device: usize) -> usize {
        let plain = self.allocations.values().filter(|a| a.kind == Kind::Plain);
        let plain = plain.filter(|a| a.device == device).map(|a| charge(a.bytes));
        let pooled = self.pools.0.values().filter(|p| p.device == device).map(|p| p.reserved);
        SETTINGS.memory - plain.chain(pooled).sum::<usize>()
    }

    pub fn allocate(&mut self, device: usize, bytes: usize, kind: Kind) -> Outcome<usize> {
        require!(bytes > 0, INVALID_VALUE, "the size is 0");
        let exhausted = || Refusal::quiet(OUT_OF_MEMORY);
        let available = self.available(device);
        if bytes > SETTINGS.memory.max(ARENA) || kind == Kind::Plain && charge(bytes) > available {
            return Err(exhausted());
        }
        let span = pages(ALIGNMENT, bytes).end + GAP;
        if self.unused.len() < span {
            let size = span.max(ARENA);
            let start = map(None, size + 2 * GAP).ok_or_else(exhausted)?.next_multiple_of(GAP);
            self.unused = start + GAP..start + GAP + size;
        }
        if let Kind::Pooled(pool) = kind {
            self.pools.get(pool, INVALID_VALUE)?.take(charge(bytes), available)?;
        }
        let start = self.unused.start + ALIGNMENT;
        self.unused.start += span;
        let ready = !matches!(kind, Kind::Pooled(_));
        let mut new = Allocation { bytes, device, kind, ready, freed_at: None, poisoned: false };
        if kind == Kind::Pinned {
            new.expose(start);
        }
        self.allocations.insert(start, new);
        Ok(start)
    }

    /// The host's half of a free: no work queued after `clock` may use the allocation.
    pub fn begin_free(&mut self, start: usize, pinned: bool, clock: u64) -> Outcome {
        let found = self.allocations.get_mut(&start);
        let found = found.filter(|a| a.freed_at.is_none() && (a.kind == Kind::Pinned) == pinned);
        let Some(allocation) = found else {
            refuse!(INVALID_VALUE, "{start:#x} is not the start of a live allocation of this kind")
        };
        allocation.freed_at = Some(clock);
        if let Kind::Pooled(pool) = allocation.kind {
            let pool = self.pools.get(pool, INVALID_VALUE)?;
            pool.used -= charge(allocation.bytes);
            pool.freeing += charge(allocation.bytes);
        }
        Ok(())
    }

    /// The device's half of a free.
    pub fn finish_free(&mut self, start: usize) {
        let Some(allocation) = self.allocations.remove(&start) else { return };
        let pages = pages(start, allocation.bytes);
        map(Some(pages.start), pages.len());
        if let Kind::Pooled(pool) = allocation.kind
            && let Some(pool) = self.pools.0.get_mut(&pool)
        {
            pool.freeing -= charge(allocation.bytes);
        }
        self.drop_destroyed_pools();
    }

    pub fn drop_destroyed_pools(&mut self) {
        self.pools.0.retain(|_, pool| !pool.destroyed || pool.used + pool.freeing > 0);
    }

    pub fn reset(&mut self, device: usize) {
        let owned = |a: &Allocation| a.device == device && !matches!(a.kind, Kind::Pooled(_));
        let starts = self.allocations.iter().filter(|(_, a)| owned(a)).map(|(&start, _)| start);
        for start in starts.collect::<Vec<_>>() {
            self.finish_free(start);
        }
    }

    /// The allocation in which, or in whose gap, `address` lies.
    pub fn near(&self, address: usize) -> Option<(usize, &Allocation)> {
        let (&start, found) =
            self.allocations.range(..=address.saturating_add(ALIGNMENT)).next_back()?;
        (address < pages(start, found.bytes).end + GAP).then_some((start, found))
    }

    /// Checks that work for `device`, queued at `clock`, may use a range. Gives its allocation's start.
    pub fn check(&self, device: usize, address: usize, bytes: usize, clock: u64) -> Outcome<usize> {
        let Some((start, found)) = self.near(address) else {
            refuse!(INVALID_VALUE, "{bytes} bytes at {address:#x} are in no live allocation")
        };
        require!(
            address >= start && (address - start).saturating_add(bytes) <= found.bytes,
            INVALID_VALUE,
            "{bytes} bytes at offset {} are outside an allocation of {} bytes",
            address as isize - start as isize,
            found.bytes
        );
        let live = found.freed_at.is_none_or(|freed_at| clock <= freed_at);
        require!(live, INVALID_VALUE, "{address:#x} is used after its free");
        require!(
            found.device == device || found.kind == Kind::Pinned,
            INVALID_VALUE,
            "{address:#x} is on device {}, not on device {device}",
            found.device
        );
        Ok(start)
    }

    /// Like [`check`](Self::check), for running work. Gives the whole allocation, which is
    /// readable and writable until [`close`](Self::close).
    pub fn open(
        &mut self,
        device: usize,
        address: usize,
        bytes: usize,
        clock: u64,
    ) -> Outcome<Range<usize>> {
        let start = self.check(device, address, bytes, clock);
        let start = start.map_err(|refusal| refusal.with_code(ILLEGAL_ADDRESS))?;
        let found = self.allocations.get_mut(&start).expect("it has just been checked");
        require!(found.ready, ILLEGAL_ADDRESS, "{address:#x} is used before it is allocated");
        let pages = pages(start, found.bytes);
        if found.kind != Kind::Pinned && !self.opened.contains(&pages) {
            found.expose(start);
            self.opened.push(pages);
        }
        Ok(start..start + found.bytes)
    }

    pub fn close(&mut self) {
        for pages in self.opened.drain(..) {
            protect(&pages, libc::PROT_NONE);
        }
    }
}
