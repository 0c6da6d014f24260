//! The mean, with vectors along the rows or across them.

use std::ops::Range;

use tensor_core::__private::{Lease, SendPtr};
use tensor_core::{Cpu, Result, with_float};
use tensor_simd::{Lanes, Real, Simd, Vector, dispatch};

use super::Wide;
use super::line::{Line, STAGED, Stage, address};
use super::reduce::{Sum, for_vectors, sums};
use super::rows::{Group, Rows};
use crate::backend::AxisArgs;

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 16;
/// The most rows in a group.
const GROUP: usize = 256;
/// With fewer groups than this, long rows are cut into parts so that there are about this many
/// tasks. The cuts depend on the shape alone.
const TASKS: usize = 32;

/// Sets each total to the sum of a range of one row. As many rows of the type that it was chosen for
/// start at the pointer, and are neighbours.
type SumRows = unsafe fn(&Rows, *const u8, Range<usize>, &mut [f64]);

/// # Safety
/// As for [`OpKernels::mean`](crate::backend::OpKernels::mean).
pub(super) unsafe fn mean(cpu: &Cpu, args: &AxisArgs<'_>) -> Result<()> {
    let (rows, x, out) = (Rows::new(args), args.x, args.out);
    let (len, count, side_by_side) = (rows.len, rows.count(), rows.lie_side_by_side());
    let sum: SumRows = dispatch!(cpu.isa(), S => with_float!(x.dtype(), T =>
        if side_by_side { across::<S, T> } else { along::<S, T> }));
    let divide: unsafe fn(&Rows, &[f64], *mut u8) = with_float!(x.dtype(), T => divide::<T>);
    let most = if side_by_side { GROUP } else { (GRAIN / len.max(1)).clamp(1, GROUP) };
    let (groups, per_group) = (rows.groups(most), len.max(1) * most.min(rows.neighbours()));
    let parts = (TASKS / groups).min(per_group / GRAIN);

    if parts < 2 {
        cpu.parallel_ranges(groups, GRAIN / per_group, &|numbers| {
            let mut totals = [0.0; GROUP];
            for Group { offsets, count, .. } in numbers.map(|number| rows.group(most, number)) {
                // SAFETY: the caller's promise; no other thread has this group.
                unsafe {
                    sum(&rows, address(x, offsets[0]), 0..len, &mut totals[..count]);
                    divide(&rows, &totals[..count], address(out, offsets[1]));
                }
            }
        });
        return Ok(());
    }

    let lease = Lease::new(out.device(), parts * count * size_of::<f64>())?;
    let (partial, part_len) = (SendPtr::new(lease.ptr().cast::<f64>()), len.div_ceil(parts));
    cpu.parallel(cpu.threads(), groups * parts, &|task, _| {
        let (group, part) = (rows.group(most, task % groups), task / groups);
        let range = len.min(part * part_len)..len.min((part + 1) * part_len);
        let totals = &mut [0.0; GROUP][..group.count];
        // SAFETY: the caller's promise; no other task has these rows of this part of the lease.
        unsafe {
            sum(&rows, address(x, group.offsets[0]), range, totals);
            partial.get().add(part * count + group.index).copy_from(totals.as_ptr(), group.count);
        }
    });
    // SAFETY: the tasks have written all of it, and have ended.
    let partial = unsafe { std::slice::from_raw_parts(partial.get(), parts * count) };
    for group in (0..groups).map(|number| rows.group(most, number)) {
        let totals = &mut [0.0; GROUP][..group.count];
        for (row, total) in (group.index..).zip(totals.iter_mut()) {
            *total = partial[row..].iter().step_by(count).sum();
        }
        // SAFETY: the caller's promise.
        unsafe { divide(&rows, totals, address(out, group.offsets[1])) };
    }
    Ok(())
}

/// # Safety
/// `to` is the place in the result of the first of as many neighbouring rows as there are totals.
unsafe fn divide<T: Lanes>(rows: &Rows, totals: &[f64], to: *mut u8) {
    for (i, total) in totals.iter().enumerate() {
        let mean = T::narrow(T::Real::nearest(total / rows.len as f64));
        // SAFETY: the caller's promise.
        unsafe { to.cast::<T>().offset(i as isize * rows.across[1]).write(mean) };
    }
}

unsafe fn along<S: Simd, T: Lanes>(
    rows: &Rows,
    first: *const u8,
    range: Range<usize>,
    totals: &mut [f64],
) {
    let mut stage = Stage::new();
    let piece = if rows.along[0] == 1 { range.len() } else { STAGED };
    S::vectorize(
        #[inline(always)]
        move || {
            for (row, total) in totals.iter_mut().enumerate() {
                let first = first.cast::<T>().wrapping_offset(row as isize * rows.across[0]);
                let line = Line::new(first.cast_mut().cast(), rows.along[0], size_of::<T>());
                let (mut sum, mut start) = (Sum::new(S::F64::zero()), range.start);
                while start < range.end {
                    let len = piece.min(range.end - start);
                    // SAFETY: the contract of `SumRows`; a piece that is not packed fits the stage.
                    let [part] = unsafe {
                        let from = line.skip(start).read(len, stage.ptr()).cast::<T>();
                        sums(
                            len,
                            #[inline(always)]
                            |i, n| [T::load_n::<S>(from.add(i), n)],
                        )
                    };
                    sum.add(S::F64::splat(part));
                    start += len;
                }
                *total = sum.total.to_array()[0];
            }
        },
    )
}

/// A [`SumRows`] for at most [`GROUP`] rows that lie side by side.
unsafe fn across<S: Simd, T: Lanes>(
    rows: &Rows,
    first: *const u8,
    range: Range<usize>,
    totals: &mut [f64],
) {
    /// The elements of a row that are added plainly before they go into its [`Sum`].
    const BLOCK: usize = 8;
    let (first, step) = (first.cast::<T>(), rows.along[0]);
    S::vectorize(
        #[inline(always)]
        move || {
            let mut running = [[T::Real::default(); GROUP]; 2];
            let [total, excess] = running.each_mut().map(|sums| sums.as_mut_ptr());
            let mut start = range.start;
            while start < range.end {
                let end = range.end.min(start + BLOCK);
                for_vectors::<Wide<T, S>>(
                    totals.len(),
                    // SAFETY: the contract of `SumRows`; `GROUP` is a whole number of vectors.
                    #[inline(always)]
                    |row, n| unsafe {
                        let mut block = Wide::<T, S>::zero();
                        for i in start as isize..end as isize {
                            block = block + T::load_n::<S>(first.offset(i * step).add(row), n);
                        }
                        Sum::add_at(total.add(row), excess.add(row), block);
                    },
                );
                start = end;
            }
            totals.iter_mut().zip(running[0]).for_each(|(total, sum)| *total = sum.into());
        },
    )
}
