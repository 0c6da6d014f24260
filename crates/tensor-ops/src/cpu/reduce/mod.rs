//! Reductions over any axes, with vectors along the elements of one result or across neighbouring results.

mod computed;
mod folder;
mod folds;
mod integers;
mod loops;
mod reducer;
mod slab;

use tensor_core::__private::{SendPtr, Walk};
use tensor_core::backend::Work;
use tensor_core::{Cpu, Result};

use super::rows::{Group, Rows};
use crate::backend::{CpuKernel, MapReduceArgs, Numbering, ReduceArgs, Reduction};
use computed::Computed;
use folder::finds_position;
pub(super) use folds::{FloatProduct, Fold};
use folds::{GROUP, Room};
use reducer::Reducer;

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 16;
/// With fewer groups than this, long rows are cut into parts so that there are about this many
/// tasks. The cuts depend on the shape and strides alone.
const TASKS: usize = 32;
/// Vectors are of little use along fewer elements than this.
const SHORT: usize = 8;

/// The words that one part of one result leaves in work memory.
fn words(reduction: Reduction) -> usize {
    1 + usize::from(finds_position(reduction) || reduction == Reduction::Product)
}

impl CpuKernel for ReduceArgs<'_> {
    fn work_bytes(&self, _: &Cpu) -> Result<usize> {
        let parts = (self.x.layout().len() / GRAIN).min(TASKS);
        let partial = parts.saturating_mul(self.out.layout().len()).min(TASKS * GROUP);
        if parts < 2 {
            Ok(0)
        } else {
            Ok((partial * words(self.reduction) * size_of::<u64>()).next_multiple_of(64))
        }
    }

    unsafe fn run(&self, cpu: &Cpu, work: Work<'_>) -> Result<()> {
        // SAFETY: the views are as the arguments say, and `x` holds the elements.
        unsafe { self.reduce(cpu, None, work) }
    }
}

impl CpuKernel for MapReduceArgs<'_> {
    fn work_bytes(&self, cpu: &Cpu) -> Result<usize> {
        Numbering::new(self.inputs)?.reduction(self).work_bytes(cpu)
    }

    unsafe fn run(&self, cpu: &Cpu, work: Work<'_>) -> Result<()> {
        let numbering = &Numbering::new(self.inputs)?;
        // SAFETY: the views are as the arguments say, and the numbering is that of the inputs.
        unsafe {
            numbering.reduction(self).reduce(
                cpu,
                Some(&Computed { isa: cpu.isa(), args: self, numbering }),
                work,
            )
        }
    }
}

impl ReduceArgs<'_> {
    /// # Safety
    /// As for [`CpuKernel::run`], but that with `computed`, `x` only numbers the elements that it gives.
    unsafe fn reduce(
        &self,
        cpu: &Cpu,
        computed: Option<&Computed<'_>>,
        mut work: Work<'_>,
    ) -> Result<()> {
        let ReduceArgs { x, reduction, out, .. } = *self;
        let (isa, shape) = (cpu.isa(), &self.reduced_shape()[..x.shape().len()]);
        let row = match finds_position(reduction) {
            true => Walk::new(shape, [x.strides()]),
            false => Walk::unordered(shape, [x.strides()]),
        };
        let ((run, [step]), len) = (row.axes()[0], row.count());
        let rows = Rows::over(out.shape(), [x, out], len, [step, 0]);
        let denser = (1..step.unsigned_abs()).contains(&rows.across[0].unsigned_abs());
        // Only floats have loops that gain from a vector which is mostly empty.
        let few_floats =
            rows.lie_side_by_side() && x.dtype().is_float() && reduction != Reduction::Product;
        let across = few_floats
            || rows.neighbours() >= SHORT && (denser || rows.lie_side_by_side() || run < SHORT);
        let reducer = Reducer::new(self, computed, isa, &rows, &row, across);

        let most = if across { GROUP } else { (GRAIN / len.max(1)).clamp(1, GROUP) };
        let (groups, per_group) = (rows.groups(most), len.max(1) * most.min(rows.neighbours()));
        let parts = (TASKS / groups).min(per_group / GRAIN);
        if parts < 2 {
            cpu.parallel_ranges(groups, GRAIN / per_group, &|numbers| {
                let mut room = [Room::new(), Room::new()];
                for group in numbers.map(|number| rows.group(most, number)) {
                    // SAFETY: the group is one of the rows', which walk this call's views, and its number
                    // goes to one thread.
                    unsafe { reducer.write(reducer.fold(&mut room, group, 0..len), group) }
                }
            });
            return Ok(());
        }

        let (words, part_len) = (words(reduction), len.div_ceil(parts));
        let lease = work.take(parts * rows.count() * words * size_of::<u64>())?;
        let partial = SendPtr::new(lease.ptr().cast::<u64>());
        let place = |part: usize, word: usize, group: Group| {
            partial.get().wrapping_add((part * words + word) * rows.count() + group.index)
        };
        cpu.parallel(cpu.threads(), groups * parts, &|task, _| {
            let (group, part) = (rows.group(most, task % groups), task / groups);
            let mut room = [Room::new(), Room::new()];
            let range = len.min(part * part_len)..len.min((part + 1) * part_len);
            // SAFETY: the group is one of the rows', and the range is within a row. The lease has a word
            // for every part and result, and each pair of a group and a part goes to one task.
            unsafe {
                let folds = reducer.fold(&mut room, group, range);
                for (word, from) in [&folds.values, &folds.notes][..words].iter().enumerate() {
                    place(part, word, group).copy_from(from.as_ptr(), group.count);
                }
            }
        });
        let mut room = [Room::new(), Room::new()];
        for group in (0..groups).map(|number| rows.group(most, number)) {
            let mut folds = reducer.folder.start(&mut room, group.count, 0);
            // SAFETY: the tasks have written all of the lease, and have ended.
            unsafe {
                let read =
                    |part, word| std::slice::from_raw_parts(place(part, word, group), group.count);
                (0..parts).for_each(|part| {
                    (reducer.folder.join)(&mut folds, read(part, 0), read(part, words - 1))
                });
                reducer.write(folds, group);
            }
        }
        Ok(())
    }
}
