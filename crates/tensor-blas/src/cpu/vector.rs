//! `dot` and `axpy`.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensor_core::__private::Walk;
use tensor_core::backend::RawView;
use tensor_core::{Cpu, Element};
use tensor_simd::{Lanes, Real, Simd, Vector, dispatch};

use super::extremes::{scale_fits, sum_of_products};
use super::kernels::{Wide, gather, scatter};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 15;
/// The most parts that a dot product is cut into. Where it is cut depends on its length alone.
const PARTS: usize = 64;
/// The elements that are summed in vectors before their total is added in f64.
const BLOCK: usize = 2048;
const CHAINS: usize = 4;

/// # Safety
/// As for [`BlasKernels::dot`](crate::backend::BlasKernels::dot), with elements `T`.
pub(super) unsafe fn dot<T: Lanes + Element>(
    cpu: &Cpu,
    a: RawView<'_>,
    b: RawView<'_>,
    out: RawView<'_>,
) {
    let len = a.shape()[0];
    let size = len.div_ceil(PARTS).max(GRAIN).next_multiple_of(BLOCK);
    let sum = dispatch!(cpu.isa(), S => sum_products::<S, T> as unsafe fn(_, _, _) -> f64);
    // SAFETY: both vectors have `len` written elements of `T`, and the part ends within them.
    let part = |index: usize| unsafe { sum(a, b, index * size..len.min((index + 1) * size)) };
    let mut total = if len <= size {
        part(0)
    } else {
        let sums = [const { AtomicU64::new(0) }; PARTS];
        let task = |index: usize, _| sums[index].store(part(index).to_bits(), Relaxed);
        cpu.parallel(cpu.threads(), len.div_ceil(size), &task);
        sums.iter().map(|sum| f64::from_bits(sum.load(Relaxed))).sum()
    };
    if !total.is_finite() {
        let elements = |x: RawView<'_>| {
            let (first, step) = (x.ptr().cast::<T>(), x.strides()[0]);
            // SAFETY: each index is inside the vector.
            (0..len as isize).map(move |i| unsafe { first.offset(i * step).read() }.cast::<f64>())
        };
        if elements(a).chain(elements(b)).all(f64::is_finite) {
            total = sum_of_products(elements(a).zip(elements(b)), 1.0);
        }
    }
    // SAFETY: `out` is one exclusive element of `T`.
    unsafe { out.ptr().cast::<T>().write(total.cast()) };
}

/// # Safety
/// `a` and `b` are vectors of `T` whose elements in `range` are written.
unsafe fn sum_products<S: Simd, T: Lanes>(
    a: RawView<'_>,
    b: RawView<'_>,
    range: Range<usize>,
) -> f64 {
    let (steps, lanes) = ([a.strides()[0], b.strides()[0]], Wide::<T, S>::LANES);
    let (a, b) = (a.ptr().cast::<T>(), b.ptr().cast::<T>());
    S::vectorize(
        #[inline(always)]
        // SAFETY: every load is of elements in the range.
        move || unsafe {
            let mut total = 0.0;
            for mut at in range.clone().step_by(BLOCK) {
                let (end, mut sums) = (range.end.min(at + BLOCK), [Wide::<T, S>::zero(); CHAINS]);
                while steps == [1, 1] && at + CHAINS * lanes <= end {
                    for sum in &mut sums {
                        *sum = T::load::<S>(a.add(at)).mul_add(T::load::<S>(b.add(at)), *sum);
                        at += lanes;
                    }
                }
                let mut sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
                for at in (at..end).step_by(lanes) {
                    let x = gather::<S, T>(
                        a.offset(at as isize * steps[0]),
                        steps[0],
                        lanes.min(end - at),
                    );
                    let y = gather::<S, T>(
                        b.offset(at as isize * steps[1]),
                        steps[1],
                        lanes.min(end - at),
                    );
                    sum = x.mul_add(y, sum);
                }
                total += sum.sum().into();
            }
            total
        },
    )
}

/// # Safety
/// As for [`BlasKernels::axpy`](crate::backend::BlasKernels::axpy), with elements `T`.
pub(super) unsafe fn axpy<T: Lanes + Element>(
    cpu: &Cpu,
    scale: f64,
    x: RawView<'_>,
    y: RawView<'_>,
) {
    let walk = Walk::unordered(y.shape(), [y.strides(), x.strides()]);
    let add = if scale_fits(scale, T::DTYPE) {
        dispatch!(cpu.isa(), S => add_run::<S, T> as unsafe fn(_, _, _, _, _))
    } else {
        add_run_in_f64::<T>
    };
    cpu.parallel_ranges(walk.count(), GRAIN, &|range| {
        for run in walk.runs(range) {
            // SAFETY: a run of the walk is inside both views, and no two tasks have the same elements of `y`.
            unsafe {
                let (to, from) = (
                    y.ptr().cast::<T>().offset(run.offsets[0]),
                    x.ptr().cast::<T>().offset(run.offsets[1]),
                );
                add(scale, to, from, walk.steps(), run.len);
            }
        }
    });
}

/// As [`add_run`], for a scale outside the range of f32.
unsafe fn add_run_in_f64<T: Element>(
    scale: f64,
    y: *mut T,
    x: *mut T,
    steps: [isize; 2],
    len: usize,
) {
    for i in 0..len as isize {
        // SAFETY: these are elements of the run.
        unsafe {
            let (y, x) = (y.offset(i * steps[0]), x.offset(i * steps[1]));
            y.write((scale * x.read().cast::<f64>() + y.read().cast::<f64>()).cast());
        }
    }
}

/// # Safety
/// `y` and `x` have `len` written elements, `steps` apart, and those of `y` are exclusive.
unsafe fn add_run<S: Simd, T: Lanes>(
    scale: f64,
    y: *mut T,
    x: *mut T,
    steps: [isize; 2],
    len: usize,
) {
    S::vectorize(
        #[inline(always)]
        // SAFETY: every access is to elements of the run.
        move || unsafe {
            let (scale, lanes) = (Wide::<T, S>::splat(Real::nearest(scale)), Wide::<T, S>::LANES);
            let whole = if steps == [1, 1] { len - len % lanes } else { 0 };
            for at in (0..whole).step_by(lanes) {
                T::store::<S>(
                    T::load::<S>(x.add(at)).mul_add(scale, T::load::<S>(y.add(at))),
                    y.add(at),
                );
            }
            for at in (whole..len).step_by(lanes) {
                let (y, count) = (y.offset(at as isize * steps[0]), lanes.min(len - at));
                let x = gather::<S, T>(x.offset(at as isize * steps[1]), steps[1], count);
                scatter::<S, T>(
                    x.mul_add(scale, gather::<S, T>(y, steps[0], count)),
                    y,
                    steps[0],
                    count,
                );
            }
        },
    );
}
