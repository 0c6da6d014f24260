//! Pools, resizing, and their gradients. Each pixel is computed by itself, for a line of channels at a time.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges become vectors")]

use std::hint::select_unpredictable;
use std::ops::Range;

use tensor_core::{Cpu, DType, Element, with_float};
use tensor_simd::{Lanes, Real, Simd, dispatch};

use super::pixels::Pixel;
use crate::backend::{Combination, Images, PoolProblem, Reads};

/// The most channels in a line.
const LINE: usize = 16;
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
    // Half types could not add up in place, and be rounded once.
    if let Some(winners) =
        winners.filter(|_| problem.x.dtype.size() > 2 && problem.x.spacing().axis <= 1)
    {
        let kernel = if problem.x.dtype == DType::F64 {
            hand_to_winners::<f64>
        } else {
            hand_to_winners::<f32>
        };
        let (lines, each) =
            (problem.x.channels.div_ceil(LINE), problem.x.pixels() / problem.x.size[0] * LINE);
        let task = |all: Range<usize>| {
            // SAFETY: the lines of the images divide the destination.
            all.for_each(|i| unsafe { kernel(problem, &winners, i / lines, i % lines * LINE) })
        };
        return cpu.parallel_ranges(problem.x.size[0] * lines, (GRAIN / each).max(1), &task);
    }
    let kernel = with_float!(problem.x.dtype, T => dispatch!(up to Avx2: cpu.isa(), S => gradient::<S, T> as Kernel));
    // SAFETY: the ranges divide the destination.
    let task = |pixels| unsafe { kernel(problem, winners.as_ref(), pixels) };
    cpu.parallel_ranges(problem.x.pixels(), (GRAIN / problem.x.channels).max(1), &task);
}

/// Some channels of a pixel. If `WHOLE`, there is a [`LINE`] of them, so that loops over them become vectors.
#[derive(Clone, Copy)]
struct Line<const WHOLE: bool> {
    first: usize,
    len: usize,
}

impl<const WHOLE: bool> Line<WHOLE> {
    /// The channels, and then zeros.
    #[inline(always)]
    unsafe fn read<T: Copy + Default>(self, images: &Images, pixel: Pixel) -> [T; LINE] {
        let (first, mut all) = (self.start::<T>(images, pixel), [T::default(); LINE]);
        // SAFETY: the caller passes a written pixel, which has these channels.
        unsafe {
            if WHOLE && images.across == 1 {
                return first.cast::<[T; LINE]>().read();
            }
            for i in 0..if WHOLE { LINE } else { self.len.min(LINE) } {
                all[i] = first.offset(i as isize * images.across).read();
            }
        }
        all
    }

    #[inline(always)]
    unsafe fn write<T>(self, images: &Images, pixel: Pixel, value: impl Fn(usize) -> T) {
        let first = self.start::<T>(images, pixel);
        // SAFETY: the caller passes an exclusive pixel, which has these channels.
        unsafe {
            if WHOLE && images.across == 1 {
                for i in 0..LINE {
                    first.add(i).write(value(i));
                }
                return;
            }
            for i in 0..self.len.min(LINE) {
                first.offset(i as isize * images.across).write(value(i));
            }
        }
    }

    #[inline(always)]
    fn start<T>(self, images: &Images, pixel: Pixel) -> *mut T {
        images.ptr.cast::<T>().wrapping_offset(images.offset_of(pixel, self.first))
    }
}

/// Calls `$function(line, ..)` for each line of this many channels.
macro_rules! each_line {
    ($channels:expr, $function:ident::<$t:ty>($($argument:expr),+)) => {
        for first in (0..$channels).step_by(LINE) {
            match LINE.min($channels - first) {
                LINE => $function::<$t, true>(Line { first, len: LINE }, $($argument),+),
                len => $function::<$t, false>(Line { first, len }, $($argument),+),
            }
        }
    };
}

/// Runs `$body` for each pixel that takes one item from each of three iterators, with the product of their weights.
macro_rules! for_product {
    (($pixel:ident, $weight:ident) in $image:expr, |$axis:ident| $items:expr => $body:block) => {
        let items = |$axis: usize| $items;
        for (z, of_layer) in items(0) {
            for (y, of_row) in items(1) {
                for (x, of_column) in items(2) {
                    let ($pixel, $weight): (Pixel, f64) =
                        ([$image, z, y, x], of_layer * of_row * of_column);
                    $body
                }
            }
        }
    };
}

/// The place of a pixel within its channel of its image.
#[inline(always)]
fn place(images: &Images, [_, z, y, x]: Pixel) -> i64 {
    ((z * images.size[2] + y) * images.size[3] + x) as i64
}

unsafe fn pool<S: Simd, T: Lanes + Element>(
    problem: &PoolProblem,
    _: Option<&Images>,
    pixels: Range<usize>,
) {
    let PoolProblem { spreads, y, .. } = problem;
    S::vectorize(
        #[inline(always)]
        // SAFETY: a spread reads only within the input, and the pixels and the channels are the destination's.
        move || unsafe {
            for run in y.runs(pixels, 3) {
                let [image, layer, row, first] = run.first;
                let (layers, rows) = (spreads[0].reads(layer), spreads[1].reads(row));
                for column in first..first + run.len {
                    let reads = [layers, rows, spreads[2].reads(column)];
                    each_line!(
                        y.channels,
                        combine::<T>(problem, [image, layer, row, column], &reads)
                    );
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn combine<T: Lanes + Element, const WHOLE: bool>(
    line: Line<WHOLE>,
    problem: &PoolProblem,
    to: Pixel,
    reads: &[Reads; 3],
) {
    let (PoolProblem { x, y, .. }, mut largest) =
        (problem, [T::Real::nearest(f64::NEG_INFINITY); LINE]);
    // SAFETY: the reads are within the input, and `to` is the caller's to write.
    unsafe {
        match problem.combination {
            Combination::Sum => {
                let mut sums = [-0.0; LINE];
                for_product!((from, weight) in to[0], |axis| reads[axis].iter() => {
                    let values = line.read::<T>(x, from);
                    for i in 0..LINE {
                        sums[i] += weight * values[i].widen().into();
                    }
                });
                let divisor = reads[0].divisor * reads[1].divisor * reads[2].divisor;
                line.write::<T>(y, to, |i| (sums[i] / divisor).cast());
            }
            Combination::Max => {
                for_product!((from, _weight) in to[0], |axis| reads[axis].iter() => {
                    let values = line.read::<T>(x, from);
                    for i in 0..LINE {
                        largest[i] = if beats(values[i].widen(), largest[i]) { values[i].widen() } else { largest[i] };
                    }
                });
                line.write(y, to, |i| T::narrow(largest[i]));
            }
            Combination::Argmax => {
                let (first, is_empty) = (
                    [to[0], reads[0].first, reads[1].first, reads[2].first],
                    reads.iter().any(|along| along.count == 0),
                );
                let mut winners = [if is_empty { -1 } else { place(x, first) }; LINE];
                for_product!((from, _weight) in to[0], |axis| reads[axis].iter() => {
                    let (values, here) = (line.read::<T>(x, from), place(x, from));
                    for i in 0..LINE {
                        let wins = beats(values[i].widen(), largest[i]);
                        largest[i] = select_unpredictable(wins, values[i].widen(), largest[i]);
                        winners[i] = select_unpredictable(wins, here, winners[i]);
                    }
                });
                line.write(y, to, |i| winners[i]);
            }
        }
    }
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
    let PoolProblem { x, spreads, .. } = problem;
    S::vectorize(
        #[inline(always)]
        // SAFETY: the results near an element are within `y`, and the pixels and the channels are the destination's.
        move || unsafe {
            for run in x.runs(pixels, 3) {
                let [image, layer, row, first] = run.first;
                let mut near = [spreads[0].near(layer), spreads[1].near(row), 0..0];
                for column in first..first + run.len {
                    near[2] = spreads[2].near(column);
                    each_line!(
                        x.channels,
                        collect::<T>(problem, winners, [image, layer, row, column], &near)
                    );
                }
            }
        },
    );
}

/// Adds up what an element is given by the results that are near it.
#[inline(always)]
unsafe fn collect<T: Lanes + Element, const WHOLE: bool>(
    line: Line<WHOLE>,
    problem: &PoolProblem,
    winners: Option<&Images>,
    to: Pixel,
    near: &[Range<usize>; 3],
) {
    let (PoolProblem { x, spreads, y, .. }, mut sums) = (problem, [0.0; LINE]);
    // SAFETY: those results are within `y` and the winners, and `to` is the caller's to write.
    unsafe {
        if let Some(winners) = winners {
            for_product!((from, _weight) in to[0], |axis| near[axis].clone().map(|result| (result, 1.0)) => {
                let (given, won, here) = (line.read::<T>(y, from), line.read::<i64>(winners, from), place(x, to));
                for i in 0..LINE {
                    sums[i] += select_unpredictable(won[i] == here, given[i].widen().into(), 0.0);
                }
            });
        } else {
            let weigh = |axis: usize, result| {
                Some((result, spreads[axis].reads(result).weight(to[1 + axis])?))
            };
            for_product!((from, weight) in to[0], |axis| near[axis].clone().filter_map(move |result| weigh(axis, result)) => {
                let given = line.read::<T>(y, from);
                for i in 0..LINE {
                    sums[i] += weight * given[i].widen().into();
                }
            });
        }
        line.write::<T>(x, to, |i| sums[i].cast());
    }
}

/// The gradient of a maximum for a line of an image whose pixels are evenly spaced: zeros, to which each result adds its own.
unsafe fn hand_to_winners<R: Real>(
    problem: &PoolProblem,
    winners: &Images,
    image: usize,
    first: usize,
) {
    let (PoolProblem { x, y, .. }, len) = (problem, LINE.min(problem.x.channels - first));
    let ([places, results], step) =
        ([x, y].map(|images| images.size[1..].iter().product::<usize>()), x.spacing().step);
    let plane = x.matrix([image, 0, 0, 0], first, 0).ptr.cast::<R>();
    // SAFETY: a place is written only if it is within the image, and the pixels that are read are the result's.
    unsafe {
        for at in (0..places as isize).map(|place| plane.offset(place * step)) {
            match (len, x.across) {
                (LINE, 1) => at.cast::<[R; LINE]>().write([R::default(); LINE]),
                _ => (0..len as isize).for_each(|i| at.offset(i * x.across).write(R::default())),
            }
        }
        for run in y.runs(image * results..(image + 1) * results, 3) {
            let [given, won] =
                [y, winners].map(|images| images.matrix(run.first, first, images.strides[3]));
            for column in 0..run.len as isize {
                for i in 0..len as isize {
                    let winner = won
                        .ptr
                        .cast::<i64>()
                        .offset(column * won.strides[0] + i * won.strides[1])
                        .read();
                    if (winner as usize) < places {
                        let to = plane.offset(winner as isize * step + i * x.across);
                        to.write(
                            to.read()
                                + given
                                    .ptr
                                    .cast::<R>()
                                    .offset(column * given.strides[0] + i * given.strides[1])
                                    .read(),
                        );
                    }
                }
            }
        }
    }
}
