//! The CPU's matmul.
//!
//! `batch` shares a problem out among threads, `strategy` chooses a path and block sizes, `blocks`
//! holds the loops, and `kernels` everything that depends on the instruction set. `small` is a short
//! cut to the same kernels. Only the kernels are generic; the rest handles bytes.

mod batch;
mod blocks;
mod kernels;
mod product;
pub mod serial;
mod small;
mod strategy;

use tensor_core::backend::RawView;
use tensor_core::{Cpu, DType, Result};

use crate::backend::{BlasKernels, Problem};
use batch::Batch;
use kernels::KernelSet;
use product::Matrix;
pub(crate) use small::Small;

// SAFETY: the tasks of a batch cover its destination, and each stores the first block of its sums
// before it reads any. `pack` writes each panel whole, with its padding.
unsafe impl BlasKernels for Cpu {
    fn scratch_bytes(&self, problem: &Problem) -> Result<usize> {
        Ok(Batch::new(KernelSet::of(self.isa()), self.threads(), problem).scratch_bytes())
    }

    fn plan(&self, problem: &Problem) -> Result<usize> {
        let (mut bytes, mut threads) = (0, 1);
        for batch in Batch::variants(KernelSet::of(self.isa()), self.threads(), problem) {
            (bytes, threads) = (bytes.max(batch.scratch_bytes()), threads.max(batch.threads()));
        }
        if threads > 1 {
            self.start_threads();
        }
        Ok(bytes)
    }

    unsafe fn matmul(&self, problem: &Problem, scratch: *mut u8) -> Result<()> {
        // SAFETY: the same contract, and `scratch_bytes` measured this same batch.
        unsafe {
            Batch::new(KernelSet::of(self.isa()), self.threads(), problem).run(self, scratch)
        };
        Ok(())
    }

    fn packed_bytes(&self, dtype: DType, [k, n]: [usize; 2]) -> Option<usize> {
        let width = KernelSet::of(self.isa()).reading(dtype).packed_width(n);
        n.checked_next_multiple_of(width)?.checked_mul(k)?.checked_mul(dtype.size())
    }

    unsafe fn pack(&self, from: RawView<'_>, to: *mut u8) -> Result<usize> {
        let (shape, strides) = ([0, 1].map(|i| from.shape()[i]), [0, 1].map(|i| from.strides()[i]));
        let from = Matrix { ptr: from.ptr(), dtype: from.dtype(), strides };
        // SAFETY: the same contract.
        Ok(unsafe { pack_weights(KernelSet::of(self.isa()), self, from, shape, to) })
    }
}

/// Packed weights are panels of equal width, one after another, each a row-major matrix of `k` rows.
/// The last is padded with zeros. Returns the width.
///
/// # Safety
/// As for [`BlasKernels::pack`].
unsafe fn pack_weights(
    set: &KernelSet,
    cpu: &Cpu,
    from: Matrix,
    [k, n]: [usize; 2],
    to: *mut u8,
) -> usize {
    let kernels = set.reading(from.dtype);
    let width = kernels.packed_width(n);
    let to = Matrix { ptr: to, dtype: from.dtype, strides: [width as isize, 1] };
    let panels = if k == 0 { 0 } else { n.div_ceil(width) };
    cpu.parallel_ranges(panels, (1 << 16) / k.saturating_mul(width).max(1), &|panels| {
        for index in panels {
            let (panel, columns) = (to.at(index * k, 0), width.min(n - index * width));
            // SAFETY: the panel is inside `to`, and no other task has it.
            unsafe {
                if columns < width {
                    panel.ptr.write_bytes(0, k * width * from.dtype.size());
                }
                (kernels.copy)(from.at(0, index * width), [k, columns], panel);
            }
        }
    });
    width
}
