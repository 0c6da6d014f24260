//! From weights and values to the result.

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use tensor_blas::serial::Matrix;
use tensor_simd::{Lanes, Real, Simd, Vector};

use super::block::{Block, element, part_from};
use super::plan::{BAND, CHUNK, Part};
use crate::cpu::vectors::{Sum, Wide, for_vectors, sums};

/// Leaves the weights times the values in [`Part::Totals`].
///
/// # Safety
/// The block is [valid](Block), and the weights are written.
pub(super) unsafe fn total<S: Simd, T: Lanes>(block: &Block<'_>) {
    let (keys, len) = (block.keys(), block.rows() * block.plan.dv);
    // Parts are padded to whole vectors, so the loops over them need no partial one.
    let padded = len.next_multiple_of(Wide::<T, S>::LANES);
    let [totals, share, excess] =
        [Part::Totals, Part::Share, Part::Excess].map(|part| block.part::<T::Real>(part));
    // SAFETY: the plan gives each part room for `len` elements, padded to whole vectors, and has the
    // share and the excess whenever there are several chunks. A slice is made only once `chunk` and the
    // zeros have filled it.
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
            let [totals, excess] = [totals, excess].map(|part| from_raw_parts_mut(part, padded));
            accumulate::<S, T::Real>(from_raw_parts(share, padded), totals, excess);
        }
    }
}

/// Adds one chunk's share to the totals. All three slices are padded to whole vectors.
fn accumulate<S: Simd, R: Real>(share: &[R], totals: &mut [R], excess: &mut [R]) {
    S::vectorize(
        #[inline(always)]
        move || {
            for_vectors::<R::Vector<S>>(
                share.len(),
                #[inline(always)]
                |span| Sum::add_at(span, totals, excess, span.load(share)),
            )
        },
    )
}

/// Leaves the weights times the values of `keys`, at most a [`CHUNK`], in `to`.
///
/// # Safety
/// As for [`total`], and the plan has that part.
unsafe fn chunk<S: Simd, T: Lanes>(block: &Block<'_>, keys: Range<usize>, to: Part) {
    let (dv, product) = (block.plan.dv, block.matrix(to, block.plan.dv));
    let scores = block.matrix(Part::Scores, block.plan.score_pitch);
    let (weights, values) = (part_from(scores, 0, keys.start), part_from(block.v, keys.start, 0));
    // SAFETY: the weights and the values of these keys are written, and the part has room for the block's
    // rows of `dv`. `multiply` fills them before they are read.
    unsafe {
        multiply(block, keys.len(), [weights, values, product]);
        let masks = block.causal || block.mask.is_some();
        if masks && !all_finite::<S, T::Real>(from_raw_parts(product.ptr.cast(), block.rows() * dv))
        {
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
        // SAFETY: the band is within the block's rows. Half a block, rounded up to 24, is at most the
        // `BAND` that the plan allows for.
        unsafe { block.multiply(sizes, 1.0, [weights, values, product]) };
    }
}

fn all_finite<S: Simd, R: Real>(elements: &[R]) -> bool {
    let [zero_or_nan] = S::vectorize(
        #[inline(always)]
        move || {
            sums::<R::Vector<S>, 1>(
                elements.len(),
                #[inline(always)]
                |span| [span.load(elements) * Vector::zero()],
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
    // SAFETY: each key is one of the chunk's, each row the block's, and each column below `dv`. Where
    // keys can be masked, `Part::Values` has room for a chunk, and it is filled before the product reads
    // it.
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
/// The block is [valid](Block). The totals are written, and there is a factor per row.
pub(super) unsafe fn write<S: Simd, T: Lanes>(block: &Block<'_>, factors: &[T::Real]) -> bool {
    let (dv, out, totals) = (block.plan.dv, block.out, block.part::<T::Real>(Part::Totals));
    S::vectorize(
        // SAFETY: there is a factor for each of the block's rows, and the loops cover a row's `dv`
        // elements of the totals and of `out`. Vectors are stored only where `out` is packed.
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
                    |span| {
                        let (i, n) = (span.start_in(dv), span.lanes());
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
