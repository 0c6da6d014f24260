//! Copying the elements that indices name.

use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Result};

use super::line::Line;
use crate::backend::{CpuKernel, GatherArgs};

/// The elements that are worth a thread.
pub(super) const GRAIN: usize = 1 << 16;

/// The place along the axis that an index names.
///
/// # Safety
/// The indices have a written element at `offset`.
#[inline(always)]
pub(super) unsafe fn index_at(
    &GatherArgs { x, axis, indices, .. }: &GatherArgs<'_>,
    offset: isize,
) -> isize {
    // SAFETY: `offset` is that of a written index, and each arm reads the type that the indices have.
    let index = unsafe {
        match indices.dtype() {
            DType::U32 => indices.ptr().cast::<u32>().offset(offset).read() as isize,
            DType::I32 => indices.ptr().cast::<i32>().offset(offset).read() as isize,
            _ => indices.ptr().cast::<i64>().offset(offset).read() as isize,
        }
    };
    if index < 0 { index + x.shape()[axis] as isize } else { index }
}

impl CpuKernel for GatherArgs<'_> {
    unsafe fn run(&self, cpu: &Cpu, _: Work<'_>) -> Result<()> {
        // SAFETY: each integer has the size and the alignment of the elements, and takes any bits.
        unsafe {
            match self.out.dtype().size() {
                1 => gather_as::<u8>(cpu, self),
                2 => gather_as::<u16>(cpu, self),
                4 => gather_as::<u32>(cpu, self),
                _ => gather_as::<u64>(cpu, self),
            }
        }
        Ok(())
    }
}

/// # Safety
/// As for [`CpuKernel::run`], and `T` has the size and the alignment of the elements.
unsafe fn gather_as<T>(cpu: &Cpu, args: &GatherArgs<'_>) {
    let walk = args.walk();
    cpu.parallel_ranges(walk.count(), GRAIN, &|range| {
        let args @ GatherArgs { x, axis, out, .. } = *args;
        let stride = x.strides()[axis];
        let [out_step, x_step, index_step] = walk.steps();
        // SAFETY: the walk stays within `out` and the indices, and within `x` along its other axes. The
        // op has checked that every index is in bounds. Each range of `out` goes to one thread.
        unsafe {
            let slice = |offset| index_at(&args, offset) * stride;
            for run in walk.runs(range) {
                let [to, from, index] = run.offsets;
                if index_step == 0 {
                    let source = Line::of(x, from + slice(index), x_step);
                    source.copy_to(Line::of(out, to, out_step), run.len);
                    continue;
                }
                for i in 0..run.len as isize {
                    let from = from + i * x_step + slice(index + i * index_step);
                    let element = x.ptr().cast::<T>().offset(from).read();
                    out.ptr().cast::<T>().offset(to + i * out_step).write(element);
                }
            }
        }
    });
}
