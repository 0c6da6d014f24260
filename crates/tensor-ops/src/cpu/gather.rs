//! Checking indices, and copying the elements that they name.

use tensor_core::__private::Walk;
use tensor_core::backend::RawView;
use tensor_core::{Cpu, DType, MAX_RANK};

use super::line::Line;
use crate::backend::{GatherArgs, IndexArgs};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 16;

/// # Safety
/// `indices` is u32, i32 or i64, and has a written element at `offset`.
#[inline(always)]
unsafe fn index_at(indices: RawView<'_>, offset: isize) -> i64 {
    // SAFETY: the caller's promise.
    unsafe {
        match indices.dtype() {
            DType::U32 => indices.ptr().cast::<u32>().offset(offset).read().into(),
            DType::I32 => indices.ptr().cast::<i32>().offset(offset).read().into(),
            _ => indices.ptr().cast::<i64>().offset(offset).read(),
        }
    }
}

/// # Safety
/// As for [`OpKernels::find_bad_index`](crate::backend::OpKernels::find_bad_index).
pub(super) unsafe fn find_bad_index(&IndexArgs { indices, size }: &IndexArgs<'_>) -> Option<i64> {
    // One look along a broadcast axis is enough, however long it is.
    let mut shape = [1; MAX_RANK];
    for (axis, (&size, &stride)) in indices.shape().iter().zip(indices.strides()).enumerate() {
        shape[axis] = if stride == 0 { 1 } else { size };
    }
    let walk = Walk::new(&shape[..indices.shape().len()], [indices.strides()]);
    let ([step], bounds) = (walk.steps(), -(size as i64)..size as i64);
    walk.runs(0..walk.count()).find_map(|run| {
        // SAFETY: the caller's promise; the run is inside the indices.
        let index = |i: isize| unsafe { index_at(indices, run.offsets[0] + i * step) };
        (0..run.len as isize).map(index).find(|index| !bounds.contains(index))
    })
}

/// # Safety
/// As for [`OpKernels::gather`](crate::backend::OpKernels::gather).
pub(super) unsafe fn gather(cpu: &Cpu, args: &GatherArgs<'_>) {
    // SAFETY: the caller's promise; each integer has the size and alignment of the elements.
    unsafe {
        match args.out.dtype().size() {
            1 => gather_as::<u8>(cpu, args),
            2 => gather_as::<u16>(cpu, args),
            4 => gather_as::<u32>(cpu, args),
            _ => gather_as::<u64>(cpu, args),
        }
    }
}

unsafe fn gather_as<T>(cpu: &Cpu, args: &GatherArgs<'_>) {
    // Along the result's axes, either the position in `x` moves or the one in `indices` does.
    let (axis, rank) = (args.axis, args.out.shape().len());
    let after = axis + args.indices.shape().len();
    let (mut in_x, mut in_indices) = ([0; MAX_RANK], [0; MAX_RANK]);
    in_x[..axis].copy_from_slice(&args.x.strides()[..axis]);
    in_indices[axis..after].copy_from_slice(args.indices.strides());
    in_x[after..rank].copy_from_slice(&args.x.strides()[axis + 1..]);
    let walk = Walk::unordered(args.out.shape(), [args.out.strides(), &in_x, &in_indices]);

    cpu.parallel_ranges(walk.count(), GRAIN, &|range| {
        let GatherArgs { x, indices, out, .. } = *args;
        let (size, stride) = (x.shape()[axis] as isize, x.strides()[axis]);
        let [out_step, x_step, index_step] = walk.steps();
        // SAFETY: the caller's promise: every index is in bounds. No other thread has these runs.
        unsafe {
            let slice = |offset| match index_at(indices, offset) as isize {
                index @ ..0 => (index + size) * stride,
                index => index * stride,
            };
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
