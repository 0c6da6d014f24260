//! The CPU as a backend: it hands each call to the kernel's own file.

use tensor_core::backend::{RawView, Work};
use tensor_core::{Cpu, Result};

use super::find::find;
use super::rows::SERIAL;
use crate::backend::{Fault, Kernel, OpKernels};

// SAFETY: each kernel walks the whole of its outputs, and fails only before it has written anything.
unsafe impl OpKernels for Cpu {
    fn work_bytes(&self, kernel: &Kernel<'_>) -> Result<usize> {
        let mut largest = 0;
        let measure = |view| {
            largest = largest.max(RawView::layout(view).len());
            view
        };
        kernel.with_views(measure, |_| ());
        if largest >= SERIAL {
            self.start_threads();
        }
        kernel.on_cpu().work_bytes(self)
    }

    unsafe fn run(&self, kernel: &Kernel<'_>, work: Work<'_>) -> Result<()> {
        // SAFETY: the views are as the arguments say, and the memory that a CPU can reach is the host's.
        unsafe { kernel.on_cpu().run(self, work) }
    }

    unsafe fn find(&self, x: RawView<'_>, fault: Fault, _: Work<'_>) -> Result<Option<i64>> {
        // SAFETY: `x` holds written integers, and the memory that a CPU can reach is the host's.
        Ok(unsafe { find(x, fault) })
    }
}
