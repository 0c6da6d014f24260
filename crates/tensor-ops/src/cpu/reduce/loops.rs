//! The loops that fold a slab into running results, along each result's elements or across the results.

#![forbid(unsafe_code)]

use tensor_core::Element;
use tensor_simd::{Real, Simd, Vector};

use super::folds::{FloatProduct, Fold, Folds, GROUP, Greatest, Total, beats};
use super::slab::Slab;
use crate::cpu::vectors::{Sum, for_vectors, splat, sums};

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

/// Multiplies each of `line` into a running product. Vectors do that unless a product leaves the normal numbers.
#[inline(always)]
fn multiply(values: &mut [u64], notes: &mut [u64], line: &[u64]) {
    let product = |value: u64, next: u64| f64::from_bits(value) * f64::from_bits(next);
    let is_plain = |(&value, &next): (&u64, &u64)| {
        product(value, next).is_normal() | !f64::from_bits(value).is_normal()
    };
    if values.iter().zip(line).fold(true, |all, pair| all & is_plain(pair)) {
        return values
            .iter_mut()
            .zip(line)
            .for_each(|(value, &next)| *value = product(*value, next).to_bits());
    }
    for ((value, note), &next) in values.iter_mut().zip(notes).zip(line) {
        FloatProduct::fold(value, note, next, 0);
    }
}

pub(super) fn product_across<S: Simd>(folds: &mut Folds, slab: &Slab<'_>, _: u64) {
    S::vectorize(
        #[inline(always)]
        move || {
            let results = &slab.extent.results;
            for line in slab.words() {
                multiply(
                    &mut folds.values[results.clone()],
                    &mut folds.notes[results.clone()],
                    line,
                );
            }
        },
    )
}

/// A long line is cut into chains that are multiplied side by side.
pub(super) fn product_along<S: Simd>(folds: &mut Folds, slab: &Slab<'_>, flip: u64) {
    const CHAINS: usize = 32;
    if slab.words().width() < 4 * CHAINS {
        return fold_along::<FloatProduct>(folds, slab, flip);
    }
    S::vectorize(
        #[inline(always)]
        move || {
            for (result, line) in (slab.extent.results.start..).zip(slab.words()) {
                let (mut values, mut notes) = ([FloatProduct::IDENTITY; CHAINS], [0; CHAINS]);
                let (whole, rest) = line.as_chunks::<CHAINS>();
                for factors in whole {
                    multiply(&mut values, &mut notes, factors);
                }
                multiply(&mut values, &mut notes, rest);
                for (value, note) in values.into_iter().zip(notes) {
                    FloatProduct::join(
                        &mut folds.values[result],
                        &mut folds.notes[result],
                        value,
                        note,
                    );
                }
            }
        },
    )
}

/// The place of the first element that `is_it`, or else the length. It tests a block at a time.
#[inline(always)]
pub(super) fn first_where<T: Copy>(line: &[T], is_it: impl Fn(T) -> bool) -> usize {
    const BLOCK: usize = 32;
    let (blocks, rest) = line.as_chunks::<BLOCK>();
    let found =
        |block: &[T]| block.iter().rev().fold(0u32, |bits, &x| bits << 1 | u32::from(is_it(x)));
    for (number, block) in blocks.iter().enumerate() {
        if block.iter().fold(false, |any, &x| any | is_it(x)) {
            return number * BLOCK + found(block).trailing_zeros() as usize;
        }
    }
    blocks.len() * BLOCK + rest.len().min(found(rest).trailing_zeros() as usize)
}

/// Vectors find the greatest element of each piece, and only the piece that wins is searched for its position.
pub(super) fn greatest_along<S: Simd, R: Real + Element, const POSITION: bool>(
    folds: &mut Folds,
    slab: &Slab<'_>,
    flip: u64,
) {
    const PIECE: usize = 1024;
    let sign = sign(flip);
    S::vectorize(
        #[inline(always)]
        move || {
            for (result, line) in (slab.extent.results.start..).zip(slab.lines::<R>()) {
                let (mut best, mut winner) = (f64::from_bits(folds.values[result]), None);
                for (number, piece) in line.chunks(PIECE).enumerate() {
                    let greatest = greatest::<R::Vector<S>>(piece, sign);
                    if beats(greatest, best) {
                        (best, winner) = (greatest, Some(number * PIECE));
                    }
                }
                folds.values[result] = best.to_bits();
                if POSITION && let Some(start) = winner {
                    let wanted = R::nearest(best * sign);
                    let within = first_where(&line[start..], |x| {
                        (x == wanted) | x.partial_cmp(&x).is_none()
                    });
                    folds.notes[result] = (slab.extent.positions.start + start + within) as u64;
                }
            }
        },
    )
}

/// The greatest of `sign` times each element, or NaN if there is one.
#[inline(always)]
fn greatest<V: Vector>(line: &[V::Elem], sign: f64) -> f64 {
    let (lowest, sign) = (splat::<V>(f64::NEG_INFINITY), splat::<V>(sign));
    let (mut tops, mut nans) = ([lowest; 4], [V::zero(); 4]);
    let mut blocks = line.chunks_exact(4 * V::LANES);
    for block in &mut blocks {
        for_vectors::<V>(
            4 * V::LANES,
            #[inline(always)]
            |span| {
                let (i, x) = (span.start_in(block.len()) / V::LANES, span.load(block));
                (tops[i], nans[i]) = ((x * sign).max(tops[i]), nans[i] + negative_part(x));
            },
        );
    }
    let (mut top, mut nan) =
        (tops[0].max(tops[1]).max(tops[2].max(tops[3])), nans[0] + nans[1] + (nans[2] + nans[3]));
    let rest = blocks.remainder();
    for_vectors::<V>(
        rest.len(),
        #[inline(always)]
        |span| {
            let x = span.load(rest);
            (top, nan) =
                ((x * sign).first_n(span.lanes(), lowest).max(top), nan + negative_part(x));
        },
    );
    if nan.all_lt(splat(1.0)) { top.largest().into() } else { f64::NAN }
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
