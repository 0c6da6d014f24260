//! The accounts of a stream-ordered memory pool.

use crate::status::{OUT_OF_MEMORY, Outcome, Refusal};

#[derive(Default)]
pub struct Pool {
    pub device: usize,
    /// The most that it may reserve.
    pub limit: usize,
    pub threshold: usize,
    /// Bytes taken from the device.
    pub reserved: usize,
    /// Bytes that the host has allocated and not freed.
    pub used: usize,
    /// Bytes whose free is queued. The pool can hand them out again, but cannot give them back.
    pub freeing: usize,
    pub destroyed: bool,
}

impl Pool {
    /// Hands out `bytes`, growing by at most `available`.
    pub fn take(&mut self, bytes: usize, available: usize) -> Outcome {
        let needed = self.used.saturating_add(bytes).max(self.reserved);
        if needed - self.reserved > available || needed > self.limit {
            return Err(Refusal::quiet(OUT_OF_MEMORY));
        }
        self.used += bytes;
        self.reserved = needed;
        Ok(())
    }

    pub fn trim(&mut self, keep: usize) {
        self.reserved = self.reserved.min(keep.max(self.used + self.freeing));
    }
}
