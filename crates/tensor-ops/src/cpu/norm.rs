//! Layer and RMS normalisation, a row at a time.

use std::ops::RangeInclusive;

use tensor_core::__private::SendPtr;
use tensor_core::backend::{RawView, Work};
use tensor_core::{Cpu, Result, with_float};
use tensor_simd::{Lanes, Portable, Simd, Vector, dispatch};

use super::line::Line;
use super::packed::{Row, load};
use super::rows::{self, Rows, padded_bytes};
use super::vectors::{Wide, splat};
use crate::backend::{CpuKernel, NormArgs};

/// What all rows share, before the element type is known. The weight and the bias are packed.
struct RawNorm {
    len: usize,
    weight: SendPtr<u8>,
    bias: Option<SendPtr<u8>>,
    epsilon: f64,
}

/// What all rows share.
#[derive(Clone, Copy)]
struct Norm<'a, T> {
    weight: &'a [T],
    bias: Option<&'a [T]>,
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
        let row: unsafe fn(&RawNorm, *const u8, *mut u8) =
            dispatch!(cpu.isa(), S => with_float!(x.dtype(), T => row::<S, T>));
        // SAFETY: the weight and the bias have one element for each of a row's, and the lease has room
        // for those that are not packed. `Rows::map` hands `row` packed rows of the type that it was
        // chosen for.
        unsafe {
            let pack = |line: Line, start| {
                SendPtr::new(line.read(rows.len, lease.ptr().add(start)).cast_mut())
            };
            let (weight, bias) = (pack(weight, 0), bias.map(|bias| pack(bias, bytes[0])));
            let norm = RawNorm { len: rows.len, weight, bias, epsilon };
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
/// The weight and the bias are `norm.len` written elements of `T`, and `from` and `to` make a valid [`Row`]
/// of as many.
unsafe fn row<S: Simd, T: Lanes>(norm: &RawNorm, from: *const u8, to: *mut u8) {
    S::vectorize(
        #[inline(always)]
        move || {
            let RawNorm { len, weight, bias, epsilon } = *norm;
            // SAFETY: only `x` may be the result too, so nothing writes to the weight or the bias.
            let slice =
                |first: SendPtr<u8>| unsafe { std::slice::from_raw_parts(first.get().cast(), len) };
            // SAFETY: `Rows::map` lends the two rows to this thread until this function returns.
            let row = unsafe { Row::<T>::new(from, to, len) };
            let norm = Norm { weight: slice(weight), bias: bias.map(slice), epsilon };
            if !normalize::<S, T, false>(norm, row, 1.0) {
                rescaled_row(norm, row);
            }
        },
    )
}

/// Normalises the row times a power of two that brings it near one, which has the same result.
#[cold]
#[inline(never)]
fn rescaled_row<T: Lanes>(norm: Norm<'_, T>, row: Row<'_, T>) {
    let top: f64 = row.largest::<Portable>(|x| x.max(x * splat(-1.0))).into();
    let (_, power) = libm::frexp(top.max(norm.epsilon.sqrt()));
    // The scale is a normal number of the type that is computed in.
    let farthest = if size_of::<T::Real>() == size_of::<f32>() { 126 } else { 1022 };
    let scale = libm::scalbn(1.0, -power.clamp(-farthest, farthest));
    // An epsilon that vanished would turn a constant row into 0 / 0.
    let least = if norm.epsilon == 0.0 { 0.0 } else { *ordinary_spreads::<T>().start() };
    let norm = Norm { epsilon: (norm.epsilon * scale * scale).max(least), ..norm };
    normalize::<Portable, T, true>(norm, row, scale);
}

/// If `RESCALED`, it reads each element times `scale`. If not, it gives false and writes nothing for a
/// row that needs that.
#[inline(always)]
fn normalize<S: Simd, T: Lanes, const RESCALED: bool>(
    Norm { weight, bias, epsilon }: Norm<'_, T>,
    row: Row<'_, T>,
    scale: f64,
) -> bool {
    #[inline(always)]
    fn scaled<V: Vector, const RESCALED: bool>(x: V, scale: f64) -> V {
        if RESCALED { x * splat(scale) } else { x }
    }
    let len = row.len() as f64;
    let Some(bias) = bias else {
        let [squares] = row.sums::<S, 1>(
            #[inline(always)]
            |x| {
                let x = scaled::<_, RESCALED>(x, scale);
                [x * x]
            },
        );
        let spread = squares / len + epsilon;
        if !RESCALED && !ordinary_spreads::<T>().contains(&spread) {
            return false;
        }
        let factor = splat::<Wide<T, S>>(1.0 / spread.sqrt());
        row.map::<S>(
            #[inline(always)]
            |x, span| scaled::<_, RESCALED>(x, scale) * factor * load::<S, T>(weight, span),
        );
        return true;
    };
    let [total] = row.sums::<S, 1>(
        #[inline(always)]
        |x| [scaled::<_, RESCALED>(x, scale)],
    );
    let mean = splat::<Wide<T, S>>(total / len);
    let [residue, squares] = row.sums::<S, 2>(
        #[inline(always)]
        |x| {
            let deviation = scaled::<_, RESCALED>(x, scale) - mean;
            [deviation, deviation * deviation]
        },
    );
    // What rounding took from the mean, which matters in a row that is far from zero.
    let residue = residue / len;
    let variance = (squares / len - residue * residue).clamp(0.0, f64::INFINITY);
    let spread = variance + epsilon;
    if !RESCALED && !ordinary_spreads::<T>().contains(&spread) {
        return false;
    }
    let factor = splat::<Wide<T, S>>(1.0 / spread.sqrt());
    let residue = splat::<Wide<T, S>>(residue);
    row.map::<S>(
        #[inline(always)]
        |x, span| {
            let unit = (scaled::<_, RESCALED>(x, scale) - mean - residue) * factor;
            unit.mul_add(load::<S, T>(weight, span), load::<S, T>(bias, span))
        },
    );
    true
}
