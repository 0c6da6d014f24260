//! Layer and RMS normalisation, a row at a time.

use std::ops::RangeInclusive;

use tensor_core::__private::SendPtr;
use tensor_core::backend::{RawView, Work};
use tensor_core::{Cpu, Result, with_float};
use tensor_simd::{Lanes, Portable, Simd, Vector, dispatch};

use super::line::Line;
use super::rows::{self, Rows, padded_bytes};
use super::vectors::Wide;
use super::vectors::{for_vectors, largest, splat, sums};
use crate::backend::CpuKernel;
use crate::backend::NormArgs;

/// What all rows share. The weight and the bias are packed.
#[derive(Clone, Copy)]
struct Norm {
    len: usize,
    weight: SendPtr<u8>,
    bias: Option<SendPtr<u8>>,
    epsilon: f64,
}

impl CpuKernel for NormArgs<'_> {
    fn work_bytes(&self, cpu: &Cpu) -> Result<usize> {
        let NormArgs { x, bias, .. } = *self;
        let axis = x.shape().len() - 1;
        let shared =
            padded_bytes(x, x.shape()[axis]).saturating_mul(1 + usize::from(bias.is_some()));
        Ok(shared.saturating_add(rows::work_bytes(cpu, x, axis)))
    }

    unsafe fn run(&self, cpu: &Cpu, mut work: Work<'_>) -> Result<()> {
        let NormArgs { x, weight, bias, epsilon, out } = *self;
        let rows = Rows::new(&self.rows());
        let line = |view: RawView<'_>| Line::of(view, 0, view.strides()[0]);
        let (weight, bias) = (line(weight), bias.map(line));
        let bytes = [Some(weight), bias].map(|line| {
            line.filter(|line| !line.is_packed()).map_or(0, |_| padded_bytes(x, rows.len))
        });
        let lease = work.take(bytes[0].saturating_add(bytes[1]))?;
        let row: unsafe fn(&Norm, *const u8, *mut u8) =
            dispatch!(cpu.isa(), S => with_float!(x.dtype(), T => row::<S, T>));
        // SAFETY: the caller's promise. The lease has room for each line that is not packed.
        unsafe {
            let pack = |line: Line, start| {
                SendPtr::new(line.read(rows.len, lease.ptr().add(start)).cast_mut())
            };
            let (weight, bias) = (pack(weight, 0), bias.map(|bias| pack(bias, bytes[0])));
            let norm = Norm { len: rows.len, weight, bias, epsilon };
            rows.map(cpu, [x, out], work, &|from, to| row(&norm, from, to))
        }
    }
}

/// The values of `variance + epsilon` that need no rescaling: no square has overflowed, and those
/// that have underflowed add nothing.
fn ordinary_spreads<T: Lanes>() -> RangeInclusive<f64> {
    if size_of::<T::Real>() == size_of::<f32>() {
        1e-30..=f32::MAX.into()
    } else {
        1e-290..=f64::MAX
    }
}

/// # Safety
/// Every pointer is valid for `norm.len` packed elements of `T`. `from` may be `to`.
unsafe fn row<S: Simd, T: Lanes>(norm: &Norm, from: *const u8, to: *mut u8) {
    // SAFETY: the caller's promise.
    unsafe {
        if !normalize::<S, T, false>(norm, from.cast(), to.cast(), 1.0) {
            rescaled_row::<T>(norm, from.cast(), to.cast());
        }
    }
}

/// Normalises the row times a power of two that brings it near one, which has the same result.
///
/// # Safety
/// As for [`row`].
#[cold]
#[inline(never)]
unsafe fn rescaled_row<T: Lanes>(norm: &Norm, from: *const T, to: *mut T) {
    // SAFETY: the caller's promise; the loop stays inside the row.
    let load = |i, n| unsafe { T::load_n::<Portable>(from.add(i), n) };
    let top: f64 = largest(norm.len, |i, n| load(i, n).max(load(i, n) * splat(-1.0))).into();
    let (_, power) = libm::frexp(top.max(norm.epsilon.sqrt()));
    // The scale is a normal number of the type that is computed in.
    let farthest = if size_of::<T::Real>() == size_of::<f32>() { 126 } else { 1022 };
    let scale = libm::scalbn(1.0, -power.clamp(-farthest, farthest));
    // An epsilon that vanished would turn a constant row into 0 / 0.
    let least = if norm.epsilon == 0.0 { 0.0 } else { *ordinary_spreads::<T>().start() };
    let norm = Norm { epsilon: (norm.epsilon * scale * scale).max(least), ..*norm };
    // SAFETY: the caller's promise.
    unsafe { normalize::<Portable, T, true>(&norm, from, to, scale) };
}

/// If `RESCALED`, it reads each element times `scale`. If not, it gives false and writes nothing for a
/// row that needs that.
///
/// # Safety
/// As for [`row`].
#[inline(always)]
unsafe fn normalize<S: Simd, T: Lanes, const RESCALED: bool>(
    norm: &Norm,
    from: *const T,
    to: *mut T,
    scale: f64,
) -> bool {
    #[inline(always)]
    unsafe fn read<S: Simd, T: Lanes, const RESCALED: bool>(
        from: *const T,
        n: usize,
        scale: f64,
    ) -> Wide<T, S> {
        // SAFETY: the promise of the caller of `normalize`.
        let x = unsafe { T::load_n::<S>(from, n) };
        if RESCALED { x * splat(scale) } else { x }
    }
    let (len, weight) = (norm.len, norm.weight.get().cast::<T>());
    let bias = norm.bias.map(|bias| bias.get().cast::<T>());
    S::vectorize(
        // SAFETY: the caller's promise; the loops stay inside the row.
        #[inline(always)]
        move || unsafe {
            let Some(bias) = bias else {
                let [squares] = sums(
                    len,
                    #[inline(always)]
                    |i, n| {
                        let x = read::<S, T, RESCALED>(from.add(i), n, scale);
                        [x * x]
                    },
                );
                let spread = squares / len as f64 + norm.epsilon;
                if !RESCALED && !ordinary_spreads::<T>().contains(&spread) {
                    return false;
                }
                let factor = splat::<Wide<T, S>>(1.0 / spread.sqrt());
                for_vectors::<Wide<T, S>>(
                    len,
                    #[inline(always)]
                    |i, n| {
                        let unit = read::<S, T, RESCALED>(from.add(i), n, scale) * factor;
                        T::store_n::<S>(unit * T::load_n::<S>(weight.add(i), n), to.add(i), n);
                    },
                );
                return true;
            };
            let [total] = sums(
                len,
                #[inline(always)]
                |i, n| [read::<S, T, RESCALED>(from.add(i), n, scale)],
            );
            let mean = splat::<Wide<T, S>>(total / len as f64);
            let [residue, squares] = sums(
                len,
                #[inline(always)]
                |i, n| {
                    let deviation = read::<S, T, RESCALED>(from.add(i), n, scale) - mean;
                    [deviation, deviation * deviation]
                },
            );
            // What rounding took from the mean, which matters in a row that is far from zero.
            let residue = residue / len as f64;
            let variance = (squares / len as f64 - residue * residue).clamp(0.0, f64::INFINITY);
            let spread = variance + norm.epsilon;
            if !RESCALED && !ordinary_spreads::<T>().contains(&spread) {
                return false;
            }
            let factor = splat::<Wide<T, S>>(1.0 / spread.sqrt());
            let residue = splat::<Wide<T, S>>(residue);
            for_vectors::<Wide<T, S>>(
                len,
                #[inline(always)]
                |i, n| {
                    let x = read::<S, T, RESCALED>(from.add(i), n, scale);
                    let (unit, weight) = ((x - mean - residue) * factor, weight.add(i));
                    let y = unit.mul_add(T::load_n::<S>(weight, n), T::load_n::<S>(bias.add(i), n));
                    T::store_n::<S>(y, to.add(i), n);
                },
            );
            true
        },
    )
}
