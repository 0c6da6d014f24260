//! A small product whose sums each run in order, so that a row's bits do not depend on the number of rows. Those of
//! `tensor-blas` choose their order by the shape.

use std::ops::Range;

use tensor_simd::{Lanes, Simd, Vector};

use crate::cpu::vectors::Wide;

/// A matrix with adjacent columns.
#[derive(Clone, Copy)]
pub(super) struct Pitched<T> {
    pub first: *mut T,
    pub pitch: isize,
}

impl<T: Copy> Pitched<T> {
    pub fn new(first: *mut T, pitch: usize) -> Self {
        Pitched { first, pitch: pitch as isize }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> *mut T {
        self.first.wrapping_offset((row as isize).wrapping_mul(self.pitch))
    }

    /// The part from this row on.
    #[inline(always)]
    pub fn from(self, row: usize) -> Self {
        Pitched { first: self.row(row), pitch: self.pitch }
    }
}

/// The terms of a product, and its three matrices.
struct Product<C: Lanes> {
    terms: Range<usize>,
    a: Pitched<C::Real>,
    b: Pitched<C>,
    c: Pitched<C::Real>,
}

/// Sums these terms of `a b` into `[rows, columns]` of `c`, from zero if they are the first.
///
/// # Safety
/// `a` and `b` have those terms, written. The rows of `b` and `c` are padded to whole vectors. `c` is this thread's
/// own, and is written unless the terms are the first.
pub(super) unsafe fn multiply<S: Simd, C: Lanes>(
    [rows, columns]: [usize; 2],
    terms: Range<usize>,
    a: Pitched<C::Real>,
    b: Pitched<C>,
    c: Pitched<C::Real>,
) {
    S::vectorize(
        #[inline(always)]
        // SAFETY: no band is taller than the rows that are left.
        move || unsafe {
            let (mut row, vectors) = (0, columns.div_ceil(Wide::<C, S>::LANES));
            while row < rows {
                let product = &Product { terms: terms.clone(), a: a.from(row), b, c: c.from(row) };
                row += match rows - row {
                    6.. => band::<S, C, 6, 2>(product, vectors),
                    4.. => band::<S, C, 4, 2>(product, vectors),
                    3 => band::<S, C, 3, 4>(product, vectors),
                    2 => band::<S, C, 2, 4>(product, vectors),
                    _ => band::<S, C, 1, 4>(product, vectors),
                };
            }
        },
    )
}

/// Computes `ROWS` rows, and gives that number.
///
/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn band<S: Simd, C: Lanes, const ROWS: usize, const VECTORS: usize>(
    product: &Product<C>,
    vectors: usize,
) -> usize {
    // SAFETY: no tile is wider than the vectors that are left.
    unsafe {
        for tile_index in 0..vectors / VECTORS {
            tile::<S, C, ROWS, VECTORS>(product, tile_index * VECTORS);
        }
        for vector in vectors / VECTORS * VECTORS..vectors {
            tile::<S, C, ROWS, 1>(product, vector);
        }
    }
    ROWS
}

/// # Safety
/// As for [`multiply`], and there are `VECTORS` from `first` on.
#[inline(always)]
unsafe fn tile<S: Simd, C: Lanes, const ROWS: usize, const VECTORS: usize>(
    product: &Product<C>,
    first: usize,
) {
    let Product { ref terms, a, b, c } = *product;
    let lanes = Wide::<C, S>::LANES;
    let mut sums = [[Wide::<C, S>::zero(); VECTORS]; ROWS];
    // SAFETY: each access is to one of the tile's rows, vectors and terms.
    unsafe {
        if terms.start > 0 {
            for (r, sums) in sums.iter_mut().enumerate() {
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum = Vector::load(c.row(r).add((first + v) * lanes));
                }
            }
        }
        for term in terms.clone() {
            let (left, right) = (a.first.add(term), b.row(term).add(first * lanes));
            // The shorter side stays in registers, since there is no room for both.
            if ROWS < VECTORS {
                let mut lefts = [Wide::<C, S>::zero(); ROWS];
                for (r, to) in lefts.iter_mut().enumerate() {
                    *to = Vector::splat(left.offset(r as isize * a.pitch).read());
                }
                for v in 0..VECTORS {
                    let right = C::load::<S>(right.add(v * lanes));
                    for (sums, left) in sums.iter_mut().zip(lefts) {
                        sums[v] = left.mul_add(right, sums[v]);
                    }
                }
            } else {
                let mut rights = [Wide::<C, S>::zero(); VECTORS];
                for (v, to) in rights.iter_mut().enumerate() {
                    *to = C::load::<S>(right.add(v * lanes));
                }
                for (r, sums) in sums.iter_mut().enumerate() {
                    let left = Wide::<C, S>::splat(left.offset(r as isize * a.pitch).read());
                    for (sum, right) in sums.iter_mut().zip(rights) {
                        *sum = left.mul_add(right, *sum);
                    }
                }
            }
        }
        for (r, sums) in sums.iter().enumerate() {
            for (v, sum) in sums.iter().enumerate() {
                sum.store(c.row(r).add((first + v) * lanes));
            }
        }
    }
}
