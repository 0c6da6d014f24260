//! What a graph uses to keep a device busy, where that device works behind the host's back.

use crate::Result;

/// The size of a fault word, in which queued checks note that they have refused an element.
pub const FAULT_WORD_BYTES: usize = size_of::<u64>();

/// The queue of a device whose work runs after the call that gave it has returned. The kernels of
/// such a device can queue a check, which then writes a [fault word](crate::backend::Work::fault_word).
pub trait CommandQueue: Send + Sync {
    /// Queues the write that makes a fault word say that nothing has been refused.
    ///
    /// # Errors
    /// Fails if the device does.
    ///
    /// # Safety
    /// `word` has [`FAULT_WORD_BYTES`] on the device, is aligned to them, and holds nothing else.
    unsafe fn clear_fault_word(&self, word: *mut u8) -> Result<()>;

    /// Waits for the queue, and says whether a check has written the word. That is not counted as a
    /// transfer.
    ///
    /// # Errors
    /// Fails if the device does.
    ///
    /// # Safety
    /// `word` has been cleared, and only checks have written it since.
    unsafe fn has_fault(&self, word: *mut u8) -> Result<bool>;

    /// Keeps the work that `calls` gives the device from this thread, and does not run it. The work
    /// of other threads runs as ever.
    ///
    /// # Errors
    /// Fails if `calls` does, or if the device cannot record now. Nothing has run then either.
    ///
    /// # Safety
    /// `calls` neither allocates, frees nor waits on the device, and nothing counts on what it writes.
    unsafe fn record(&self, calls: &mut dyn FnMut() -> Result<()>) -> Result<Box<dyn Recording>>;
}

/// Work that [`CommandQueue::record`] has kept.
pub trait Recording: Send + Sync {
    /// Queues all of the work.
    ///
    /// # Errors
    /// Fails if the device does. It has then run none of the work, or can run nothing more.
    ///
    /// # Safety
    /// The recorded calls could be made again now, with the same addresses.
    unsafe fn replay(&self) -> Result<()>;
}
