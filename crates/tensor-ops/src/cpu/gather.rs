//! Checking integers, and copying the elements that indices name.

use tensor_core::backend::RawView;
use tensor_core::{Cpu, DType, match_dtype};

use super::line::Line;
use crate::backend::CpuKernel;
use crate::backend::Fault;
use crate::backend::{GatherArgs, distinct};
use tensor_core::{Result, backend::Work};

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
    // SAFETY: the caller's promise.
    let index = unsafe {
        match indices.dtype() {
            DType::U32 => indices.ptr().cast::<u32>().offset(offset).read() as isize,
            DType::I32 => indices.ptr().cast::<i32>().offset(offset).read() as isize,
            _ => indices.ptr().cast::<i64>().offset(offset).read() as isize,
        }
    };
    if index < 0 { index + x.shape()[axis] as isize } else { index }
}

/// # Safety
/// As for [`OpKernels::find`](crate::backend::OpKernels::find).
pub(super) unsafe fn find(x: RawView<'_>, fault: Fault) -> Option<i64> {
    unsafe fn find_as<T: Into<i64>>(x: RawView<'_>, fault: Fault) -> Option<i64> {
        let walk = distinct(x);
        let ([step], first) = (walk.steps(), x.ptr().cast::<T>());
        walk.runs(0..walk.count()).find_map(|run| {
            // SAFETY: the promise of the caller of `find`; the run is inside `x`.
            let read = |i: isize| unsafe { first.offset(run.offsets[0] + i * step).read() }.into();
            let mut elements = (0..run.len as isize).map(read);
            match fault {
                Fault::Outside { least, end } => elements.find(|x| !(least..end).contains(x)),
                Fault::Zero => elements.find(|&x| x == 0),
            }
        })
    }
    // SAFETY: the caller's promise.
    unsafe {
        match_dtype!(x.dtype(), T => find_as::<T>(x, fault); I32 i32, I64 i64, U8 u8, U32 u32)
    }
}

impl CpuKernel for GatherArgs<'_> {
    unsafe fn run(&self, cpu: &Cpu, _: Work<'_>) -> Result<()> {
        // SAFETY: the caller's promise; each integer has the size and alignment of the elements.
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

unsafe fn gather_as<T>(cpu: &Cpu, args: &GatherArgs<'_>) {
    let walk = args.walk();
    cpu.parallel_ranges(walk.count(), GRAIN, &|range| {
        let args @ GatherArgs { x, axis, out, .. } = *args;
        let stride = x.strides()[axis];
        let [out_step, x_step, index_step] = walk.steps();
        // SAFETY: the caller's promise: every index is in bounds. No other thread has these runs.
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
