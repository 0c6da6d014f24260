//! Layer normalisation, a row at a time.

use tensor_core::__private::{Lease, SendPtr};
use tensor_core::{Cpu, Result, with_float};
use tensor_simd::{Lanes, Simd, Vector, dispatch};

use super::Wide;
use super::line::Line;
use super::reduce::{for_vectors, splat, sums};
use super::rows::Rows;
use crate::backend::{AxisArgs, LayerNormArgs};

/// What all rows share. The weight and the bias are packed.
struct Norm {
    len: usize,
    weight: SendPtr<u8>,
    bias: SendPtr<u8>,
    epsilon: f64,
}

/// # Safety
/// As for [`OpKernels::layer_norm`](crate::backend::OpKernels::layer_norm).
pub(super) unsafe fn layer_norm(cpu: &Cpu, args: &LayerNormArgs<'_>) -> Result<()> {
    let LayerNormArgs { x, weight, bias, epsilon, out } = *args;
    let rows = Rows::new(&AxisArgs { x, axis: x.shape().len() - 1, out });
    let lines = [weight, bias].map(|view| Line::of(view, 0, view.strides()[0]));
    let bytes = lines.map(|line| if line.is_packed() { 0 } else { rows.len * x.dtype().size() });
    let lease = Lease::new(out.device(), bytes[0] + bytes[1])?;
    let row: unsafe fn(&Norm, *const u8, *mut u8) =
        dispatch!(cpu.isa(), S => with_float!(x.dtype(), T => row::<S, T>));
    // SAFETY: the caller's promise. The lease has room for each line that is not packed.
    unsafe {
        let weight = SendPtr::new(lines[0].read(rows.len, lease.ptr()).cast_mut());
        let bias = SendPtr::new(lines[1].read(rows.len, lease.ptr().add(bytes[0])).cast_mut());
        let norm = Norm { len: rows.len, weight, bias, epsilon };
        rows.map(cpu, [x, out], &|from, to| row(&norm, from, to))
    }
}

/// # Safety
/// Every pointer is valid for `norm.len` packed elements of `T`. `from` may be `to`.
unsafe fn row<S: Simd, T: Lanes>(norm: &Norm, from: *const u8, to: *mut u8) {
    let (from, to, len) = (from.cast::<T>(), to.cast::<T>(), norm.len);
    let (weight, bias) = (norm.weight.get().cast::<T>(), norm.bias.get().cast::<T>());
    S::vectorize(
        // SAFETY: the caller's promise; the loops stay inside the row.
        #[inline(always)]
        move || unsafe {
            let [total] = sums(
                len,
                #[inline(always)]
                |i, n| [T::load_n::<S>(from.add(i), n)],
            );
            let mean = splat::<Wide<T, S>>(total / len as f64);
            let [residue, squares] = sums(
                len,
                #[inline(always)]
                |i, n| {
                    let deviation = T::load_n::<S>(from.add(i), n) - mean;
                    [deviation, deviation * deviation]
                },
            );
            // What rounding took from the mean, which matters in a row that is far from zero.
            let residue = residue / len as f64;
            let variance = (squares / len as f64 - residue * residue).clamp(0.0, f64::INFINITY);
            let factor = splat::<Wide<T, S>>(1.0 / (variance + norm.epsilon).sqrt());
            let residue = splat::<Wide<T, S>>(residue);
            for_vectors::<Wide<T, S>>(
                len,
                #[inline(always)]
                |i, n| {
                    let unit = (T::load_n::<S>(from.add(i), n) - mean - residue) * factor;
                    let weight = T::load_n::<S>(weight.add(i), n);
                    let y = unit.mul_add(weight, T::load_n::<S>(bias.add(i), n));
                    T::store_n::<S>(y, to.add(i), n);
                },
            );
        },
    )
}
