//! The loops that fold a slab into running results, along each result's elements or across the results.

#![forbid(unsafe_code)]

use tensor_core::Element;
use tensor_simd::{Real, Simd, Vector};

use super::folds::{Fold, Folds, GROUP, Greatest, Total, beats};
use super::slab::Slab;
use crate::cpu::vectors::{Sum, for_vectors, largest, splat, sums};

/// A loop. Its last argument is the bits that reverse the order of values, for a minimum to be found as a
/// maximum, or else zero.
pub(super) type FoldSlab = fn(&mut Folds, &Slab<'_>, u64);

pub(super) fn fold_along<F: Fold>(folds: &mut Folds, slab: &Slab<'_>, flip: u64) {
    for (result, line) in slab.extent.results.clone().zip(slab.words()) {
        let (mut value, mut note) = (folds.values[result], folds.notes[result]);
        for (position, next) in slab.extent.positions.clone().zip(line) {
            F::fold(&mut value, &mut note, next ^ flip, position as u64);
        }
        (folds.values[result], folds.notes[result]) = (value, note);
    }
}

pub(super) fn fold_across<F: Fold>(folds: &mut Folds, slab: &Slab<'_>, flip: u64) {
    let results = &slab.extent.results;
    for (position, line) in slab.extent.positions.clone().zip(slab.words()) {
        let running =
            folds.values[results.clone()].iter_mut().zip(&mut folds.notes[results.clone()]);
        for ((value, note), next) in running.zip(line) {
            F::fold(value, note, next ^ flip, position as u64);
        }
    }
}

pub(super) fn sum_along<S: Simd, R: Real + Element>(folds: &mut Folds, slab: &Slab<'_>, _: u64) {
    S::vectorize(
        #[inline(always)]
        move || {
            for (result, line) in (slab.extent.results.start..).zip(slab.lines::<R>()) {
                let [sum] = sums::<R::Vector<S>, 1>(
                    line.len(),
                    #[inline(always)]
                    |span| [span.load(line)],
                );
                Total::fold(&mut folds.values[result], &mut folds.notes[result], sum.to_bits(), 0);
            }
        },
    )
}

pub(super) fn sum_across<S: Simd, R: Real + Element>(folds: &mut Folds, slab: &Slab<'_>, _: u64) {
    /// The elements of a result that are added plainly before they go into its [`Sum`].
    const BLOCK: usize = 8;
    S::vectorize(
        #[inline(always)]
        move || {
            let mut lines = slab.lines::<R>();
            let count = lines.width();
            assert!(count <= GROUP);
            let (mut totals, mut excesses) = ([R::default(); GROUP], [R::default(); GROUP]);
            while let Some(block) = lines.next_block(BLOCK) {
                for_vectors::<R::Vector<S>>(
                    count,
                    #[inline(always)]
                    |span| {
                        let mut sum = R::Vector::<S>::zero();
                        for i in 0..block.height() {
                            sum = sum + span.load(block.line(i));
                        }
                        Sum::add_at(span, &mut totals, &mut excesses, sum);
                    },
                );
            }
            let values = &mut folds.values[slab.extent.results.start..][..count];
            let notes = &mut folds.notes[slab.extent.results.start..][..count];
            for (i, &sum) in totals[..count].iter().enumerate() {
                Total::fold(&mut values[i], &mut notes[i], Into::<f64>::into(sum).to_bits(), 0);
            }
        },
    )
}

/// Vectors find the greatest element of a piece, and only one that wins is searched for its position.
pub(super) fn greatest_along<S: Simd, R: Real + Element, const POSITION: bool>(
    folds: &mut Folds,
    slab: &Slab<'_>,
    flip: u64,
) {
    const PIECE: usize = 512;
    let sign = sign(flip);
    S::vectorize(
        #[inline(always)]
        move || {
            for (result, line) in (slab.extent.results.start..).zip(slab.lines::<R>()) {
                for (number, piece) in line.chunks(PIECE).enumerate() {
                    let [nan] = sums::<R::Vector<S>, 1>(
                        piece.len(),
                        #[inline(always)]
                        |span| [negative_part(span.load(piece))],
                    );
                    let greatest = largest::<R::Vector<S>>(
                        piece.len(),
                        #[inline(always)]
                        |span| span.load(piece) * splat(sign),
                    );
                    let greatest = if nan.is_nan() { nan } else { greatest.into() };
                    if beats(greatest, f64::from_bits(folds.values[result])) {
                        folds.values[result] = greatest.to_bits();
                        if POSITION {
                            let less = |&&x: &&R| Into::<f64>::into(x) * sign < greatest;
                            let is_number = |&&x: &&R| !Into::<f64>::into(x).is_nan();
                            let before = match nan.is_nan() {
                                true => piece.iter().take_while(is_number).count(),
                                false => piece.iter().take_while(less).count(),
                            };
                            let start = slab.extent.positions.start + number * PIECE;
                            folds.notes[result] = (start + before) as u64;
                        }
                    }
                }
            }
        },
    )
}

/// Vectors pass over NaN and only notice it, so a result that has one is searched for the first.
pub(super) fn greatest_across<S: Simd, R: Real + Element>(
    folds: &mut Folds,
    slab: &Slab<'_>,
    flip: u64,
) {
    /// The lines whose numbers a lane holds exactly.
    const PIECE: usize = 1 << 16;
    /// The lines that a vector passes while it is in registers.
    const BLOCK: usize = 8;
    let (sign, mut all, mut start) = (sign(flip), slab.lines::<R>(), slab.extent.positions.start);
    while let Some(piece) = all.next_block(PIECE) {
        let mut running = [f64::NEG_INFINITY, 0.0, 0.0].map(|start| [R::nearest(start); GROUP]);
        let ([greatest, places, nans], mut lines) = (&mut running, piece.clone());
        S::vectorize(
            #[inline(always)]
            move || {
                let mut first = 0;
                assert!(lines.width() <= GROUP);
                while let Some(block) = lines.next_block(BLOCK) {
                    for_vectors::<R::Vector<S>>(
                        block.width(),
                        #[inline(always)]
                        |span| {
                            let whole = span.padded();
                            let (mut best, mut place) = (whole.load(greatest), whole.load(places));
                            let (mut nan, mut number) = (whole.load(nans), splat(first as f64));
                            for i in 0..block.height() {
                                let x = span.load(block.line(i)) * splat(sign);
                                place = best.select_lt(x, number, place);
                                (best, nan, number) =
                                    (x.max(best), nan + negative_part(x), number + splat(1.0));
                            }
                            whole.store(best, greatest);
                            whole.store(place, places);
                            whole.store(nan, nans);
                        },
                    );
                    first += BLOCK;
                }
            },
        );
        for (at, result) in slab.extent.results.clone().enumerate() {
            let [mut best, place, nan]: [f64; 3] = [0, 1, 2].map(|i| running[i][at].into());
            let mut place = place as usize;
            if nan.is_nan() {
                let numbers = piece.clone().take_while(|line| !f64::is_nan(line[at].into()));
                (best, place) = (nan, numbers.count());
            }
            let (value, note) = (&mut folds.values[result], &mut folds.notes[result]);
            Greatest::fold(value, note, best.to_bits(), (start + place) as u64);
        }
        start += PIECE;
    }
}

/// The flip of floats, as a factor.
fn sign(flip: u64) -> f64 {
    if flip == 0 { 1.0 } else { -1.0 }
}

/// These sum to NaN only if an element is NaN, since no two are infinite with opposite signs.
#[inline(always)]
fn negative_part<V: Vector>(x: V) -> V {
    V::zero().min(x)
}
