//! The integer sums of one group, for a tile of rows and columns. They are exact.
//!
//! A narrow set sums in 16 bits, which holds 16 products of a byte and 4 bits. With the middle of the weights' range
//! taken off, it also holds 16 products with 5 bits, or 8 with 6. It has no room for 8 bits, so for those it widens
//! both sides to 16 bits, and multiplies in *pairs*.

use std::mem::MaybeUninit;

use tensor_simd::{ByteDot, Simd, VectorU32};

use super::activations::{Activations, records};
use super::chunk::step;
use crate::panels::{GROUPS, LINE, PANEL, STEPS};

/// No vector has fewer than four lanes.
pub(super) const MOST_VECTORS: usize = PANEL / 4;

pub(super) type Words<D> = <<D as ByteDot>::Simd as Simd>::U32;
/// A vector for each row of a tile and each vector of a panel's columns.
pub(super) type Grid<V, const ROWS: usize> = [[V; MOST_VECTORS]; ROWS];

/// Whether `D` multiplies in pairs by integers of this many bits.
pub(super) const fn in_pairs<D: ByteDot>(bits: usize) -> bool {
    records::<D>(bits) == 2
}

/// The lines of a group once it is unpacked: one for each step, or in pairs two, and one for their own products.
pub(super) const fn unpacked_lines<D: ByteDot>(bits: usize) -> usize {
    if in_pairs::<D>(bits) { 2 * STEPS + 1 } else { STEPS }
}

/// A chunk's integers, as the products take them.
#[repr(align(64))]
pub(super) struct Unpacked(pub MaybeUninit<[u8; GROUPS * (2 * STEPS + 1) * LINE]>);

/// A step's even bytes and its odd ones, in 16 bits each.
#[inline(always)]
fn widened<D: ByteDot>(step: Words<D>) -> [Words<D>; 2] {
    let mask = Words::<D>::splat(0x00ff_00ff);
    [step & mask, step.shr(8) & mask]
}

/// Unpacks a chunk once, for all the tiles that will read it.
///
/// # Safety
/// `chunk` has this many groups of integers with `BITS` bits.
#[inline(always)]
pub(super) unsafe fn unpack<D: ByteDot, const BITS: usize>(
    chunk: *const u8,
    groups: usize,
    to: &mut Unpacked,
) {
    for group in 0..groups {
        for vector in 0..PANEL / Words::<D>::LANES {
            // SAFETY: the vector is within a line of the group, and there is room for a whole chunk.
            unsafe {
                let at = 4 * vector * Words::<D>::LANES;
                let to =
                    to.0.as_mut_ptr()
                        .cast::<u8>()
                        .add(group * unpacked_lines::<D>(BITS) * LINE + at);
                let mut own = Words::<D>::splat(0);
                for index in 0..STEPS {
                    let words = step::<D::Simd>(BITS, chunk.add(group * BITS * LINE + at), index);
                    if in_pairs::<D>(BITS) {
                        let [even, odd] = widened::<D>(words);
                        even.store(to.add(2 * index * LINE).cast());
                        odd.store(to.add((2 * index + 1) * LINE).cast());
                        own = D::add_pair_products(own, even, odd);
                    } else {
                        words.store(to.add(index * LINE).cast());
                    }
                }
                if in_pairs::<D>(BITS) {
                    own.store(to.add(2 * STEPS * LINE).cast());
                }
            }
        }
    }
}

/// Adds the products of `count` steps from `first` on to the sums.
///
/// # Safety
/// `integers` is a group with `BITS` bits, which may be `UNPACKED`. `activations` is that group of the first row.
#[inline(always)]
pub(super) unsafe fn add_bytes<
    D: ByteDot,
    const BITS: usize,
    const UNPACKED: bool,
    const ROWS: usize,
>(
    integers: *const u8,
    activations: *const Activations,
    [first, count]: [usize; 2],
    sums: &mut Grid<Words<D>, ROWS>,
) {
    let (lanes, int) = (Words::<D>::LANES, Words::<D>::splat);
    for index in first..first + count {
        // SAFETY: the step is the group's, each vector is within a line, and each row has its activations.
        unsafe {
            let mut weights = [int(0); MOST_VECTORS];
            for (v, weights) in weights[..PANEL / lanes].iter_mut().enumerate() {
                *weights = step::<D::Simd>(
                    if UNPACKED { 8 } else { BITS },
                    integers.add(4 * v * lanes),
                    index,
                );
                if D::SIGNED && BITS == 8 {
                    *weights = *weights ^ int(0x8080_8080);
                }
            }
            for (r, sums) in sums.iter_mut().enumerate() {
                let values = int((*activations.add(r * GROUPS)).values[index]);
                for v in 0..PANEL / lanes {
                    sums[v] = D::add_products(sums[v], weights[v], values);
                }
            }
        }
    }
}

/// The sums of a group of 8 bits, in pairs. Each row has two [`Activations`] for it.
///
/// Unpacked weights take Winograd's form, `(w0 + a1) (w1 + a0) - w0 w1 - a0 a1`. That has as many instructions, but half
/// the multiplications, for which a core has fewer units.
///
/// # Safety
/// As for [`add_bytes`].
#[inline(always)]
pub(super) unsafe fn sum_pairs<D: ByteDot, const UNPACKED: bool, const ROWS: usize>(
    integers: *const u8,
    activations: *const Activations,
) -> Grid<Words<D>, ROWS> {
    let (lanes, int) = (Words::<D>::LANES, Words::<D>::splat);
    let mut sums = [[int(0); MOST_VECTORS]; ROWS];
    // SAFETY: each line is the group's, each vector is within a line, and each row has its activations.
    unsafe {
        for (r, sums) in sums.iter_mut().enumerate() {
            let start = int((*activations.add(2 * r * GROUPS)).starts[usize::from(UNPACKED)]);
            for (v, sum) in sums[..PANEL / lanes].iter_mut().enumerate() {
                let own = integers.wrapping_add(2 * STEPS * LINE + 4 * v * lanes);
                *sum = if UNPACKED { start - Words::<D>::load(own.cast()) } else { start };
            }
        }
        for index in 0..STEPS {
            let mut weights = [[int(0); 2]; MOST_VECTORS];
            for (v, weights) in weights[..PANEL / lanes].iter_mut().enumerate() {
                let first = integers.add(4 * v * lanes);
                *weights = match UNPACKED {
                    true => [
                        step::<D::Simd>(8, first, 2 * index),
                        step::<D::Simd>(8, first, 2 * index + 1),
                    ],
                    false => widened::<D>(step::<D::Simd>(8, first, index)),
                };
            }
            for (r, sums) in sums.iter_mut().enumerate() {
                let row = activations.add(2 * r * GROUPS);
                let (even, odd) = (int((*row).values[index]), int((*row.add(1)).values[index]));
                for (sum, &[w0, w1]) in sums[..PANEL / lanes].iter_mut().zip(&weights) {
                    *sum = match UNPACKED {
                        true => D::add_pair_products(
                            *sum,
                            D::add_halves(w0, odd),
                            D::add_halves(w1, even),
                        ),
                        false => {
                            D::add_pair_products(D::add_pair_products(*sum, w0, even), w1, odd)
                        }
                    };
                }
            }
        }
    }
    sums
}
