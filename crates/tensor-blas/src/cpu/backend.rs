//! The CPU's implementation of [`BlasKernels`].

use tensor_core::backend::{RawView, Work};
use tensor_core::{Cpu, DType, Result, with_float};

use super::batch::Batch;
use super::bound::Bound;
use super::kernels::KernelSet;
use super::{packed, vector};
use crate::backend::{BlasKernels, PackedGather, Problem, Variation, Write};

// SAFETY: the tasks of a batch cover its destination, and each stores the first block of its sums
// before it reads any. `pack` writes each panel whole, with its padding.
unsafe impl BlasKernels for Cpu {
    fn scratch_bytes(&self, problem: &Problem<'_>) -> Result<usize> {
        Ok(Batch::new(KernelSet::of(self.isa()), self.threads(), problem).scratch_bytes())
    }

    fn scratch_bound(&self, largest: &Problem<'_>, variation: &Variation) -> Result<usize> {
        let bound = Bound::new(KernelSet::of(self.isa()), self.threads(), largest, variation);
        if bound.threads > 1 {
            self.start_threads();
        }
        Ok(bound.bytes)
    }

    unsafe fn matmul(&self, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
        let batch = Batch::new(KernelSet::of(self.isa()), self.threads(), problem);
        // SAFETY: the batch is made from the problem, whose operands are written and whose `c` is
        // exclusive. `scratch_bytes` measured this same batch, so the lent bytes exist.
        unsafe {
            let work = Work::lent(problem.device, scratch, batch.scratch_bytes());
            batch.run(&batch.team(self, work)?);
        }
        Ok(())
    }

    unsafe fn matmul_in(
        &self,
        problem: &Problem<'_>,
        work: Work<'_>,
        write: &mut Write<'_>,
    ) -> Result<()> {
        let batch = Batch::new(KernelSet::of(self.isa()), self.threads(), problem);
        let team = batch.team(self, work)?;
        write(&|| {
            // SAFETY: the batch is made from the problem, whose operands are written and whose `c` is
            // exclusive, and the team is this batch's.
            unsafe { batch.run(&team) };
            Ok(())
        })
    }

    fn packed_bytes(&self, dtype: DType, [k, n]: [usize; 2]) -> Option<usize> {
        packed::bytes(dtype, [k, n], KernelSet::of(self.isa()).reading(dtype).packed_width(n))
    }

    unsafe fn pack(&self, from: RawView<'_>, to: *mut u8) -> Result<usize> {
        let width = KernelSet::of(self.isa()).reading(from.dtype()).packed_width(from.shape()[1]);
        // SAFETY: `packed_bytes` sized `to` for this same width, which is whole vectors.
        unsafe { packed::pack(self, from, width, to) };
        Ok(width)
    }

    unsafe fn unpack(&self, from: *const u8, packing: usize, to: RawView<'_>) -> Result<()> {
        // SAFETY: `packing` is the width that `pack` returned for a matrix of this shape.
        unsafe { packed::unpack(self, from, packing, to) }
    }

    unsafe fn gather(&self, args: &PackedGather<'_>, packing: usize) -> Result<()> {
        // SAFETY: `packing` is the width that `pack` returned for these weights.
        unsafe { packed::gather(self, args, packing) }
    }

    unsafe fn dot(&self, a: RawView<'_>, b: RawView<'_>, out: RawView<'_>) -> Result<()> {
        // SAFETY: the three views have one float type, which is `T`.
        with_float!(out.dtype(), T => unsafe { vector::dot::<T>(self, a, b, out) });
        Ok(())
    }

    unsafe fn axpy(&self, scale: f64, x: RawView<'_>, y: RawView<'_>) -> Result<()> {
        // SAFETY: both views have one float type, which is `T`.
        with_float!(y.dtype(), T => unsafe { vector::axpy::<T>(self, scale, x, y) });
        Ok(())
    }
}
