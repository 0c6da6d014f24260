//! The loops that fold a slab into running results, along each result's elements or across the results.

#![forbid(unsafe_code)]

use tensor_core::Element;
use tensor_simd::{MAX_LANES, Real, Simd, Vector};

use super::folds::{FloatProduct, Fold, Folds, Greatest, Room, Total, beats};
use super::slab::Slab;
use crate::cpu::vectors::{Sum, for_vectors, splat, sums};

/// A loop. Its last argument is the bits that reverse the order of values, for a minimum to be found as a
/// maximum, or else zero.
pub(super) type FoldSlab = fn(&mut Folds<'_>, &Slab<'_>, u64);

pub(super) fn fold_along<F: Fold>(folds: &mut Folds<'_>, slab: &Slab<'_>, flip: u64) {
    for (result, line) in slab.extent.results.clone().zip(slab.words()) {
        let (mut value, mut note) = (folds.values[result], folds.notes[result]);
        for (position, next) in slab.extent.positions.clone().zip(line) {
            F::fold(&mut value, &mut note, next ^ flip, position as u64);
        }
        (folds.values[result], folds.notes[result]) = (value, note);
    }
}

pub(super) fn fold_across<F: Fold>(folds: &mut Folds<'_>, slab: &Slab<'_>, flip: u64) {
    let results = &slab.extent.results;
    for (position, line) in slab.extent.positions.clone().zip(slab.words()) {
        let running =
            folds.values[results.clone()].iter_mut().zip(&mut folds.notes[results.clone()]);
        for ((value, note), next) in running.zip(line) {
            F::fold(value, note, next ^ flip, position as u64);
        }
    }
}

pub(super) fn sum_along<S: Simd, R: Real + Element>(
    folds: &mut Folds<'_>,
    slab: &Slab<'_>,
    _: u64,
) {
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

/// The running results for which there are whole vectors.
fn padded(count: usize) -> usize {
    count.next_multiple_of(MAX_LANES)
}

pub(super) fn sum_across<S: Simd, R: Real + Element>(
    folds: &mut Folds<'_>,
    slab: &Slab<'_>,
    _: u64,
) {
    /// The elements of a result that are added plainly before they go into its [`Sum`].
    const BLOCK: usize = 8;
    S::vectorize(
        #[inline(always)]
        move || {
            let mut lines = slab.lines::<R>();
            let count = lines.width();
            let mut rooms = [Room::new(), Room::new()];
            let [totals, excesses] =
                rooms.each_mut().map(|room| room.filled(padded(count), R::default()));
            while let Some(block) = lines.next_block(BLOCK) {
                for_vectors::<R::Vector<S>>(
                    count,
                    #[inline(always)]
                    |span| {
                        let mut sum = R::Vector::<S>::zero();
                        for i in 0..block.height() {
                            sum = sum + span.load(block.line(i));
                        }
                        Sum::add_at(span, totals, excesses, sum);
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

/// The running products that stay in registers together.
const CHAINS: usize = 16;

/// Multiplies `count` rows of factors into the running products. Vectors do that unless a product leaves the normal
/// numbers.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "iterator adapters may not be inlined")]
fn multiply<'a, R: Real>(
    values: &mut [u64; CHAINS],
    notes: &mut [u64],
    count: usize,
    row: impl Fn(usize) -> &'a [R; CHAINS],
) {
    let (mut products, mut least) = ([0.0; CHAINS], [f64::MAX; CHAINS]);
    for i in 0..CHAINS {
        products[i] = f64::from_bits(values[i]);
    }
    for factors in (0..count).map(&row) {
        for i in 0..CHAINS {
            products[i] *= factors[i].into();
            least[i] = if products[i].abs() < least[i] { products[i].abs() } else { least[i] };
        }
    }
    let mut is_plain = true;
    for i in 0..CHAINS {
        let stayed_normal = (least[i] >= f64::MIN_POSITIVE) & (products[i].abs() <= f64::MAX);
        is_plain &= stayed_normal | !f64::from_bits(values[i]).is_normal();
    }
    if is_plain {
        return (0..CHAINS).for_each(|i| values[i] = products[i].to_bits());
    }
    (0..count).for_each(|number| multiply_each(values, notes, row(number)));
}

#[inline(never)]
fn multiply_each<R: Real>(values: &mut [u64], notes: &mut [u64], factors: &[R]) {
    for ((value, note), &factor) in values.iter_mut().zip(notes).zip(factors) {
        FloatProduct::fold(value, note, factor.into().to_bits(), 0);
    }
}

pub(super) fn product_across<S: Simd, R: Real + Element>(
    folds: &mut Folds<'_>,
    slab: &Slab<'_>,
    _: u64,
) {
    S::vectorize(
        #[inline(always)]
        move || {
            let (results, mut lines) = (&slab.extent.results, slab.lines::<R>());
            let (chunks, rest) = folds.values[results.clone()].as_chunks_mut::<CHAINS>();
            let (notes, whole) = (&mut folds.notes[results.clone()], chunks.len() * CHAINS);
            while let Some(block) = lines.next_block(8) {
                for (number, values) in chunks.iter_mut().enumerate() {
                    let row = |i: usize| &block.line(i).as_chunks().0[number];
                    multiply(values, &mut notes[number * CHAINS..], block.height(), row);
                }
                block.for_each(|line| multiply_each(rest, &mut notes[whole..], &line[whole..]));
            }
        },
    )
}

/// A long line is cut into chains that are multiplied side by side.
pub(super) fn product_along<S: Simd, R: Real + Element>(
    folds: &mut Folds<'_>,
    slab: &Slab<'_>,
    _: u64,
) {
    S::vectorize(
        #[inline(always)]
        move || {
            for (result, mut line) in (slab.extent.results.start..).zip(slab.lines::<R>()) {
                let (mut value, mut note) = (folds.values[result], folds.notes[result]);
                if line.len() >= 4 * CHAINS {
                    let (mut values, mut notes) = ([FloatProduct::IDENTITY; CHAINS], [0; CHAINS]);
                    let (whole, rest) = line.as_chunks::<CHAINS>();
                    for block in whole.chunks(64) {
                        multiply(&mut values, &mut notes, block.len(), |i| &block[i]);
                    }
                    (0..CHAINS).for_each(|i| {
                        FloatProduct::join(&mut value, &mut note, values[i], notes[i])
                    });
                    line = rest;
                }
                for &factor in line {
                    FloatProduct::fold(&mut value, &mut note, factor.into().to_bits(), 0);
                }
                (folds.values[result], folds.notes[result]) = (value, note);
            }
        },
    )
}

/// The place of the first element that `is_it`, or else the length. It tests a block at a time.
#[inline(always)]
pub(super) fn first_where<T: Copy>(line: &[T], is_it: impl Fn(T) -> bool) -> usize {
    const BLOCK: usize = 32;
    let has_it = |block: &[T; BLOCK]| block.iter().fold(false, |any, &x| any | is_it(x));
    let skipped = line.as_chunks().0.iter().take_while(|block| !has_it(block)).count() * BLOCK;
    skipped + line[skipped..].iter().take_while(|&&x| !is_it(x)).count()
}

/// Vectors find the extreme of each piece, and only the piece that wins is searched for its position. `LEAST` says
/// whether there is a flip.
pub(super) fn greatest_along<
    S: Simd,
    R: Real + Element,
    const LEAST: bool,
    const POSITION: bool,
>(
    folds: &mut Folds<'_>,
    slab: &Slab<'_>,
    flip: u64,
) {
    const PIECE: usize = 1024;
    S::vectorize(
        #[inline(always)]
        move || {
            for (result, line) in (slab.extent.results.start..).zip(slab.lines::<R>()) {
                let (mut best, mut winner) = (f64::from_bits(folds.values[result]), None);
                for (number, piece) in line.chunks(PIECE).enumerate() {
                    let greatest = extreme::<R::Vector<S>, LEAST>(piece);
                    if beats(greatest, best) {
                        (best, winner) = (greatest, Some(number * PIECE));
                    }
                }
                folds.values[result] = best.to_bits();
                if POSITION && let Some(start) = winner {
                    let (wanted, line) = (R::nearest(best * sign(flip)), &line[start..]);
                    let within = match best.is_nan() {
                        true => line.iter().take_while(|&&x| !x.into().is_nan()).count(),
                        false => first_where(line, |x| x == wanted),
                    };
                    folds.notes[result] = (slab.extent.positions.start + start + within) as u64;
                }
            }
        },
    )
}

/// The greatest element, or the least one negated, or NaN if there is one.
#[inline(always)]
fn extreme<V: Vector, const LEAST: bool>(line: &[V::Elem]) -> f64 {
    let block = 4 * V::LANES;
    let worst = splat::<V>(if LEAST { f64::INFINITY } else { f64::NEG_INFINITY });
    let (mut bests, mut sums) = ([worst; 4], [V::zero(); 4]);
    let (blocks, short) =
        if line.len() < block { (0, line) } else { (line.len().div_ceil(block), &line[..0]) };
    // The last block overlaps the one before.
    for number in 0..blocks {
        let elements = &line[(number * block).min(line.len() - block)..][..block];
        for_vectors::<V>(
            block,
            #[inline(always)]
            |span| {
                let (i, x) = (span.start_in(block) / V::LANES, span.load(elements));
                (bests[i], sums[i]) = (better::<V, LEAST>(x, bests[i]), sums[i] + x);
            },
        );
    }
    for_vectors::<V>(
        short.len(),
        #[inline(always)]
        |span| {
            let x = span.load(short);
            (bests[0], sums[0]) =
                (better::<V, LEAST>(x.first_n(span.lanes(), worst), bests[0]), sums[0] + x);
        },
    );
    let [a, b, c, d] = bests;
    let best = better::<V, LEAST>(better::<V, LEAST>(a, b), better::<V, LEAST>(c, d));
    // Infinities of both signs also sum to NaN, so that only raises a doubt.
    let sure = negative_part(sums[0] + sums[1] + (sums[2] + sums[3])).all_lt(splat(1.0));
    if !sure && line.iter().any(|&x| x.into().is_nan()) {
        return f64::NAN;
    }
    (if LEAST { best * splat(-1.0) } else { best }).largest().into()
}

#[inline(always)]
fn better<V: Vector, const LEAST: bool>(a: V, b: V) -> V {
    if LEAST { a.min(b) } else { a.max(b) }
}

/// Vectors pass over NaN and only notice it, so a result that has one is searched for the first.
pub(super) fn greatest_across<S: Simd, R: Real + Element>(
    folds: &mut Folds<'_>,
    slab: &Slab<'_>,
    flip: u64,
) {
    /// The lines whose numbers a lane holds exactly.
    const PIECE: usize = 1 << 16;
    /// The lines that a vector passes while it is in registers.
    const BLOCK: usize = 8;
    let (sign, mut all, mut start) = (sign(flip), slab.lines::<R>(), slab.extent.positions.start);
    while let Some(piece) = all.next_block(PIECE) {
        let (mut rooms, mut starts) =
            ([Room::new(), Room::new(), Room::new()], [f64::NEG_INFINITY, 0.0, 0.0].into_iter());
        let mut running = rooms.each_mut().map(|room| {
            room.filled(padded(piece.width()), R::nearest(starts.next().unwrap_or(0.0)))
        });
        let ([greatest, places, nans], mut lines) = (&mut running, piece.clone());
        S::vectorize(
            #[inline(always)]
            move || {
                let mut first = 0;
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
