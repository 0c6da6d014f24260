//! Copying the elements that indices name.

use tensor_core::__private::copy_row;
use tensor_core::backend::{RawView, Work};
use tensor_core::{Cpu, DType, Result, match_dtype};

use super::line::Line;
use crate::backend::{CpuKernel, GatherArgs};

/// The elements that are worth a thread.
pub(super) const GRAIN: usize = 1 << 16;
/// Rows of fewer elements than this are taken a column at a time.
const SHORT: usize = 8;
/// The most rows that are taken together, so that such columns meet in cache.
const BLOCK_ROWS: usize = 512;

/// The place along the axis that an index names.
///
/// # Safety
/// The indices have a written element at `offset`.
#[inline(always)]
pub(super) unsafe fn index_at(
    &GatherArgs { x, axis, indices, .. }: &GatherArgs<'_>,
    offset: isize,
) -> isize {
    // SAFETY: `offset` is that of a written index.
    let index = unsafe { integer_at(indices, offset) };
    if index < 0 { index + x.shape()[axis] as isize } else { index }
}

/// # Safety
/// `indices` holds u32, i32 or i64 on the host, and `offset` is that of a written one.
#[inline(always)]
pub(super) unsafe fn integer_at(indices: RawView<'_>, offset: isize) -> isize {
    // SAFETY: each arm reads the type that the indices have.
    unsafe {
        match indices.dtype() {
            DType::U32 => indices.ptr().cast::<u32>().offset(offset).read() as isize,
            DType::I32 => indices.ptr().cast::<i32>().offset(offset).read() as isize,
            _ => indices.ptr().cast::<i64>().offset(offset).read() as isize,
        }
    }
}

impl CpuKernel for GatherArgs<'_> {
    unsafe fn run(&self, cpu: &Cpu, _: Work<'_>) -> Result<()> {
        let gather: unsafe fn(&GatherArgs<'_>, &Block) = match_dtype!(self.indices.dtype(), I => match self.out.dtype().size() {
            1 => gather::<u8, I>,
            2 => gather::<u16, I>,
            4 => gather::<u32, I>,
            _ => gather::<u64, I>,
        }; U32 u32, I32 i32, I64 i64);
        let walk = self.walk();
        let ((width, along), (height, down)) =
            (walk.axes()[0], walk.axes().get(1).copied().unwrap_or((1, [0; 3])));
        cpu.parallel_ranges(walk.count(), GRAIN, &|mut range| {
            while !range.is_empty() {
                let (column, row) = (range.start % width, range.start / width % height);
                let shape = match column == 0 && range.len() >= width {
                    true => [width, (range.len() / width).min(height - row).min(BLOCK_ROWS)],
                    false => [range.len().min(width - column), 1],
                };
                // SAFETY: each integer has the size and the alignment of its elements. The block is a part of the
                // walk that goes to one thread, and the op has checked that every index is in bounds.
                unsafe {
                    gather(
                        self,
                        &Block { offsets: walk.offsets(range.start), steps: [along, down], shape },
                    )
                };
                range.start += shape[0] * shape[1];
            }
        });
        Ok(())
    }
}

/// Rows of the walk, with offsets and steps in the result, in `x` and in the indices.
struct Block {
    offsets: [isize; 3],
    /// Along a row and to the next.
    steps: [[isize; 3]; 2],
    /// The width and the height.
    shape: [usize; 2],
}

/// # Safety
/// As for [`CpuKernel::run`], for a block of [`GatherArgs::walk`]. `T` has the size and the alignment of the elements,
/// and `I` is the type of the indices.
unsafe fn gather<T, I: Into<i64>>(
    &GatherArgs { x, axis, indices, out, .. }: &GatherArgs<'_>,
    block: &Block,
) {
    let Block { offsets, steps: [mut along, mut down], shape: [mut width, mut height] } = *block;
    let (size, stride) = (x.shape()[axis] as isize, x.strides()[axis]);
    let is_packed = along == [1, 1, 0];
    if width < SHORT && height > width && !is_packed {
        (along, down, width, height) = (down, along, height, width);
    }
    // SAFETY: the block stays within `out` and the indices, and within `x` along its other axes. Every index is in bounds.
    unsafe {
        let (to, from) =
            (out.ptr().cast::<T>().offset(offsets[0]), x.ptr().cast::<T>().offset(offsets[1]));
        let first_index = indices.ptr().cast::<I>().offset(offsets[2]);
        let slice = |offset: isize| {
            let index = first_index.offset(offset).read().into() as isize;
            if index < 0 { index + size } else { index }
        };
        if is_packed {
            return (0..height as isize).for_each(|row| {
                let from = from.offset(row * down[1] + slice(row * down[2]) * stride);
                copy_row(from.cast(), to.offset(row * down[0]).cast(), width * size_of::<T>())
            });
        }
        for row in 0..height as isize {
            let (to, from, at) =
                (to.offset(row * down[0]), from.offset(row * down[1]), row * down[2]);
            match along {
                [to_step, from_step, 0] => {
                    let line = |first: *mut T, step| Line::new(first.cast(), step, size_of::<T>());
                    line(from.offset(slice(at) * stride), from_step)
                        .copy_to(line(to, to_step), width)
                }
                [1, 0, 1] if stride == 1 => (0..width as isize)
                    .for_each(|i| to.offset(i).write(from.offset(slice(at + i)).read())),
                _ => (0..width as isize).for_each(|i| {
                    let element =
                        from.offset(i * along[1] + slice(at + i * along[2]) * stride).read();
                    to.offset(i * along[0]).write(element)
                }),
            }
        }
    }
}
