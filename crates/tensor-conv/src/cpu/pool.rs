//! Pools, resizing, and their gradients. Each pixel is computed by itself, for a line of channels at a time.

use std::ops::Range;

use tensor_blas::serial::pieces;
use tensor_core::{Cpu, Element, with_float};
use tensor_simd::{Lanes, Real, Simd, dispatch};

use super::pixels::Pixel;
use crate::backend::{Combination, Images, PoolProblem};

/// The most channels in a line.
const LINE: usize = 128;
/// The results that are worth a thread.
const GRAIN: usize = 1 << 14;

/// A kernel for some pixels of the destination.
type Kernel = unsafe fn(&PoolProblem, Option<&Images>, Range<usize>);

/// # Safety
/// As for [`ConvKernels::pool`](crate::backend::ConvKernels::pool).
pub(super) unsafe fn forward(cpu: &Cpu, problem: &PoolProblem) {
    let kernel = with_float!(problem.x.dtype, T => dispatch!(up to Avx2: cpu.isa(), S => pool::<S, T> as Kernel));
    let grain =
        (GRAIN / problem.y.channels / problem.x.pixels().div_ceil(problem.y.pixels())).max(1);
    // SAFETY: the ranges divide the destination.
    cpu.parallel_ranges(problem.y.pixels(), grain, &|pixels| unsafe {
        kernel(problem, None, pixels)
    });
}

/// # Safety
/// As for [`ConvKernels::pool_gradient`](crate::backend::ConvKernels::pool_gradient).
pub(super) unsafe fn backward(cpu: &Cpu, problem: &PoolProblem, winners: Option<Images>) {
    let kernel = with_float!(problem.x.dtype, T => dispatch!(up to Avx2: cpu.isa(), S => gradient::<S, T> as Kernel));
    // SAFETY: the ranges divide the destination.
    let task = |pixels| unsafe { kernel(problem, winners.as_ref(), pixels) };
    cpu.parallel_ranges(problem.x.pixels(), (GRAIN / problem.x.channels).max(1), &task);
}

/// Some channels of one pixel.
#[derive(Clone, Copy)]
struct Line<T> {
    first: *mut T,
    step: isize,
}

impl<T: Copy> Line<T> {
    #[inline(always)]
    fn of(images: &Images, pixel: Pixel, channel: usize) -> Line<T> {
        Line { first: images.matrix(pixel, channel, 0).ptr.cast(), step: images.across }
    }

    /// Calls `f` with each of the first `len` channels and its address. Adjacent ones get a loop that can be vectorised.
    #[inline(always)]
    fn each(self, len: usize, mut f: impl FnMut(usize, *mut T)) {
        if self.step == 1 {
            for i in 0..len.min(LINE) {
                f(i, self.first.wrapping_add(i));
            }
        } else {
            for i in 0..len.min(LINE) {
                f(i, self.first.wrapping_offset(i as isize * self.step));
            }
        }
    }
}

/// The place of a pixel within its channel of its image.
#[inline(always)]
fn place(images: &Images, [_, z, y, x]: Pixel) -> i64 {
    ((z * images.size[2] + y) * images.size[3] + x) as i64
}

/// Runs `$body` for each pixel that takes one item from each of three iterators, with the product of their weights.
macro_rules! for_product {
    (($pixel:ident, $weight:ident) in $image:expr, [$layers:expr, $rows:expr, $columns:expr] $body:block) => {
        for (z, of_layer) in $layers {
            for (y, of_row) in $rows {
                for (x, of_column) in $columns {
                    let ($pixel, $weight): (Pixel, f64) =
                        ([$image, z, y, x], of_layer * of_row * of_column);
                    $body
                }
            }
        }
    };
}

unsafe fn pool<S: Simd, T: Lanes + Element>(
    problem: &PoolProblem,
    _: Option<&Images>,
    pixels: Range<usize>,
) {
    let PoolProblem { x, spreads, combination, y } = problem;
    let (mut sums, mut largest, mut winners) = ([0.0; LINE], [T::Real::default(); LINE], [0; LINE]);
    S::vectorize(
        #[inline(always)]
        // SAFETY: a spread reads only within the input, and the pixels and the channels are the destination's.
        move || unsafe {
            for run in y.runs(pixels, 3) {
                let [image, layer, row, first] = run.first;
                let (layers, rows) = (spreads[0].reads(layer), spreads[1].reads(row));
                for column in first..first + run.len {
                    let (to, columns) = ([image, layer, row, column], spreads[2].reads(column));
                    for Range { start, end } in pieces(0..y.channels, LINE) {
                        let len = end - start;
                        if *combination == Combination::Sum {
                            sums[..len].fill(-0.0);
                            for_product!((from, weight) in image, [layers.iter(), rows.iter(), columns.iter()] {
                                Line::<T>::of(x, from, start).each(len, |i, x| sums[i] += weight * x.read().widen().into());
                            });
                            Line::<T>::of(y, to, start).each(len, |i, y| y.write(sums[i].cast()));
                            continue;
                        }
                        let is_empty = layers.count * rows.count * columns.count == 0;
                        largest[..len].fill(Real::nearest(f64::NEG_INFINITY));
                        if *combination == Combination::Max {
                            for_product!((from, _weight) in image, [layers.iter(), rows.iter(), columns.iter()] {
                                Line::<T>::of(x, from, start).each(len, |i, x| {
                                    largest[i] = if beats(x.read().widen(), largest[i]) { x.read().widen() } else { largest[i] };
                                });
                            });
                            Line::<T>::of(y, to, start)
                                .each(len, |i, y| y.write(T::narrow(largest[i])));
                            continue;
                        }
                        winners[..len].fill(if is_empty {
                            -1
                        } else {
                            place(x, [image, layers.first, rows.first, columns.first])
                        });
                        for_product!((from, _weight) in image, [layers.iter(), rows.iter(), columns.iter()] {
                            let here = place(x, from);
                            Line::<T>::of(x, from, start).each(len, |i, x| {
                                let (value, wins) = (x.read().widen(), beats(x.read().widen(), largest[i]));
                                (largest[i], winners[i]) = (if wins { value } else { largest[i] }, if wins { here } else { winners[i] });
                            });
                        });
                        Line::<i64>::of(y, to, start).each(len, |i, y| y.write(winners[i]));
                    }
                }
            }
        },
    );
}

/// Whether `x` is larger, where NaN is the largest of all.
#[inline(always)]
#[allow(
    clippy::neg_cmp_op_on_partial_ord,
    clippy::eq_op,
    reason = "the comparisons are there for NaN"
)]
fn beats<R: PartialOrd>(x: R, largest: R) -> bool {
    !(x <= largest) & (largest == largest)
}

unsafe fn gradient<S: Simd, T: Lanes + Element>(
    problem: &PoolProblem,
    winners: Option<&Images>,
    pixels: Range<usize>,
) {
    let PoolProblem { x, spreads, y, .. } = problem;
    let (mut sums, mut shares) = ([0.0; LINE], [0.0; LINE]);
    S::vectorize(
        #[inline(always)]
        // SAFETY: the readers are within the result, and the pixels and the channels are the destination's.
        move || unsafe {
            for run in x.runs(pixels, 3) {
                let [image, layer, row, first] = run.first;
                let (layers, rows) = (spreads[0].readers(layer), spreads[1].readers(row));
                for column in first..first + run.len {
                    let (to, columns) = ([image, layer, row, column], spreads[2].readers(column));
                    for Range { start, end } in pieces(0..x.channels, LINE) {
                        let (len, here) = (end - start, place(x, to));
                        sums[..len].fill(0.0);
                        for_product!((from, weight) in image, [layers.clone(), rows.clone(), columns.clone()] {
                            let given = Line::<T>::of(y, from, start);
                            let Some(winners) = winners else {
                                given.each(len, |i, g| sums[i] += weight * g.read().widen().into());
                                continue;
                            };
                            given.each(len, |i, g| shares[i] = g.read().widen().into());
                            Line::<i64>::of(winners, from, start).each(len, |i, won| sums[i] += if won.read() == here { shares[i] } else { 0.0 });
                        });
                        Line::<T>::of(x, to, start).each(len, |i, x| x.write(sums[i].cast()));
                    }
                }
            }
        },
    );
}
