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
}
