//! Running results, which are f64 or i64 whatever the elements are, and how each takes in an element.

use std::mem::MaybeUninit;

/// The most results in a group. Their elements at one position are then a page of f32s, which memory streams well.
pub(super) const GROUP: usize = 1024;
/// 2^-64, which leaves room to add as many floats as a tensor can have.
pub(super) const SHRINK: f64 = 1.0 / (1u128 << 64) as f64;

/// Room on the stack for a number for each result of a group. Only the part that is used is written.
#[repr(align(64))]
pub(super) struct Room<T>([MaybeUninit<T>; GROUP]);

impl<T: Copy> Room<T> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Room([const { MaybeUninit::uninit() }; _])
    }

    #[inline(always)]
    pub(super) fn filled(&mut self, count: usize, value: T) -> &mut [T] {
        self.0[..count].fill(MaybeUninit::new(value));
        // SAFETY: these elements have just been written.
        unsafe { self.0[..count].assume_init_mut() }
    }
}

/// The running results of a group, as bits.
pub(super) struct Folds<'a> {
    pub(super) values: &'a mut [u64],
    /// A float sum's rounding error, the power of two that a float product lacks, or an extreme's
    /// position.
    pub(super) notes: &'a mut [u64],
}

/// The rule that takes one more element into a running result.
pub(in crate::cpu) trait Fold {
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
        pub(super) struct $name;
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
pub(in crate::cpu) struct FloatProduct;

impl FloatProduct {
    /// The product that a value and its note stand for.
    #[inline(always)]
    pub(in crate::cpu) fn value(value: u64, note: u64) -> f64 {
        /// Any larger power takes every float out of range.
        const FARTHEST: i64 = 2200;
        let value = f64::from_bits(value);
        match note as i64 {
            0 => value,
            power if power < -FARTHEST && value.is_finite() => 0f64.copysign(value),
            power if power > FARTHEST && value.is_normal() => f64::INFINITY.copysign(value),
            power => libm::scalbn(value, power.clamp(-FARTHEST, FARTHEST) as i32),
        }
    }
}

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
        if !product.is_normal() && before.is_normal() {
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
pub(super) fn beats(next: f64, best: f64) -> bool {
    (next > best) | (next.is_nan() & !best.is_nan())
}
