//! CUDA as a backend: it hands each call to the kernel's own file.

use tensor_core::Result;
use tensor_core::backend::{RawView, Work};
use tensor_cuda::Cuda;

use super::find;
use crate::backend::{Fault, Kernel, OpKernels};

// SAFETY: a scatter-add changes valid elements to valid ones. The last launch of any other op writes
// the whole of each output, and any before it only work memory.
unsafe impl OpKernels for Cuda {
    fn work_bytes(&self, kernel: &Kernel<'_>) -> Result<usize> {
        kernel.on_cuda().prepare(self)
    }

    unsafe fn run(&self, kernel: &Kernel<'_>, work: Work<'_>) -> Result<()> {
        // SAFETY: the views are as the arguments say, and the memory that a card can reach is its own.
        unsafe { kernel.on_cuda().run(self, work) }
    }

    unsafe fn find(&self, x: RawView<'_>, fault: Fault, work: Work<'_>) -> Result<Option<i64>> {
        // SAFETY: `x` holds written integers, and the memory that a card can reach is its own.
        unsafe { find::find(self, x, fault, work) }
    }

    unsafe fn queue_find(&self, x: RawView<'_>, fault: Fault, word: *mut u8) -> Result<()> {
        // SAFETY: `x` holds written integers on this card, which has cleared the word.
        unsafe { find::search(self, x, fault, word) }
    }

    fn prepare_find(&self) -> Result<()> {
        find::prepare(self, "gather")
    }
}
