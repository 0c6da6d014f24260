//! From queries and keys to weights.

use std::f64::consts::LOG2_E;
use std::slice::from_raw_parts_mut;

use tensor_blas::serial::Matrix;
use tensor_simd::{Lanes, Math, Real, Simd, Vector};

use super::block::{Block, element, part_from};
use super::plan::{CHUNK, LEAST_BLOCK, Part, STRIP};
use crate::cpu::vectors::{Wide, for_vectors, largest, splat, sums};

/// The rows whose largest scores are found before any is used, so that their latencies overlap.
const TOGETHER: usize = 8;

/// Leaves each row's scaled scores in [`Part::Scores`], padded to whole vectors of this many `lanes`.
///
/// # Safety
/// The block is [valid](Block), and `R` is the type that is computed in. No vector has more `lanes`
/// than `MAX_LANES`.
pub(super) unsafe fn score<R: Real>(block: &Block<'_>, lanes: usize) {
    let (plan, keys) = (block.plan, block.keys());
    if keys == 0 {
        return;
    }
    let scores = block.matrix(Part::Scores, plan.score_pitch);
    // Rows are padded to whole vectors with scores that weigh nothing.
    let (padded, lowest) = (keys.next_multiple_of(lanes), R::nearest(f64::NEG_INFINITY));
    // SAFETY: the score pitch is at least `padded`, and the plan has a row of scores for each query. Each
    // product takes the block's queries and a strip of its keys, no more than the plan allows for.
    unsafe {
        for row in 0..block.rows() {
            let row = element::<R>(scores, row, 0);
            (padded - lanes..padded).for_each(|key| row.add(key).write(lowest));
            if plan.d == 0 {
                row.write_bytes(0, keys);
            }
        }
        if plan.d > 0 {
            let [down, along] = block.k.strides;
            let k = Matrix { strides: [along, down], ..block.k };
            // Scores in base 2, whose powers are cheaper.
            let scale = block.scale * LOG2_E;
            let strip = if block.rows() > LEAST_BLOCK { STRIP } else { CHUNK };
            for key in (0..keys).step_by(strip) {
                let [k, scores] = [k, scores].map(|matrix| part_from(matrix, 0, key));
                block.multiply(
                    [block.rows(), plan.d, strip.min(keys - key)],
                    scale,
                    [block.q, k, scores],
                );
            }
        }
    }
}

/// Adds the bias, if there is one, to the scores.
///
/// # Safety
/// The block is [valid](Block), and [`score`] has written its scores.
pub(super) unsafe fn add_bias<S: Simd, T: Lanes>(block: &Block<'_>) {
    let Some(bias) = block.bias else { return };
    let scores = block.matrix(Part::Scores, block.plan.score_pitch);
    S::vectorize(
        // SAFETY: a row's reach is at most the keys that it has scores for, and the bias has an element for
        // each key. Vectors are loaded only where the bias is packed.
        #[inline(always)]
        move || unsafe {
            for row in 0..block.rows() {
                let keys = block.reach(row);
                let scores = from_raw_parts_mut(element::<T::Real>(scores, row, 0), keys);
                if bias.strides[1] != 1 {
                    for (key, score) in scores.iter_mut().enumerate() {
                        let added = element::<T>(bias, row, key).read().widen();
                        *score = *score + added * T::Real::nearest(LOG2_E);
                    }
                    continue;
                }
                for_vectors::<Wide<T, S>>(
                    keys,
                    #[inline(always)]
                    |span| {
                        let added =
                            T::load_n::<S>(element(bias, row, span.start_in(keys)), span.lanes());
                        span.store(added.mul_add(splat(LOG2_E), span.load(scores)), scores);
                    },
                );
            }
        },
    );
}

/// Turns each row's scores into weights, zero for masked keys, and sets its factor to what makes them
/// sum to one, or to zero if it attends to nothing.
///
/// # Safety
/// The block is [valid](Block), and [`score`] has written its scores for vectors of `S`. `R` is the type
/// that is computed in, and there is a factor per row.
pub(super) unsafe fn weigh<S: Simd, R: Math>(block: &Block<'_>, factors: &mut [R]) {
    let (keys, lowest) = (block.keys(), R::nearest(f64::NEG_INFINITY));
    if keys == 0 {
        return factors.fill(R::default());
    }
    let scores = block.matrix(Part::Scores, block.plan.score_pitch);
    let padded = keys.next_multiple_of(R::Vector::<S>::LANES);
    // SAFETY: `score` has written `padded` scores in each of the block's rows, and the slice of one row is
    // dropped before the next is made.
    let scores = move |row| unsafe { from_raw_parts_mut(element::<R>(scores, row, 0), padded) };
    S::vectorize(
        #[inline(always)]
        move || {
            for (group, factors) in factors.chunks_mut(TOGETHER).enumerate() {
                let (first, mut maxes) = (group * TOGETHER, [R::default(); TOGETHER]);
                for (row, max) in (first..).zip(&mut maxes[..factors.len()]) {
                    let scores = scores(row);
                    hide(block, row, &mut scores[..keys]);
                    let found = largest::<R::Vector<S>>(
                        whole_vectors::<S, R>(scores),
                        #[inline(always)]
                        |span| span.load(scores),
                    );
                    // With no score above -inf, subtracting that would make NaNs.
                    *max = if found == lowest { R::default() } else { found };
                }
                for (i, factor) in factors.iter_mut().enumerate() {
                    let total = raise::<S, R>(scores(first + i), maxes[i]);
                    *factor = R::nearest(if total == 0.0 { 0.0 } else { 1.0 / total });
                }
            }
        },
    );
}

/// The length of a row that is padded to whole vectors, in a form that shows the compiler as much.
#[inline(always)]
fn whole_vectors<S: Simd, R: Math>(row: &[R]) -> usize {
    row.len() / R::Vector::<S>::LANES * R::Vector::<S>::LANES
}

/// Sets the scores of the keys that `row` does not attend to, whatever they are, to `-inf`.
#[inline(always)]
fn hide<R: Math>(block: &Block<'_>, row: usize, scores: &mut [R]) {
    let lowest = R::nearest(f64::NEG_INFINITY);
    let (reached, beyond) = scores.split_at_mut(block.reach(row));
    beyond.fill(lowest);
    if let Some(mask) = block.mask {
        mask.zip_row(
            row,
            reached,
            #[inline(always)]
            |score, attends| *score = if attends { *score } else { lowest },
        );
    }
}

/// Replaces each score of a padded row with `2^(score - max)`, and returns their sum.
#[inline(always)]
fn raise<S: Simd, R: Math>(scores: &mut [R], max: R) -> f64 {
    let max = R::Vector::<S>::splat(max);
    let [total] = sums::<R::Vector<S>, 1>(
        whole_vectors::<S, R>(scores),
        #[inline(always)]
        |span| {
            let weight = R::exp2_nonpositive::<S>(span.load(scores) - max);
            span.store(weight, scores);
            [weight]
        },
    );
    total
}
