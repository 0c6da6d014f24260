//! Fault words, with which a program's run waits once.

use cudarc::driver::sys;
use tensor_core::__private::{CommandQueue, FAULT_WORD_BYTES};
use tensor_core::Result;

use crate::Cuda;

/// Every byte of a clear fault word. A check lowers the word to the position of an element.
const CLEAR: u8 = u8::MAX;

impl CommandQueue for Cuda {
    unsafe fn clear_fault_word(&self, word: *mut u8) -> Result<()> {
        // SAFETY: the trait gives a word of this size on the card, which holds nothing else.
        self.queue.call("checking", |stream| unsafe {
            sys::cuMemsetD8Async(word as u64, CLEAR, FAULT_WORD_BYTES, stream).result()
        })
    }

    unsafe fn has_fault(&self, word: *mut u8) -> Result<bool> {
        let mut bytes = [0; FAULT_WORD_BYTES];
        // SAFETY: the word on the card is as large as the array, and clearing it wrote all of it.
        unsafe {
            self.staging.download(&self.queue, word as u64, bytes.as_mut_ptr(), bytes.len())
        }?;
        Ok(bytes != [CLEAR; FAULT_WORD_BYTES])
    }
}
