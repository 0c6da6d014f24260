//! Softmax and its logarithm, with vectors along the rows or across them.

use tensor_core::backend::Work;
use tensor_core::{Cpu, Result, with_float};
use tensor_simd::{Lanes, Math, Simd, Vector, dispatch};

use super::line::address;
use super::rows::{self, GRAIN, Rows};
use super::vectors::Wide;
use super::vectors::{Sum, for_vectors, largest, splat, sums};
use crate::backend::CpuKernel;
use crate::backend::SoftmaxArgs;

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
            // SAFETY: the caller's promise.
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
                // SAFETY: the caller's promise; no other thread has this group.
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

/// The first pass over `n` elements: their powers.
///
/// # Safety
/// Both pointers are valid for `n` elements, at most a vector's.
#[inline(always)]
unsafe fn raise<S: Simd, T: Lanes>(
    from: *const T,
    to: *mut T,
    n: usize,
    max: Wide<T, S>,
) -> Wide<T, S> {
    // SAFETY: the caller's promise.
    unsafe {
        let power = T::Real::exp::<S>(T::load_n::<S>(from, n) - max);
        if const { keeps_powers::<T>() } {
            T::store_n::<S>(power, to, n);
        }
        power
    }
}

/// The second pass: the powers times `factor`.
///
/// # Safety
/// [`raise`] has been called with the same arguments.
#[inline(always)]
unsafe fn finish<S: Simd, T: Lanes>(
    from: *const T,
    to: *mut T,
    n: usize,
    max: Wide<T, S>,
    factor: Wide<T, S>,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let power = if const { keeps_powers::<T>() } {
            T::load_n::<S>(to, n)
        } else {
            raise::<S, T>(from, to, n, max)
        };
        T::store_n::<S>(power * factor, to, n);
    }
}

/// # Safety
/// Both pointers are valid for `len` packed elements of `T`. They may be the same.
unsafe fn along<S: Simd, T: Lanes>(from: *const u8, to: *mut u8, len: usize, log: bool) {
    let (from, to) = (from.cast::<T>(), to.cast::<T>());
    S::vectorize(
        // SAFETY: the caller's promise; the loops stay inside the row.
        #[inline(always)]
        move || unsafe {
            let max = Wide::<T, S>::splat(largest(
                len,
                #[inline(always)]
                |i, n| T::load_n::<S>(from.add(i), n),
            ));
            if log {
                let [total] = sums(
                    len,
                    #[inline(always)]
                    |i, n| [T::Real::exp::<S>(T::load_n::<S>(from.add(i), n) - max)],
                );
                let shift = T::Real::log::<S>(splat(total));
                return for_vectors::<Wide<T, S>>(
                    len,
                    #[inline(always)]
                    |i, n| {
                        T::store_n::<S>(T::load_n::<S>(from.add(i), n) - max - shift, to.add(i), n)
                    },
                );
            }
            let [total] = sums(
                len,
                #[inline(always)]
                |i, n| [raise::<S, T>(from.add(i), to.add(i), n, max)],
            );
            let factor = splat(1.0 / total);
            for_vectors::<Wide<T, S>>(
                len,
                #[inline(always)]
                |i, n| finish::<S, T>(from.add(i), to.add(i), n, max, factor),
            );
        },
    )
}

/// # Safety
/// `count` rows of `T` start at each pointer, one element apart.
unsafe fn across<S: Simd, T: Lanes>(
    rows: &Rows,
    from: *const u8,
    to: *mut u8,
    count: usize,
    log: bool,
) {
    let (len, [from_step, to_step]) = (rows.len as isize, rows.along);
    S::vectorize(
        #[inline(always)]
        move || {
            for_vectors::<Wide<T, S>>(
                count,
                // SAFETY: the caller's promise; the loops stay inside the rows.
                #[inline(always)]
                |row, n| unsafe {
                    let from = |i| from.cast::<T>().add(row).offset(i * from_step);
                    let to = |i| to.cast::<T>().add(row).offset(i * to_step);
                    let mut max = splat(f64::NEG_INFINITY);
                    for i in 0..len {
                        max = T::load_n::<S>(from(i), n).max(max);
                    }
                    let mut sum = Sum::new(Wide::<T, S>::zero());
                    if log {
                        for i in 0..len {
                            sum.add(T::Real::exp::<S>(T::load_n::<S>(from(i), n) - max));
                        }
                        let shift = T::Real::log::<S>(sum.total);
                        for i in 0..len {
                            T::store_n::<S>(T::load_n::<S>(from(i), n) - max - shift, to(i), n);
                        }
                        return;
                    }
                    for i in 0..len {
                        sum.add(raise::<S, T>(from(i), to(i), n, max));
                    }
                    let factor = splat::<Wide<T, S>>(1.0) / sum.total;
                    for i in 0..len {
                        finish::<S, T>(from(i), to(i), n, max, factor);
                    }
                },
            )
        },
    )
}
