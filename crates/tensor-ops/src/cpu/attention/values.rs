//! From weights and values to the result.

use std::ops::Range;

use tensor_blas::serial::Matrix;
use tensor_simd::{Lanes, Real, Simd, Vector};

use super::{BAND, Block, CHUNK, Part, element, part_from};
use crate::cpu::vectors::Wide;
use crate::cpu::vectors::{Sum, for_vectors, sums};

/// Leaves the weights times the values in [`Part::Totals`].
///
/// # Safety
/// As for [`run`](super::run), and the weights are written.
pub(super) unsafe fn total<S: Simd, T: Lanes>(block: &Block<'_>) {
    let (keys, len) = (block.keys(), block.rows() * block.plan.dv);
    // Parts are padded to whole vectors, so the loops over them need no partial one.
    let padded = len.next_multiple_of(Wide::<T, S>::LANES);
    let [totals, share, excess] =
        [Part::Totals, Part::Share, Part::Excess].map(|part| block.part::<T::Real>(part));
    // SAFETY: the caller's promise. The plan has the other two parts whenever there are several chunks.
    unsafe {
        if keys == 0 {
            return totals.write_bytes(0, len);
        }
        chunk::<S, T>(block, 0..keys.min(CHUNK), Part::Totals);
        if keys <= CHUNK {
            return;
        }
        totals.add(len).write_bytes(0, padded - len);
        share.add(len).write_bytes(0, padded - len);
        excess.write_bytes(0, padded);
        for first in (CHUNK..keys).step_by(CHUNK) {
            chunk::<S, T>(block, first..keys.min(first + CHUNK), Part::Share);
            S::vectorize(
                #[inline(always)]
                || {
                    for i in (0..padded).step_by(Wide::<T, S>::LANES) {
                        Sum::add_at(totals.add(i), excess.add(i), Wide::<T, S>::load(share.add(i)));
                    }
                },
            );
        }
    }
}

/// Leaves the weights times the values of `keys`, at most a [`CHUNK`], in `to`.
///
/// # Safety
/// As for [`total`], and the plan has that part.
unsafe fn chunk<S: Simd, T: Lanes>(block: &Block<'_>, keys: Range<usize>, to: Part) {
    let (dv, product) = (block.plan.dv, block.matrix(to, block.plan.dv));
    let scores = block.matrix(Part::Scores, block.plan.score_pitch);
    let (weights, values) = (part_from(scores, 0, keys.start), part_from(block.v, keys.start, 0));
    // SAFETY: the caller's promise; the product is written before it is read.
    unsafe {
        multiply(block, keys.len(), [weights, values, product]);
        let masks = block.causal || block.mask.is_some();
        if masks && !all_finite::<S, T::Real>(product.ptr.cast(), block.rows() * dv) {
            repair::<T>(block, keys, [weights, values, product]);
        }
    }
}

/// # Safety
/// The matrices are the block's weights of this many keys, their values, and a part for the product.
unsafe fn multiply(block: &Block<'_>, keys: usize, [weights, values, product]: [Matrix; 3]) {
    // Two bands are about equal, and the first is a whole number of any kernel's tiles.
    let rows = block.rows();
    let band = if rows <= BAND { rows } else { rows.div_ceil(2).next_multiple_of(24) };
    for row in (0..rows).step_by(band) {
        let [weights, product] = [weights, product].map(|matrix| part_from(matrix, row, 0));
        let sizes = [band.min(rows - row), keys, block.plan.dv];
        // SAFETY: the caller's promise; half a block, rounded up so, is at most a band.
        unsafe { block.multiply(sizes, 1.0, [weights, values, product]) };
    }
}

/// # Safety
/// `from` is readable for `len` elements.
unsafe fn all_finite<S: Simd, R: Real>(from: *const R, len: usize) -> bool {
    let [zero_or_nan] = S::vectorize(
        #[inline(always)]
        move || {
            sums(
                len,
                // SAFETY: the caller's promise.
                #[inline(always)]
                |i, n| [unsafe { R::Vector::<S>::load_n(from.add(i), n) } * Vector::zero()],
            )
        },
    );
    zero_or_nan == 0.0
}

/// A weight of zero does not hide a value that is NaN or infinite. So this multiplies again with
/// zeros for those values, then adds each of them to only the rows that attend to its key.
///
/// # Safety
/// The arguments are those of the product in [`chunk`], and keys can be masked.
#[cold]
unsafe fn repair<T: Lanes>(block: &Block<'_>, keys: Range<usize>, matrices: [Matrix; 3]) {
    let ([weights, values, product], dv) = (matrices, block.plan.dv);
    let finite = Matrix { ptr: block.part(Part::Values), strides: [dv as isize, 1], ..values };
    let is_finite = |value: T| Into::<f64>::into(value.widen()).is_finite();
    // SAFETY: the caller's promise; every index is inside its matrix.
    unsafe {
        for key in 0..keys.len() {
            for column in 0..dv {
                let value = element::<T>(values, key, column).read();
                let kept = if is_finite(value) { value } else { T::default() };
                element::<T>(finite, key, column).write(kept);
            }
        }
        multiply(block, keys.len(), [weights, finite, product]);
        for key in 0..keys.len() {
            let value = |column| element::<T>(values, key, column).read();
            let left_out = || (0..dv).filter(|&column| !is_finite(value(column)));
            if left_out().next().is_none() {
                continue;
            }
            for row in (0..block.rows()).filter(|&row| block.attends(row, keys.start + key)) {
                let weight = element::<T::Real>(weights, row, key).read();
                for column in left_out() {
                    let sum = element::<T::Real>(product, row, column);
                    *sum = *sum + weight * value(column).widen();
                }
            }
        }
    }
}

/// Writes each row's totals times its factor to the result, and says whether all that is finite.
///
/// # Safety
/// As for [`run`](super::run). The totals are written, and there is a factor per row.
pub(super) unsafe fn write<S: Simd, T: Lanes>(block: &Block<'_>, factors: &[T::Real]) -> bool {
    let (dv, out, totals) = (block.plan.dv, block.out, block.part::<T::Real>(Part::Totals));
    S::vectorize(
        // SAFETY: the caller's promise; the loops stay inside the rows.
        #[inline(always)]
        move || unsafe {
            // Zero times anything that is not finite is NaN.
            let (zero, mut zero_or_nan) = (Wide::<T, S>::zero(), Wide::<T, S>::zero());
            for (row, &factor) in factors.iter().enumerate() {
                // A sum of its own for each row keeps the chain of additions short.
                let mut in_row = zero;
                let (from, to) = (totals.add(row * dv), element::<T>(out, row, 0));
                if out.strides[1] != 1 {
                    for i in 0..dv {
                        let result = from.add(i).read() * factor;
                        element::<T>(out, row, i).write(T::narrow(result));
                        in_row = Wide::<T, S>::splat(result).mul_add(zero, in_row);
                    }
                    zero_or_nan = zero_or_nan + in_row;
                    continue;
                }
                for_vectors::<Wide<T, S>>(
                    dv,
                    #[inline(always)]
                    |i, n| {
                        let result = Wide::<T, S>::load_n(from.add(i), n) * Vector::splat(factor);
                        T::store_n::<S>(result, to.add(i), n);
                        in_row = result.mul_add(zero, in_row);
                    },
                );
                zero_or_nan = zero_or_nan + in_row;
            }
            zero_or_nan.sum() == T::Real::default()
        },
    )
}
