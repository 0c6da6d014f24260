//! Folding packed elements into running results, which are f64 or i64 whatever the elements are.

use std::ops::Range;

use tensor_core::{DType, Isa};
use tensor_simd::{Portable, Real, Simd, Vector, dispatch};

use super::{GROUP, finds_position};
use crate::backend::Reduction;
use crate::cpu::vectors::{Sum, for_vectors, largest, splat, sums};

/// 2^-64, which leaves room to add as many floats as a tensor can have.
pub(super) const SHRINK: f64 = 1.0 / (1u128 << 64) as f64;

/// The running results of a group, as bits.
pub(super) struct Folds {
    pub(super) values: [u64; GROUP],
    /// A float sum's rounding error, the power of two that a float product lacks, or an extreme's
    /// position.
    pub(super) notes: [u64; GROUP],
}

impl Folds {
    #[inline(always)]
    pub(super) fn new() -> Folds {
        Folds { values: [0; GROUP], notes: [0; GROUP] }
    }
}

/// Packed lines, `pitch` elements apart. Each is some positions of one result or, across the
/// results, one position of them all.
pub(super) struct Slab {
    pub(super) first: *mut u8,
    pub(super) pitch: isize,
    pub(super) results: Range<usize>,
    pub(super) positions: Range<usize>,
    /// As [`Folder::flip`].
    pub(super) flip: u64,
}

impl Slab {
    /// The flip of floats, as a factor.
    fn sign(&self) -> f64 {
        if self.flip == 0 { 1.0 } else { -1.0 }
    }

    #[inline(always)]
    fn line<T>(&self, line: usize) -> *const T {
        self.first.cast::<T>().wrapping_offset(line as isize * self.pitch)
    }
}

/// The slab is readable, and has the type and direction that the function was chosen for.
type FoldSlab = unsafe fn(&mut Folds, &Slab);

/// The loops of one reduction.
pub(super) struct Folder {
    /// The type of a slab.
    pub(super) reads: DType,
    pub(super) fold: FoldSlab,
    /// Folds in the values and notes of a later part.
    pub(super) join: fn(&mut Folds, &[u64], &[u64]),
    /// The bits that reverse the order of values, for a minimum to be found as a maximum.
    pub(super) flip: u64,
    identity: u64,
    has_position: bool,
}

impl Folder {
    pub(super) fn new(isa: Isa, reduction: Reduction, dtype: DType, across: bool) -> Folder {
        use Reduction::*;
        let real = if dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let position = finds_position(reduction);
        let mut folder = match (reduction, dtype.is_float()) {
            (Sum | Mean, true) => Folder::of::<Total>(
                real,
                dispatch!(isa, S => match (real, across) {
                    (DType::F32, false) => sum_along::<S, f32>,
                    (DType::F32, true) => sum_across::<S, f32>,
                    (_, false) => sum_along::<S, f64>,
                    (_, true) => sum_across::<S, f64>,
                }),
            ),
            (Sum | Mean, false) => Folder::plain::<WrappingTotal>(DType::I64, across),
            (Product, true) => Folder::plain::<FloatProduct>(DType::F64, across),
            (Product, false) => Folder::plain::<WrappingProduct>(DType::I64, across),
            (_, true) => Folder::of::<Greatest>(
                real,
                match (real, across, position) {
                    (DType::F32, false, false) => {
                        dispatch!(isa, S => greatest_along::<S, f32, false>)
                    }
                    (DType::F32, false, true) => {
                        dispatch!(isa, S => greatest_along::<S, f32, true>)
                    }
                    (DType::F32, true, _) => dispatch!(isa, S => greatest_across::<S, f32>),
                    (_, false, _) => greatest_along::<Portable, f64, true>,
                    (_, true, _) => greatest_across::<Portable, f64>,
                },
            ),
            (_, false) => Folder::plain::<GreatestInteger>(DType::I64, across),
        };
        folder.has_position = position;
        if matches!(reduction, Min | Argmin) {
            folder.flip = if dtype.is_float() { 1 << 63 } else { u64::MAX };
        }
        folder
    }

    /// The slow sum of floats that cannot overflow, since it takes each term times [`SHRINK`].
    pub(super) fn shrunken_sum(across: bool) -> Folder {
        Folder::plain::<ShrunkenTotal>(DType::F64, across)
    }

    fn of<F: Fold>(reads: DType, fold: FoldSlab) -> Folder {
        let join = |folds: &mut Folds, values: &[u64], notes: &[u64]| {
            for (i, (&value, &note)) in values.iter().zip(notes).enumerate() {
                F::join(&mut folds.values[i], &mut folds.notes[i], value, note);
            }
        };
        Folder { reads, fold, join, flip: 0, identity: F::IDENTITY, has_position: false }
    }

    fn plain<F: Fold>(reads: DType, across: bool) -> Folder {
        Folder::of::<F>(reads, if across { fold_across::<F> } else { fold_along::<F> })
    }

    /// Empties `count` folds, whose first element will have this position.
    pub(super) fn start(&self, folds: &mut Folds, count: usize, position: usize) {
        folds.values[..count].fill(self.identity);
        folds.notes[..count].fill(if self.has_position { position as u64 } else { 0 });
    }
}

trait Fold {
    const IDENTITY: u64;
    fn fold(value: &mut u64, note: &mut u64, next: u64, position: u64);

    /// Folds in the value and the note of a later part.
    #[inline(always)]
    fn join(value: &mut u64, note: &mut u64, later: u64, later_note: u64) {
        Self::fold(value, note, later, later_note);
    }
}

macro_rules! fold {
    ($name:ident, $identity:expr, |$value:ident, $note:pat_param, $next:ident, $position:pat_param| $body:expr) => {
        struct $name;
        impl Fold for $name {
            const IDENTITY: u64 = $identity;
            #[inline(always)]
            fn fold($value: &mut u64, $note: &mut u64, $next: u64, $position: u64) {
                $body
            }
        }
    };
}

fold!(WrappingTotal, 0, |value, _, next, _| *value = value.wrapping_add(next));
fold!(WrappingProduct, 1, |value, _, next, _| *value = value.wrapping_mul(next));
fold!(Total, 0, |value, note, next, _| {
    let (before, term) = (f64::from_bits(*value), f64::from_bits(next) - f64::from_bits(*note));
    let excess = (before + term - before) - term;
    *value = (before + term).to_bits();
    *note = if excess.abs() < f64::INFINITY { excess.to_bits() } else { 0 };
});
fold!(ShrunkenTotal, 0, |value, note, next, _| {
    Total::fold(value, note, (f64::from_bits(next) * SHRINK).to_bits(), 0)
});
fold!(Greatest, f64::NEG_INFINITY.to_bits(), |value, note, next, position| {
    let wins = beats(f64::from_bits(next), f64::from_bits(*value));
    (*value, *note) = (if wins { next } else { *value }, if wins { position } else { *note });
});
fold!(GreatestInteger, i64::MIN as u64, |value, note, next, position| {
    let wins = next as i64 > *value as i64;
    (*value, *note) = (if wins { next } else { *value }, if wins { position } else { *note });
});

/// A product that moves powers of two into its note whenever it would leave the normal numbers.
struct FloatProduct;

impl Fold for FloatProduct {
    const IDENTITY: u64 = 1f64.to_bits();

    #[inline(always)]
    fn fold(value: &mut u64, note: &mut u64, next: u64, _: u64) {
        #[cold]
        fn split_product(a: f64, b: f64) -> (f64, i32) {
            let [(a, a_power), (b, b_power)] = [a, b].map(libm::frexp);
            (a * b, a_power + b_power)
        }
        let (before, factor) = (f64::from_bits(*value), f64::from_bits(next));
        let mut product = before * factor;
        if !product.is_normal() && before != 0.0 {
            let power;
            (product, power) = split_product(before, factor);
            *note = note.wrapping_add_signed(power.into());
        }
        *value = product.to_bits();
    }

    fn join(value: &mut u64, note: &mut u64, later: u64, later_note: u64) {
        Self::fold(value, note, later, 0);
        *note = note.wrapping_add(later_note);
    }
}

/// Whether `next` is greater, or the first NaN.
#[inline(always)]
fn beats(next: f64, best: f64) -> bool {
    (next > best) | (next.is_nan() & !best.is_nan())
}

unsafe fn fold_along<F: Fold>(folds: &mut Folds, slab: &Slab) {
    for (line, result) in slab.results.clone().enumerate() {
        let (mut value, mut note) = (folds.values[result], folds.notes[result]);
        // SAFETY: the contract of `FoldSlab`.
        let line =
            unsafe { std::slice::from_raw_parts(slab.line::<u64>(line), slab.positions.len()) };
        for (position, next) in slab.positions.clone().zip(line) {
            F::fold(&mut value, &mut note, next ^ slab.flip, position as u64);
        }
        (folds.values[result], folds.notes[result]) = (value, note);
    }
}

unsafe fn fold_across<F: Fold>(folds: &mut Folds, slab: &Slab) {
    let (results, flip) = (&slab.results, slab.flip);
    for (line, position) in slab.positions.clone().enumerate() {
        // SAFETY: the contract of `FoldSlab`.
        let line = unsafe { std::slice::from_raw_parts(slab.line::<u64>(line), results.len()) };
        let running =
            folds.values[results.clone()].iter_mut().zip(&mut folds.notes[results.clone()]);
        for ((value, note), next) in running.zip(line) {
            F::fold(value, note, next ^ flip, position as u64);
        }
    }
}

unsafe fn sum_along<S: Simd, R: Real>(folds: &mut Folds, slab: &Slab) {
    S::vectorize(
        #[inline(always)]
        move || {
            for result in slab.results.clone() {
                let from = slab.line::<R>(result - slab.results.start);
                let [sum] = sums(
                    slab.positions.len(),
                    // SAFETY: the contract of `FoldSlab`.
                    #[inline(always)]
                    |i, n| [unsafe { R::Vector::<S>::load_n(from.add(i), n) }],
                );
                Total::fold(&mut folds.values[result], &mut folds.notes[result], sum.to_bits(), 0);
            }
        },
    )
}

unsafe fn sum_across<S: Simd, R: Real>(folds: &mut Folds, slab: &Slab) {
    /// The elements of a result that are added plainly before they go into its [`Sum`].
    const BLOCK: usize = 8;
    S::vectorize(
        #[inline(always)]
        move || {
            let (count, len) = (slab.results.len(), slab.positions.len());
            let mut running = [[R::default(); GROUP]; 2];
            let [total, excess] = running.each_mut().map(|sums| sums.as_mut_ptr());
            let mut start = 0;
            while start < len {
                let (first, pitch, lines) =
                    (slab.line::<R>(start), slab.pitch, BLOCK.min(len - start));
                for_vectors::<R::Vector<S>>(
                    count,
                    // SAFETY: the contract of `FoldSlab`; `GROUP` is a whole number of vectors.
                    #[inline(always)]
                    |result, n| unsafe {
                        let mut block = R::Vector::<S>::zero();
                        for i in 0..lines as isize {
                            block = block + Vector::load_n(first.offset(i * pitch).add(result), n);
                        }
                        Sum::add_at(total.add(result), excess.add(result), block);
                    },
                );
                start += lines;
            }
            let values = &mut folds.values[slab.results.start..][..count];
            let notes = &mut folds.notes[slab.results.start..][..count];
            for (i, &sum) in running[0][..count].iter().enumerate() {
                Total::fold(&mut values[i], &mut notes[i], Into::<f64>::into(sum).to_bits(), 0);
            }
        },
    )
}

/// Vectors find the greatest element of a piece, and only one that wins is searched for its position.
unsafe fn greatest_along<S: Simd, R: Real, const POSITION: bool>(folds: &mut Folds, slab: &Slab) {
    const PIECE: usize = 512;
    let sign = slab.sign();
    S::vectorize(
        #[inline(always)]
        move || {
            for result in slab.results.clone() {
                let mut start = 0;
                while start < slab.positions.len() {
                    let len = PIECE.min(slab.positions.len() - start);
                    let from = slab.line::<R>(result - slab.results.start).wrapping_add(start);
                    let [nan] = sums(
                        len,
                        // SAFETY: the contract of `FoldSlab`.
                        #[inline(always)]
                        |i, n| [negative_part(unsafe { R::Vector::<S>::load_n(from.add(i), n) })],
                    );
                    let greatest = largest(
                        len,
                        // SAFETY: the contract of `FoldSlab`.
                        #[inline(always)]
                        |i, n| unsafe { R::Vector::<S>::load_n(from.add(i), n) } * splat(sign),
                    );
                    let greatest = if nan.is_nan() { nan } else { greatest.into() };
                    if beats(greatest, f64::from_bits(folds.values[result])) {
                        folds.values[result] = greatest.to_bits();
                        if POSITION {
                            // SAFETY: the contract of `FoldSlab`.
                            let piece = unsafe { std::slice::from_raw_parts(from, len) };
                            let less = |&&x: &&R| Into::<f64>::into(x) * sign < greatest;
                            let number = |&&x: &&R| !Into::<f64>::into(x).is_nan();
                            let before = match nan.is_nan() {
                                true => piece.iter().take_while(number).count(),
                                false => piece.iter().take_while(less).count(),
                            };
                            folds.notes[result] = (slab.positions.start + start + before) as u64;
                        }
                    }
                    start += len;
                }
            }
        },
    )
}

/// Vectors pass over NaN and only notice it, so a result that has one is searched for the first.
unsafe fn greatest_across<S: Simd, R: Real>(folds: &mut Folds, slab: &Slab) {
    /// The lines whose numbers a lane holds exactly.
    const PIECE: usize = 1 << 16;
    /// The lines that a vector passes while it is in registers.
    const BLOCK: usize = 8;
    let (count, pitch, sign) = (slab.results.len(), slab.pitch, slab.sign());
    for piece in (0..slab.positions.len()).step_by(PIECE) {
        let (first, len) = (slab.line::<R>(piece), PIECE.min(slab.positions.len() - piece));
        let mut running = [f64::NEG_INFINITY, 0.0, 0.0].map(|start| [R::nearest(start); GROUP]);
        let [greatest, lines, nans] = running.each_mut().map(|lanes| lanes.as_mut_ptr());
        S::vectorize(
            #[inline(always)]
            move || {
                for block in 0..len.div_ceil(BLOCK) {
                    for_vectors::<R::Vector<S>>(
                        count,
                        // SAFETY: the contract of `FoldSlab`; `GROUP` is a whole number of vectors.
                        #[inline(always)]
                        |at, n| unsafe {
                            let mut best = R::Vector::<S>::load(greatest.add(at));
                            let mut place = R::Vector::<S>::load(lines.add(at));
                            let mut nan = R::Vector::<S>::load(nans.add(at));
                            let mut line = splat::<R::Vector<S>>((block * BLOCK) as f64);
                            for i in block * BLOCK..len.min((block + 1) * BLOCK) {
                                let x = R::Vector::<S>::load_n(
                                    first.offset(i as isize * pitch).add(at),
                                    n,
                                ) * splat(sign);
                                place = best.select_lt(x, line, place);
                                (best, nan, line) =
                                    (x.max(best), nan + negative_part(x), line + splat(1.0));
                            }
                            best.store(greatest.add(at));
                            place.store(lines.add(at));
                            nan.store(nans.add(at));
                        },
                    );
                }
            },
        );
        for (at, result) in slab.results.clone().enumerate() {
            let [mut best, line, nan]: [f64; 3] = [0, 1, 2].map(|i| running[i][at].into());
            let mut line = line as usize;
            if nan.is_nan() {
                // SAFETY: the contract of `FoldSlab`.
                let read =
                    |i: usize| unsafe { first.offset(i as isize * pitch).add(at).read() }.into();
                (best, line) = (nan, (0..len).take_while(|&i| !f64::is_nan(read(i))).count());
            }
            let position = (slab.positions.start + piece + line) as u64;
            Greatest::fold(
                &mut folds.values[result],
                &mut folds.notes[result],
                best.to_bits(),
                position,
            );
        }
    }
}

/// These sum to NaN only if an element is NaN, since no two are infinite with opposite signs.
#[inline(always)]
fn negative_part<V: Vector>(x: V) -> V {
    V::zero().min(x)
}
