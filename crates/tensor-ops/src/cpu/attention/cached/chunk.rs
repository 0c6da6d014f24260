//! One chunk of keys: from queries to their [shares](Part), and merging shares.

use std::ops::Range;
use std::slice::from_raw_parts_mut;

use tensor_blas::serial::Matrix;
use tensor_simd::{Lanes, MAX_LANES, Math, Real, Simd, Vector, prefetch};

use super::multiply::{Pitched, multiply};
use super::plan::{CHUNK, KEY_PITCH, Part, Plan};
use crate::cpu::attention::block::{element, part_from};
use crate::cpu::vectors::Wide;

/// How many keys ahead of those being read the next ones are asked for.
const AHEAD: usize = 32;

/// Keys that have been transposed into a thread's work memory, and their values.
pub(super) struct Chunk<'a, C> {
    plan: &'a Plan,
    memory: *mut u8,
    /// The number of the first key.
    first: usize,
    values: Pitched<C>,
}

/// Changes the scores of one row of a tile.
pub(super) type Adjust<'a, R> = &'a dyn Fn(usize, &mut [R]);

impl<'a, C: Lanes> Chunk<'a, C> {
    /// # Safety
    /// The keys and the values are written `C`s that have these rows, at most a [`CHUNK`]. `memory` has the plan's
    /// bytes, and is this thread's own while the chunk is in use.
    pub unsafe fn read<S: Simd>(
        plan: &'a Plan,
        [k, v]: [Matrix; 2],
        keys: Range<usize>,
        memory: *mut u8,
    ) -> Self {
        let (lanes, count, d) = (Wide::<C, S>::LANES, keys.len(), plan.d);
        // SAFETY: each part has room for a chunk's rows, padded.
        let [k, values] =
            [(k, d, Part::Keys), (v, plan.dv, Part::Values)].map(|(x, width, part)| unsafe {
                in_vectors::<C>(
                    part_from(x, keys.start, 0),
                    [count, width],
                    lanes,
                    plan.part(memory, part),
                )
            });
        let (to, value_bytes) =
            (plan.part::<C::Real>(memory, Part::Transposed), plan.dv * size_of::<C>());
        S::vectorize(
            #[inline(always)]
            // SAFETY: only the `count` rows are read, in vectors within their padded width. The part has room for
            // whole squares.
            move || unsafe {
                // Only in here is it a constant.
                let lanes = Wide::<C, S>::LANES;
                for key in (0..count).step_by(lanes) {
                    // The last key stands in for those past it, whose scores are never used.
                    let rows: [_; MAX_LANES] =
                        std::array::from_fn(|i| k.row((key + i).min(count - 1)));
                    for row in key..key + lanes {
                        ask_for(k.row(row + AHEAD), d * size_of::<C>());
                        ask_for(values.row(row), value_bytes);
                    }
                    for column in (0..d).step_by(lanes) {
                        let mut square = [Wide::<C, S>::zero(); MAX_LANES];
                        for (i, row) in square[..lanes].iter_mut().enumerate() {
                            *row = C::load::<S>(rows[i].add(column));
                        }
                        Vector::transpose(&mut square);
                        for (i, row) in square[..lanes].iter().enumerate() {
                            row.store(to.add((column + i) * KEY_PITCH + key));
                        }
                    }
                }
            },
        );
        Chunk { plan, memory, first: keys.start, values }
    }

    /// Writes the chunk's share of each row of a tile, given its query and how many keys it reaches.
    ///
    /// # Safety
    /// There are at most a tile's rows, and `queries` and `to` have as many. No row reaches a key of this chunk's
    /// place that was not read.
    pub unsafe fn shares<S: Simd>(
        &self,
        queries: *mut C::Real,
        reaches: &[usize],
        adjust: Adjust<'_, C::Real>,
        to: *mut C::Real,
    ) {
        let Chunk { plan, memory, first, values } = *self;
        let count = |reach: &usize| reach.saturating_sub(first).min(CHUNK);
        let [fewest, most] =
            reaches.iter().map(count).fold([CHUNK, 0], |[a, b], x| [a.min(x), b.max(x)]);
        let scores = Pitched::<C::Real>::new(plan.part(memory, Part::Scores), CHUNK);
        let keys = Pitched::<C::Real>::new(plan.part(memory, Part::Transposed), KEY_PITCH);
        let (rows, shares) = (reaches.len(), Pitched::new(to, plan.share_pitch));
        // SAFETY: the first product writes the scores of `most` keys, padded to whole vectors, and the others read
        // only the weights and the values of keys that their rows reach.
        unsafe {
            multiply::<S, C::Real>(
                [rows, most],
                0..plan.d,
                Pitched::new(queries, plan.d),
                keys,
                scores,
            );
            for (row, count) in reaches.iter().map(count).enumerate() {
                adjust(row, from_raw_parts_mut(scores.row(row), count));
                let numbers = weigh::<S, C::Real>(scores.row(row), count);
                shares.row(row).add(plan.padded_dv).cast::<[C::Real; 2]>().write(numbers);
            }
            multiply::<S, C>([rows, plan.dv], 0..fewest, scores, values, shares);
            for (row, count) in
                reaches.iter().map(count).enumerate().filter(|&(_, count)| count > fewest)
            {
                multiply::<S, C>(
                    [1, plan.dv],
                    fewest..count,
                    scores.from(row),
                    values,
                    shares.from(row),
                );
            }
        }
    }
}

#[inline(always)]
fn ask_for<C>(row: *const C, bytes: usize) {
    let mut at = 0;
    while at < bytes {
        prefetch(row.wrapping_byte_add(at));
        at += 64;
    }
}

/// The matrix if its rows are whole vectors, or else a copy in `spare` that is padded with zeros.
///
/// # Safety
/// The matrix has this size, and `spare` has room for as many rows of whole vectors.
unsafe fn in_vectors<C: Lanes>(
    x: Matrix,
    [rows, width]: [usize; 2],
    lanes: usize,
    spare: *mut C,
) -> Pitched<C> {
    if x.strides[1] == 1 && width.is_multiple_of(lanes) {
        return Pitched { first: x.ptr.cast(), pitch: x.strides[0] };
    }
    let copy = Pitched::new(spare, width.next_multiple_of(lanes));
    for row in 0..rows {
        for column in 0..copy.pitch as usize {
            // SAFETY: only the matrix's own elements are read, and the copy has this place.
            unsafe {
                let value =
                    if column < width { element::<C>(x, row, column).read() } else { C::default() };
                copy.row(row).add(column).write(value);
            }
        }
    }
    copy
}

/// Turns `count` scores into weights, and gives the score that has weight one and the sum of the weights.
///
/// # Safety
/// The scores are written, and there is room to pad them to whole vectors.
unsafe fn weigh<S: Simd, R: Math>(scores: *mut R, count: usize) -> [R; 2] {
    S::vectorize(
        #[inline(always)]
        // SAFETY: the loops stay within the padded scores.
        move || unsafe {
            let (lanes, lowest) = (R::Vector::<S>::LANES, R::nearest(f64::NEG_INFINITY));
            let mut top = R::Vector::<S>::splat(lowest);
            for at in (0..count).step_by(lanes) {
                let mut x = R::Vector::<S>::load(scores.add(at));
                if at + lanes > count {
                    x = x.first_n(count - at, Vector::splat(lowest));
                    x.store(scores.add(at));
                }
                top = x.max(top);
            }
            // With no score above -inf, subtracting that would make NaNs.
            let top = Some(top.largest()).filter(|&top| top != lowest).unwrap_or_default();
            let mut total = R::Vector::<S>::zero();
            for at in (0..count).step_by(lanes) {
                let weight = R::exp2_nonpositive::<S>(
                    R::Vector::<S>::load(scores.add(at)) - Vector::splat(top),
                );
                weight.store(scores.add(at));
                total = total + weight;
            }
            [top, total.sum()]
        },
    )
}

/// Makes `total` the share of no keys.
///
/// # Safety
/// It has room for a share.
pub(super) unsafe fn clear<R: Real>(plan: &Plan, total: *mut R) {
    // SAFETY: a share has its sums and two numbers.
    unsafe {
        total.write_bytes(0, plan.padded_dv + 2);
        total.add(plan.padded_dv).write(R::nearest(f64::NEG_INFINITY));
    }
}

/// Adds each of `rows` shares to a total. One of no weight changes nothing.
///
/// # Safety
/// Both have that many written shares, and the totals are this thread's own.
pub(super) unsafe fn merge<S: Simd, R: Math>(
    plan: &Plan,
    rows: usize,
    shares: *const R,
    totals: *mut R,
) {
    let (dv, numbers, pitch) = (plan.dv, plan.padded_dv, plan.share_pitch);
    S::vectorize(
        #[inline(always)]
        // SAFETY: a share's sums are written in whole vectors.
        move || unsafe {
            for row in 0..rows {
                let (share, total) = (shares.add(row * pitch), totals.add(row * pitch));
                let [[new, added], [old, weight]] =
                    [share, total].map(|x| x.add(numbers).cast::<[R; 2]>().read());
                if added == R::default() {
                    continue;
                }
                let (top, below) = if new > old { (new, old) } else { (old, new) };
                let (one, less) = (
                    Vector::splat(R::nearest(1.0)),
                    R::exp2_nonpositive::<S>(Vector::splat(below - top)),
                );
                let (of_share, of_total) = if new > old { (one, less) } else { (less, one) };
                for at in (0..dv).step_by(R::Vector::<S>::LANES) {
                    let kept = of_total * Vector::load(total.add(at));
                    of_share.mul_add(Vector::load(share.add(at)), kept).store(total.add(at));
                }
                let weight = of_share.to_array()[0] * added + of_total.to_array()[0] * weight;
                total.add(numbers).cast::<[R; 2]>().write([top, weight]);
            }
        },
    )
}
