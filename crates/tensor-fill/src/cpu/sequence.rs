//! Values that are a function of their index: computed a block at a time, then rounded and stored.

use tensor_core::backend::RawView;
use tensor_core::{Cpu, Element, with_element, with_float};
use tensor_simd::{Simd, dispatch};

use crate::backend::{ArangeArgs, LinspaceArgs, Steps};

/// The elements that are worth a thread.
const GRAIN: usize = 32 << 10;
const BLOCK: usize = 256;

/// # Safety
/// `out` is an exclusive destination on the host, with one axis, and the steps are of its type's kind.
pub(super) unsafe fn arange(cpu: &Cpu, args: &ArangeArgs<'_>) {
    let out = args.out;
    match args.steps {
        // SAFETY: `out` has one axis, and float steps come only with a float type.
        Steps::Float { start, step } => unsafe {
            floats(cpu, out, move |i| i.mul_add(step, start))
        },
        Steps::Int { start, step } => {
            let compute = |first: usize, block: &mut [i64]| {
                let mut next = start.wrapping_add(step.wrapping_mul(first as i64));
                for value in block {
                    (*value, next) = (next, next.wrapping_add(step));
                }
            };
            // SAFETY: `out` has one axis, and the macro makes `T` its element type.
            with_element!(out.dtype(), T => unsafe { write::<i64, T>(cpu, out, &compute) })
        }
    }
}

/// # Safety
/// `out` is an exclusive destination on the host, with one axis and a float type.
pub(super) unsafe fn linspace(cpu: &Cpu, args: &LinspaceArgs<'_>) {
    let LinspaceArgs { start, stop, scale, base, span, out } = *args;
    let last = (out.shape()[0] - 1) as f64;
    let (least, most) = if start < stop { (start, stop) } else { (stop, start) };
    let value = move |i: f64| match ((i * span + base) / last * scale).clamp(least, most) {
        _ if i == 0.0 => start,
        _ if i == last => stop,
        between => between,
    };
    // SAFETY: `out` has the one axis and the float type that `floats` needs.
    unsafe { floats(cpu, out, value) }
}

/// Writes `value(i)` to each element `i`.
///
/// # Safety
/// As for [`write()`], and `out` has a float type.
unsafe fn floats<F: Fn(f64) -> f64 + Copy + Sync>(cpu: &Cpu, out: RawView<'_>, value: F) {
    let tabulate: fn(F, usize, &mut [f64]) = dispatch!(cpu.isa(), S => tabulate::<S, F>);
    let compute = |first: usize, block: &mut [f64]| tabulate(value, first, block);
    // SAFETY: `out` has one axis, and the macro makes `T` its element type.
    with_float!(out.dtype(), T => unsafe { write::<f64, T>(cpu, out, &compute) })
}

fn tabulate<S: Simd, F: Fn(f64) -> f64>(value: F, first: usize, block: &mut [f64]) {
    S::vectorize(
        #[inline(always)]
        move || {
            // Every instruction set converts vectors of i32, but not of usize.
            for (offset, slot) in block.iter_mut().enumerate() {
                *slot = value(first as f64 + f64::from(offset as i32));
            }
        },
    )
}

/// `compute` fills a block with the values from an index on.
///
/// # Safety
/// `out` is a kernel's destination, with one axis and elements of `T`.
unsafe fn write<Wide: Element, T: Element>(
    cpu: &Cpu,
    out: RawView<'_>,
    compute: &(dyn Fn(usize, &mut [Wide]) + Sync),
) {
    let stride = out.strides()[0];
    cpu.parallel_ranges(out.shape()[0], GRAIN, &|range| {
        let mut block = [Wide::default(); BLOCK];
        for first in range.clone().step_by(BLOCK) {
            let block = &mut block[..BLOCK.min(range.end - first)];
            compute(first, block);
            for (offset, value) in block.iter().enumerate() {
                let place = (first + offset) as isize * stride;
                // SAFETY: the element is inside the destination, and no other thread has it.
                unsafe { out.ptr().cast::<T>().offset(place).write(value.cast()) };
            }
        }
    });
}
