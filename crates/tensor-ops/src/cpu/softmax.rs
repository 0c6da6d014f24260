//! Softmax and its logarithm, with vectors along the rows or across them.

use tensor_core::backend::Work;
use tensor_core::{Cpu, Result, with_float};
use tensor_simd::{Lanes, Math, Simd, Vector, dispatch};

use super::line::address;
use super::packed::{Columns, Row};
use super::rows::{self, GRAIN, Rows};
use super::vectors::{Span, Sum, Wide, for_vectors, splat};
use crate::backend::{CpuKernel, SoftmaxArgs};

/// The most rows that are done side by side in one call.
const SIDE_BY_SIDE: usize = 128;

impl CpuKernel for SoftmaxArgs<'_> {
    fn work_bytes(&self, cpu: &Cpu) -> Result<usize> {
        Ok(rows::work_bytes(cpu, self.x, self.axis))
    }

    unsafe fn run(&self, cpu: &Cpu, work: Work<'_>) -> Result<()> {
        let (rows, SoftmaxArgs { x, out, log, .. }) = (Rows::new(&self.rows()), *self);
        if !rows.lie_side_by_side() || rows.across[1] != 1 {
            let row: unsafe fn(*const u8, *mut u8, usize, bool) =
                dispatch!(cpu.isa(), S => with_float!(x.dtype(), T => along::<S, T>));
            // SAFETY: the rows are those of `x` and `out`. `Rows::map` hands over `len` packed elements
            // of the type that `row` was chosen for, and `row` writes them all.
            return unsafe {
                rows.map(cpu, [x, out], work, &|from, to| row(from, to, rows.len, log))
            };
        }
        let group: unsafe fn(&Rows, *const u8, *mut u8, usize, bool) =
            dispatch!(cpu.isa(), S => with_float!(x.dtype(), T => across::<S, T>));
        let grain = GRAIN / (rows.len * rows.neighbours().min(SIDE_BY_SIDE));
        cpu.parallel_ranges(rows.groups(SIDE_BY_SIDE), grain, &|numbers| {
            for part in numbers.map(|number| rows.group(SIDE_BY_SIDE, number)) {
                let (from, to) = (address(x, part.offsets[0]), address(out, part.offsets[1]));
                // SAFETY: the group's rows start one element apart in both views, as the test above
                // found, and each group goes to one thread.
                unsafe { group(&rows, from, to, part.count, log) };
            }
        });
        Ok(())
    }
}

/// Whether the result can hold the powers until their sum is known. A half type would round them
/// twice, so it computes them again.
const fn keeps_powers<T: Lanes>() -> bool {
    size_of::<T>() == size_of::<T::Real>()
}

/// # Safety
/// The arguments make a valid [`Row`] of `T`.
unsafe fn along<S: Simd, T: Lanes>(from: *const u8, to: *mut u8, len: usize, log: bool) {
    // SAFETY: `Rows::map` lends the two rows to this thread until this function returns.
    let row = unsafe { Row::<T>::new(from, to, len) };
    S::vectorize(
        #[inline(always)]
        move || softmax_of_row::<S, T>(row, log),
    )
}

/// # Safety
/// `count` of the rows start at each pointer, one element apart. They hold `T`, and no other thread uses
/// those of the result.
unsafe fn across<S: Simd, T: Lanes>(
    rows: &Rows,
    from: *const u8,
    to: *mut u8,
    count: usize,
    log: bool,
) {
    // SAFETY: the rows' first elements are packed, and each row has `len` elements that are `along` apart.
    let columns = unsafe { Columns::new(Row::<T>::new(from, to, count), rows.len, rows.along) };
    S::vectorize(
        #[inline(always)]
        move || {
            for_vectors(
                columns.count(),
                #[inline(always)]
                |rows| softmax_of_columns::<S, T>(columns, rows, log),
            )
        },
    )
}

#[inline(always)]
fn softmax_of_row<S: Simd, T: Lanes>(row: Row<'_, T>, log: bool) {
    let max = Wide::<T, S>::splat(row.largest::<S>(
        #[inline(always)]
        |x| x,
    ));
    if const { keeps_powers::<T>() } && !log {
        let (total, powers) = row.map_and_sum::<S>(
            #[inline(always)]
            |x| T::Real::exp::<S>(x - max),
        );
        let factor = splat(1.0 / total);
        return powers.map::<S>(
            #[inline(always)]
            |power, _| power * factor,
        );
    }
    let [total] = row.sums::<S, 1>(
        #[inline(always)]
        |x| [T::Real::exp::<S>(x - max)],
    );
    if log {
        let shift = T::Real::log::<S>(splat(total));
        row.map::<S>(
            #[inline(always)]
            |x, _| x - max - shift,
        );
    } else {
        let factor = splat(1.0 / total);
        row.map::<S>(
            #[inline(always)]
            |x, _| T::Real::exp::<S>(x - max) * factor,
        );
    }
}

/// The softmax of the `rows`, with one in each lane.
#[inline(always)]
fn softmax_of_columns<S: Simd, T: Lanes>(
    columns: Columns<'_, T>,
    rows: Span<Wide<T, S>>,
    log: bool,
) {
    let (mut max, mut sum) = (splat(f64::NEG_INFINITY), Sum::new(Wide::<T, S>::zero()));
    columns.for_each::<S>(
        rows,
        #[inline(always)]
        |x| max = x.max(max),
    );
    if const { keeps_powers::<T>() } && !log {
        let powers = columns.map::<S>(
            rows,
            #[inline(always)]
            |x| {
                let power = T::Real::exp::<S>(x - max);
                sum.add(power);
                power
            },
        );
        let factor = splat::<Wide<T, S>>(1.0) / sum.total;
        return powers.update(
            #[inline(always)]
            |power| power * factor,
        );
    }
    columns.for_each::<S>(
        rows,
        #[inline(always)]
        |x| sum.add(T::Real::exp::<S>(x - max)),
    );
    if log {
        let shift = T::Real::log::<S>(sum.total);
        columns.map::<S>(
            rows,
            #[inline(always)]
            |x| x - max - shift,
        );
    } else {
        let factor = splat::<Wide<T, S>>(1.0) / sum.total;
        columns.map::<S>(
            rows,
            #[inline(always)]
            |x| T::Real::exp::<S>(x - max) * factor,
        );
    }
}
