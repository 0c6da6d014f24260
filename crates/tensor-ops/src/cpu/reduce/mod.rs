//! Reductions over any axes, with vectors along the elements of one result or across neighbouring results.

mod folds;

use std::mem::MaybeUninit;
use std::ops::Range;

use tensor_core::__private::{SendPtr, Walk};
use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Isa, Result};

use super::function::Function;
use super::line::{Line, Stage, Tile, address};
use super::loops::Io;
use super::rows::{Group, Rows};
use crate::backend::CpuKernel;
use crate::backend::ReduceArgs;
use crate::backend::Reduction;
use folds::{Folder, Folds, SHRINK, Slab};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 16;
/// The most results in a group.
const GROUP: usize = 256;
/// With fewer groups than this, long rows are cut into parts so that there are about this many
/// tasks. The cuts depend on the shape and strides alone.
const TASKS: usize = 32;
/// Vectors are of little use along fewer elements than this.
const SHORT: usize = 8;
/// The elements that are packed or converted at a time.
const PIECE: usize = 1024;

fn finds_position(reduction: Reduction) -> bool {
    matches!(reduction, Reduction::Argmax | Reduction::Argmin)
}

/// The words that one part of one result leaves in work memory.
fn words(reduction: Reduction) -> usize {
    1 + usize::from(finds_position(reduction) || reduction == Reduction::Product)
}

/// A row is all the elements of one result.
struct Plan<'a> {
    args: &'a ReduceArgs<'a>,
    isa: Isa,
    rows: &'a Rows,
    /// Over one row.
    row: &'a Walk<1>,
    across: bool,
    folder: Folder,
    /// To the type that the folder reads, if `x` has another.
    convert: Option<Function>,
    /// From the folds to the output's type.
    finish: Function,
}

fn conversion(isa: Isa, from: DType, folder: &Folder) -> Option<Function> {
    (folder.reads != from).then(|| Function::cast(isa, from, folder.reads))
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

    unsafe fn run(&self, cpu: &Cpu, mut work: Work<'_>) -> Result<()> {
        let ReduceArgs { x, reduction, out, .. } = *self;
        let (isa, shape) = (cpu.isa(), &self.reduced_shape()[..x.shape().len()]);
        let row = match finds_position(reduction) {
            true => Walk::new(shape, [x.strides()]),
            false => Walk::unordered(shape, [x.strides()]),
        };
        let ((run, [step]), len) = (row.axes()[0], row.count());
        let rows = Rows::over(out.shape(), [x, out], len, [step, 0]);
        let denser = (1..step.unsigned_abs()).contains(&rows.across[0].unsigned_abs());
        let across =
            rows.lie_side_by_side() || rows.neighbours() >= SHORT && (denser || run < SHORT);
        let folder = Folder::new(isa, reduction, x.dtype(), across);
        let convert = conversion(isa, x.dtype(), &folder);
        let floats = x.dtype().is_float() && !finds_position(reduction);
        let finish = Function::cast(isa, if floats { DType::F64 } else { DType::I64 }, out.dtype());
        let plan =
            Plan { args: self, isa, rows: &rows, row: &row, across, folder, convert, finish };

        let most = if across { GROUP } else { (GRAIN / len.max(1)).clamp(1, GROUP) };
        let (groups, per_group) = (rows.groups(most), len.max(1) * most.min(rows.neighbours()));
        let parts = (TASKS / groups).min(per_group / GRAIN);
        if parts < 2 {
            cpu.parallel_ranges(groups, GRAIN / per_group, &|numbers| {
                let mut folds = Folds::new();
                for group in numbers.map(|number| rows.group(most, number)) {
                    // SAFETY: the caller's promise; no other thread has this group.
                    unsafe {
                        plan.fold(&mut folds, group, 0..len);
                        plan.write(&mut folds, group);
                    }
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
            let (group, part, mut folds) =
                (rows.group(most, task % groups), task / groups, Folds::new());
            let range = len.min(part * part_len)..len.min((part + 1) * part_len);
            // SAFETY: the caller's promise; no other task has these rows of this part of the lease.
            unsafe {
                plan.fold(&mut folds, group, range);
                for (word, from) in [&folds.values, &folds.notes][..words].iter().enumerate() {
                    place(part, word, group).copy_from(from.as_ptr(), group.count);
                }
            }
        });
        let mut folds = Folds::new();
        for group in (0..groups).map(|number| rows.group(most, number)) {
            plan.folder.start(&mut folds, group.count, 0);
            // SAFETY: the tasks have written all of the lease, and have ended.
            unsafe {
                let read =
                    |part, word| std::slice::from_raw_parts(place(part, word, group), group.count);
                (0..parts).for_each(|part| {
                    (plan.folder.join)(&mut folds, read(part, 0), read(part, words - 1))
                });
                plan.write(&mut folds, group);
            }
        }
        Ok(())
    }
}

impl Plan<'_> {
    /// Sets the folds to those of a range of each row in the group.
    ///
    /// # Safety
    /// As for [`reduce`], and the group is one of the rows'.
    unsafe fn fold(&self, folds: &mut Folds, group: Group, range: Range<usize>) {
        self.folder.start(folds, group.count, range.start);
        let (along, across) = (self.rows.along[0], self.rows.across[0]);
        let steps = if self.across { [across, along] } else { [along, across] };
        for run in self.row.runs(range) {
            let first = address(self.args.x, group.offsets[0] + run.offsets[0]);
            let (results, positions) = (0..group.count, run.index..run.index + run.len);
            let slab = Slab { first, pitch: steps[1], results, positions, flip: self.folder.flip };
            // SAFETY: the caller's promise; the run is inside each of these rows.
            unsafe {
                match (steps[0], &self.convert) {
                    (1, None) => (self.folder.fold)(folds, &slab),
                    _ => self.fold_staged(folds, &slab, steps[0]),
                }
            }
        }
    }

    /// # Safety
    /// As for [`Folder::fold`], but the slab has the type of `x`, and its lines have this step.
    #[inline(never)]
    unsafe fn fold_staged(&self, folds: &mut Folds, slab: &Slab, step: isize) {
        let mut stages = [const { MaybeUninit::<[u64; PIECE]>::uninit() }; 2];
        let [packed, converted] = stages.each_mut().map(|stage| stage.as_mut_ptr().cast::<u8>());
        let (results, positions) = (&slab.results, &slab.positions);
        let [inner, outer] = if self.across { [results, positions] } else { [positions, results] };
        let most = inner.len().min(if self.across { 64 } else { PIECE });
        let size = self.args.x.dtype().size();
        for row in (0..outer.len()).step_by(PIECE / most) {
            for column in (0..inner.len()).step_by(most) {
                let shape = [most.min(inner.len() - column), (PIECE / most).min(outer.len() - row)];
                let offset = (column as isize * step + row as isize * slab.pitch) * size as isize;
                let inner = inner.start + column..inner.start + column + shape[0];
                let outer = outer.start + row..outer.start + row + shape[1];
                let [results, positions] =
                    if self.across { [inner, outer] } else { [outer, inner] };
                // SAFETY: the caller's promise; the piece is inside the slab, and fits a stage.
                unsafe {
                    let mut first = slab.first.offset(offset);
                    if step != 1 || shape[1] > 1 {
                        let tile = Tile { first, steps: [step, slab.pitch] };
                        tile.copy_to(Tile::packed(packed, shape[0]), shape, size);
                        first = packed;
                    }
                    if let Some(convert) = &self.convert {
                        convert.call(&Io::new(converted, [first; 3], shape[0] * shape[1]));
                        first = converted;
                    }
                    let pitch = shape[0] as isize;
                    (self.folder.fold)(folds, &Slab { first, pitch, results, positions, ..*slab });
                }
            }
        }
    }

    /// Replaces each of the group's sums or means that is not finite, in case it overflowed on the way.
    ///
    /// # Safety
    /// As for [`Plan::fold`].
    #[cold]
    unsafe fn sum_again(&self, results: &mut [u64], group: Group) {
        let (folder, mut shrunken) = (Folder::shrunken_sum(self.across), Folds::new());
        let convert = conversion(self.isa, self.args.x.dtype(), &folder);
        // SAFETY: the caller's promise.
        unsafe { Plan { folder, convert, ..*self }.fold(&mut shrunken, group, 0..self.rows.len) };
        let divisor = if self.args.reduction == Reduction::Mean { self.rows.len } else { 1 };
        for (result, sum) in results.iter_mut().zip(shrunken.values.map(f64::from_bits)) {
            if !f64::from_bits(*result).is_finite() {
                let again = sum / divisor as f64 / SHRINK;
                // Rounding must not carry a mean of finite terms past the largest float.
                let bounded = divisor > 1 && sum.is_finite();
                *result = if bounded { again.clamp(f64::MIN, f64::MAX) } else { again }.to_bits();
            }
        }
    }

    /// # Safety
    /// As for [`Plan::fold`], and nothing else uses the group's results.
    unsafe fn write(&self, folds: &mut Folds, group: Group) {
        let values = &mut folds.values[..group.count];
        match self.args.reduction {
            Reduction::Argmax | Reduction::Argmin => {
                values.copy_from_slice(&folds.notes[..group.count])
            }
            Reduction::Min => values.iter_mut().for_each(|value| *value ^= self.folder.flip),
            Reduction::Sum | Reduction::Mean if self.args.x.dtype().is_float() => {
                let is_finite = |sum: &u64| f64::from_bits(*sum).abs() < f64::INFINITY;
                let all_finite = values.iter().fold(true, |all, sum| all & is_finite(sum));
                if self.args.reduction == Reduction::Mean {
                    let len = self.rows.len as f64;
                    values.iter_mut().for_each(|sum| *sum = (f64::from_bits(*sum) / len).to_bits());
                }
                if !all_finite {
                    // SAFETY: the caller's promise.
                    unsafe { self.sum_again(values, group) };
                }
            }
            Reduction::Product if self.args.x.dtype().is_float() => {
                for (value, &power) in values.iter_mut().zip(&folds.notes).filter(|x| *x.1 != 0) {
                    let power = (power as i64).clamp(i32::MIN.into(), i32::MAX.into());
                    *value = libm::scalbn(f64::from_bits(*value), power as i32).to_bits();
                }
            }
            Reduction::Sum | Reduction::Product | Reduction::Mean | Reduction::Max => {}
        }
        let (to, mut stage) =
            (Line::of(self.args.out, group.offsets[1], self.rows.across[1]), Stage::new());
        let from = [values.as_ptr().cast(); 3];
        // SAFETY: the caller's promise; a group fits a stage.
        unsafe {
            to.write(group.count, stage.ptr(), |to| {
                self.finish.call(&Io::new(to, from, group.count))
            })
        }
    }
}
