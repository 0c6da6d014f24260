//! The loops for integers and bools, which read each in its own width.

#![forbid(unsafe_code)]

use std::ops::{BitXor, Not};

use tensor_core::Element;
use tensor_simd::Simd;

use super::folds::{Fold, Folds, GROUP, GreatestInteger};
use super::loops::first_where;
use super::slab::Slab;

/// An integer type or bool.
pub(super) trait Whole:
    Element + Ord + Into<i64> + BitXor<Output = Self> + Not<Output = Self>
{
    const LEAST: Self;
}

macro_rules! whole {
    ($($type:ty: $least:expr),+) => {$(
        impl Whole for $type {
            const LEAST: Self = $least;
        }
    )+};
}

whole!(i32: i32::MIN, i64: i64::MIN, u8: 0, u32: 0, bool: false);

/// The lines of bytes whose sums fit 16 bits.
const BYTES: usize = 256;

pub(super) fn add_along<S: Simd, T: Whole>(folds: &mut Folds, slab: &Slab<'_>, _: u64) {
    S::vectorize(
        #[inline(always)]
        move || {
            for (sum, line) in
                folds.values[slab.extent.results.clone()].iter_mut().zip(slab.lines::<T>())
            {
                if size_of::<T>() > 1 {
                    *sum = line.iter().fold(*sum, |sum, &x| sum.wrapping_add_signed(x.into()));
                    continue;
                }
                for piece in line.chunks(BYTES << 16) {
                    let few = piece.iter().fold(0u32, |few, &x| few.wrapping_add(x.into() as u32));
                    *sum = sum.wrapping_add(few.into());
                }
            }
        },
    )
}

pub(super) fn add_across<S: Simd, T: Whole>(folds: &mut Folds, slab: &Slab<'_>, _: u64) {
    S::vectorize(
        #[inline(always)]
        move || {
            let (sums, mut lines) =
                (&mut folds.values[slab.extent.results.clone()], slab.lines::<T>());
            if size_of::<T>() > 1 {
                for line in lines {
                    for (sum, &x) in sums.iter_mut().zip(line) {
                        *sum = sum.wrapping_add_signed(x.into());
                    }
                }
                return;
            }
            while let Some(block) = lines.next_block(BYTES) {
                let mut few = [0u16; GROUP];
                for line in block {
                    for (few, &x) in few.iter_mut().zip(line) {
                        *few = few.wrapping_add(x.into() as u16);
                    }
                }
                sums.iter_mut().zip(few).for_each(|(sum, few)| *sum = sum.wrapping_add(few.into()));
            }
        },
    )
}

/// The bits that reverse the order of `T`s, if `flip` does so for i64s.
#[inline(always)]
fn turn<T: Whole>(flip: u64) -> T {
    if flip == 0 { T::default() } else { !T::default() }
}

/// A line is left as soon as it has given the greatest value that its type has.
pub(super) fn extreme_along<S: Simd, T: Whole, const POSITION: bool>(
    folds: &mut Folds,
    slab: &Slab<'_>,
    flip: u64,
) {
    let turn = turn::<T>(flip);
    S::vectorize(
        #[inline(always)]
        move || {
            for (result, line) in (slab.extent.results.start..).zip(slab.lines::<T>()) {
                let (mut best, mut place, mut start) = (T::LEAST, 0, 0);
                while start < line.len() && best != !T::LEAST {
                    // The first pieces are short, since a row of bools is often settled at once.
                    let end = line.len().min(start + start.clamp(128, 2048));
                    let greatest =
                        line[start..end].iter().fold(T::LEAST, |best, &x| best.max(x ^ turn));
                    if greatest > best {
                        (best, place) = (greatest, start);
                    }
                    start = end;
                }
                if POSITION {
                    place += first_where(&line[place..], |x| x == best ^ turn);
                }
                let (value, note) = (&mut folds.values[result], &mut folds.notes[result]);
                let position = (slab.extent.positions.start + place) as u64;
                GreatestInteger::fold(value, note, (best ^ turn).into() as u64 ^ flip, position);
            }
        },
    )
}

pub(super) fn extreme_across<S: Simd, T: Whole, const POSITION: bool>(
    folds: &mut Folds,
    slab: &Slab<'_>,
    flip: u64,
) {
    /// The lines whose numbers 16 bits hold.
    const PIECE: usize = 1 << 16;
    let (turn, mut lines, mut start) =
        (turn::<T>(flip), slab.lines::<T>(), slab.extent.positions.start);
    while let Some(piece) = lines.next_block(PIECE) {
        let (mut greatest, mut places) = ([T::LEAST; GROUP], [0u16; GROUP]);
        S::vectorize(
            #[inline(always)]
            || {
                for (number, line) in piece.enumerate() {
                    for ((best, place), &x) in greatest.iter_mut().zip(&mut places).zip(line) {
                        if POSITION {
                            *place = std::hint::select_unpredictable(
                                x ^ turn > *best,
                                number as u16,
                                *place,
                            );
                        }
                        *best = (x ^ turn).max(*best);
                    }
                }
            },
        );
        for ((result, best), place) in slab.extent.results.clone().zip(greatest).zip(places) {
            let (value, note) = (&mut folds.values[result], &mut folds.notes[result]);
            let position = (start + usize::from(place)) as u64;
            GreatestInteger::fold(value, note, (best ^ turn).into() as u64 ^ flip, position);
        }
        start += PIECE;
    }
}
