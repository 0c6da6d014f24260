//! What a device counts: its bytes, its allocations and its transfers.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// What a device has counted. Threads, their stacks and library handles are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The bytes of tensors, scratch and packed weights that exist now.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been since the device was made or its peak was reset.
    pub peak_bytes: usize,
    /// The part of `live_bytes` that is idle scratch, which [`trim`](crate::Device::trim) frees.
    pub kept_scratch_bytes: usize,
    /// The number of allocations and adopted `Vec`s. Empty ones do not count.
    pub allocations: u64,
    /// The number of copies into this device from another memory space.
    pub transfers_in: u64,
    /// The number of copies out of this device to another memory space.
    pub transfers_out: u64,
    /// The bytes of `transfers_in`.
    pub bytes_in: u64,
    /// The bytes of `transfers_out`.
    pub bytes_out: u64,
}

/// The running counts. They have cache lines of their own, away from the fields that every op reads.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Counters {
    /// The live bytes and those of allocations in progress. The limit applies to this sum.
    reserved: AtomicUsize,
    live: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicU64,
    pub incoming: Transfers,
    pub outgoing: Transfers,
}

/// The transfers in one direction.
#[derive(Default)]
pub(super) struct Transfers {
    count: AtomicU64,
    bytes: AtomicU64,
}

impl Transfers {
    pub fn record(&self, bytes: usize) {
        self.count.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }
}

impl Counters {
    /// Sets `bytes` aside for an allocation, or returns `false` if that would pass `limit`.
    pub fn reserve(&self, bytes: usize, limit: usize) -> bool {
        let grow = |held: usize| held.checked_add(bytes).filter(|&total| total <= limit);
        self.reserved.fetch_update(Relaxed, Relaxed, grow).is_ok()
    }

    /// Gives up the reservation of an allocation that failed.
    pub fn cancel(&self, bytes: usize) {
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    /// Counts reserved bytes as live.
    pub fn commit(&self, bytes: usize) {
        self.peak.fetch_max(self.live.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        self.allocations.fetch_add(1, Relaxed);
    }

    /// Stops counting live bytes.
    pub fn release(&self, bytes: usize) {
        self.live.fetch_sub(bytes, Relaxed);
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    pub fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.live.load(Relaxed), Relaxed);
    }

    pub fn stats(&self, kept_scratch_bytes: usize) -> Stats {
        let live_bytes = self.live.load(Relaxed);
        Stats {
            live_bytes,
            peak_bytes: self.peak.load(Relaxed).max(live_bytes),
            kept_scratch_bytes,
            allocations: self.allocations.load(Relaxed),
            transfers_in: self.incoming.count.load(Relaxed),
            transfers_out: self.outgoing.count.load(Relaxed),
            bytes_in: self.incoming.bytes.load(Relaxed),
            bytes_out: self.outgoing.bytes.load(Relaxed),
        }
    }
}
