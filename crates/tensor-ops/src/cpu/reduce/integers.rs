//! The loops for integers and bools, which read each in its own width.

#![forbid(unsafe_code)]

use std::ops::{BitXor, Not};

use tensor_core::Element;
use tensor_simd::Simd;

use super::folds::{Fold, Folds, GreatestInteger, Room};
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

whole!(i8: i8::MIN, i32: i32::MIN, i64: i64::MIN, u8: 0, u32: 0, bool: false);

/// The lines of bytes whose sums fit 16 bits, which have a sign if the bytes do.
const BYTES: usize = 256;

pub(super) fn add_along<S: Simd, T: Whole>(folds: &mut Folds<'_>, slab: &Slab<'_>, _: u64) {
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
                    let few = if T::LEAST.into() < 0 { (few as i32).into() } else { few.into() };
                    *sum = sum.wrapping_add_signed(few);
                }
            }
        },
    )
}

pub(super) fn add_across<S: Simd, T: Whole>(folds: &mut Folds<'_>, slab: &Slab<'_>, _: u64) {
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
                let mut room = Room::new();
                let few = room.filled(sums.len(), 0u16);
                for line in block {
                    for (few, &x) in few.iter_mut().zip(line) {
                        *few = few.wrapping_add(x.into() as u16);
                    }
                }
                for (sum, &mut few) in sums.iter_mut().zip(few) {
                    let few = if T::LEAST.into() < 0 { (few as i16).into() } else { few.into() };
                    *sum = sum.wrapping_add_signed(few);
                }
            }
        },
    )
}

/// Four chains hide a multiplication's latency.
pub(super) fn multiply_along<T: Whole>(folds: &mut Folds<'_>, slab: &Slab<'_>, _: u64) {
    for (product, line) in
        folds.values[slab.extent.results.clone()].iter_mut().zip(slab.lines::<T>())
    {
        let (mut chains, (fours, rest)) = ([1i64; 4], line.as_chunks::<4>());
        for four in fours {
            chains = std::array::from_fn(|i| chains[i].wrapping_mul(four[i].into()));
        }
        let factors = chains.into_iter().chain(rest.iter().map(|&x| x.into()));
        *product = factors.fold(*product as i64, i64::wrapping_mul) as u64;
    }
}

pub(super) fn multiply_across<T: Whole>(folds: &mut Folds<'_>, slab: &Slab<'_>, _: u64) {
    let (products, mut lines) = (&mut folds.values[slab.extent.results.clone()], slab.lines::<T>());
    while lines.height() >= 4 {
        let four = [(); 4].map(|()| &lines.next().expect("there are four")[..products.len()]);
        for (i, product) in products.iter_mut().enumerate() {
            let factor = |product: i64, line: &&[T]| product.wrapping_mul(line[i].into());
            *product = four.iter().fold(*product as i64, factor) as u64;
        }
    }
    for line in lines {
        products
            .iter_mut()
            .zip(line)
            .for_each(|(product, &x)| *product = product.wrapping_mul(x.into() as u64));
    }
}

/// The bits that reverse the order of `T`s, if `flip` does so for i64s.
#[inline(always)]
fn turn<T: Whole>(flip: u64) -> T {
    if flip == 0 { T::default() } else { !T::default() }
}

/// A line is left as soon as it has given the greatest value that its type has.
pub(super) fn extreme_along<S: Simd, T: Whole, const POSITION: bool>(
    folds: &mut Folds<'_>,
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

/// The results that stay in registers together.
const CHUNK: usize = 32;

#[inline(always)]
fn chunk<T>(line: &[T], start: usize) -> &[T; CHUNK] {
    line[start..].first_chunk().expect("the chunk lies within the line")
}

pub(super) fn extreme_across<S: Simd, T: Whole, const POSITION: bool>(
    folds: &mut Folds<'_>,
    slab: &Slab<'_>,
    flip: u64,
) {
    /// The lines whose numbers 16 bits hold.
    const PIECE: usize = 1 << 16;
    /// The lines that a chunk passes while it is in registers.
    const BLOCK: usize = 8;
    let (turn, mut lines, mut start) =
        (turn::<T>(flip), slab.lines::<T>(), slab.extent.positions.start);
    while let Some(mut piece) = lines.next_block(PIECE) {
        let (mut rooms, width) = ((Room::new(), Room::new()), piece.width());
        let (greatest, places) = (rooms.0.filled(width, T::LEAST), rooms.1.filled(width, 0u16));
        let (bests, numbers) = (&mut *greatest, &mut *places);
        S::vectorize(
            #[inline(always)]
            move || {
                let take = |best: &mut T, place: &mut u16, x: T, number: usize| {
                    if POSITION {
                        *place = std::hint::select_unpredictable(
                            x ^ turn > *best,
                            number as u16,
                            *place,
                        );
                    }
                    *best = (x ^ turn).max(*best);
                };
                if width < CHUNK {
                    for (number, line) in piece.enumerate() {
                        (0..width)
                            .for_each(|i| take(&mut bests[i], &mut numbers[i], line[i], number));
                    }
                    return;
                }
                let mut first = 0;
                while let Some(block) = piece.next_block(BLOCK) {
                    // The last chunk overlaps the one before, and taking an element twice changes nothing.
                    for start in (0..width).step_by(CHUNK).map(|start| start.min(width - CHUNK)) {
                        let (mut best, mut place) = (*chunk(bests, start), *chunk(numbers, start));
                        for (number, line) in (first..).zip(block.clone()) {
                            let line = chunk(line, start);
                            for i in 0..CHUNK {
                                take(&mut best[i], &mut place[i], line[i], number);
                            }
                        }
                        bests[start..][..CHUNK].copy_from_slice(&best);
                        numbers[start..][..CHUNK].copy_from_slice(&place);
                    }
                    first += BLOCK;
                }
            },
        );
        for ((result, &mut best), &mut place) in
            slab.extent.results.clone().zip(greatest).zip(places)
        {
            let (value, note) = (&mut folds.values[result], &mut folds.notes[result]);
            let position = (start + usize::from(place)) as u64;
            GreatestInteger::fold(value, note, (best ^ turn).into() as u64 ^ flip, position);
        }
        start += PIECE;
    }
}
