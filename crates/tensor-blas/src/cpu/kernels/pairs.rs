//! Products on the processor's bf16 dot product.
//!
//! That instruction takes denormal inputs and sums as zero. So each operand is searched for its least
//! magnitude, and a panel where that could matter gets tiles that do the same sums in f32. Wherever
//! nothing is denormal the two kinds of tile give the same bits, so how threads divide a product does
//! not show.
#![cfg_attr(not(any(target_arch = "x86_64", test)), allow(dead_code))]

use tensor_simd::{MAX_LANES, Simd, Vector, VectorF32, VectorU32};

use super::arguments::TileKernel;
use super::tile::Feed;
use crate::cpu::product::Matrix;

/// The kernels for pairs of bf16 that are neighbours in depth.
pub struct Pairs {
    /// `tiles[v][r]` has `v + 1` vectors and `r + 1` rows.
    pub(super) tiles: &'static [&'static [TileKernel]],
    /// The same for operands that the instruction would flush. They are slower.
    pub(super) widening_tiles: &'static [&'static [TileKernel]],
    pub interleave: unsafe fn(Matrix, [usize; 2], Matrix) -> LeastExponent,
    pub search: unsafe fn(Matrix, [usize; 2]) -> LeastExponent,
}

impl Pairs {
    /// The tiles, by rows, for a panel of this many vectors.
    #[inline]
    pub fn tiles_for(
        &self,
        vectors: usize,
        LeastExponent(a): LeastExponent,
        LeastExponent(b): LeastExponent,
    ) -> &'static [TileKernel] {
        // A bf16 with the biased exponent `e` is a multiple of 2^(e - 134). If every product is a multiple
        // of the least normal f32, 2^-126, then so is every sum of them.
        let stays_normal = a > 0 && b > 0 && a + b >= 2 * 134 - 126;
        (if stays_normal { self.tiles } else { self.widening_tiles })[vectors - 1]
    }
}

/// No element of a block, zeros apart, has a smaller biased exponent than this.
#[derive(Clone, Copy)]
pub struct LeastExponent(u16);

/// The least nonzero magnitude so far in each half of each lane, plus `0x7fff`. As i16, that keeps the
/// order of the magnitudes, and makes zero the greatest.
#[derive(Clone, Copy)]
struct LeastKeys<U>(U);

impl<U: VectorU32> LeastKeys<U> {
    const MAGNITUDES: u32 = 0x7fff_7fff;

    #[inline(always)]
    fn new() -> Self {
        LeastKeys(U::splat(Self::MAGNITUDES))
    }

    #[inline(always)]
    fn see(&mut self, pairs: U) {
        let magnitudes = U::splat(Self::MAGNITUDES);
        self.0 = self.0.min_halves((pairs & magnitudes) + magnitudes);
    }

    #[inline(always)]
    fn exponent(self) -> LeastExponent {
        let mut keys = [i16::MAX; 2 * MAX_LANES];
        // SAFETY: the array covers a vector.
        unsafe { self.0.store(keys.as_mut_ptr().cast()) };
        let below_least = keys.into_iter().fold(i16::MAX, i16::min) as u16 ^ 0x8000;
        LeastExponent(below_least >> 7)
    }
}

/// Turns each two rows of bf16 into a row of pairs.
///
/// # Safety
/// `from` is `[rows, columns]` of bf16 in packed rows of whole vectors. `to` has half as many rows,
/// rounded up, of 32-bit pairs.
pub unsafe fn interleave<S: Simd>(
    from: Matrix,
    [rows, columns]: [usize; 2],
    to: Matrix,
) -> LeastExponent {
    S::vectorize(
        #[inline(always)]
        // SAFETY: every access is to a row and a vector of the block.
        move || unsafe {
            let mut least = LeastKeys::new();
            for row in (0..rows).step_by(2) {
                let (even, odd) =
                    (from.at(row, 0).ptr.cast::<u16>(), from.at(row + 1, 0).ptr.cast::<u16>());
                let to = to.at(row / 2, 0).ptr.cast::<f32>();
                for column in (0..columns).step_by(S::U32::LANES) {
                    let mut pairs = S::U32::load_u16(even.add(column));
                    if row + 1 < rows {
                        pairs = pairs | S::U32::load_u16(odd.add(column)).shl(16);
                    }
                    least.see(pairs);
                    S::F32::from_bits(pairs).store(to.add(column));
                }
            }
            least.exponent()
        },
    )
}

/// # Safety
/// `block` is `[rows, columns]` of bf16 in packed rows.
pub unsafe fn search<S: Simd>(block: Matrix, [rows, columns]: [usize; 2]) -> LeastExponent {
    let step = 2 * S::U32::LANES;
    S::vectorize(
        #[inline(always)]
        // SAFETY: every access is to elements of a row.
        move || unsafe {
            let mut least = LeastKeys::new();
            for row in (0..rows).map(|row| block.at(row, 0).ptr.cast::<u16>()) {
                if columns < step {
                    let mut padded = [0u16; 2 * MAX_LANES];
                    padded.as_mut_ptr().copy_from_nonoverlapping(row, columns);
                    least.see(S::U32::load(padded.as_ptr().cast()));
                    continue;
                }
                // The last vector may overlap the one before it.
                for column in (0..columns).step_by(step) {
                    least.see(S::U32::load(row.add(column.min(columns - step)).cast()));
                }
            }
            least.exponent()
        },
    )
}

/// Both operands hold a pair in the place of each f32, and the instruction multiplies them.
pub struct DotProduct;

impl Feed for DotProduct {
    type Stored = f32;

    #[inline(always)]
    unsafe fn enter<S: Simd>(f: impl FnOnce()) {
        // SAFETY: these kernels are in a table only for processors with the extension.
        unsafe { S::vectorize_bf16(f) }
    }

    #[inline(always)]
    unsafe fn multiply_add<S: Simd>(a: S::F32, b: S::F32, sum: S::F32) -> S::F32 {
        // SAFETY: a kernel calls this inside `enter`.
        unsafe { sum.dot_bf16(a, b) }
    }
}

/// The same pairs, multiplied as f32 in the instruction's order.
pub struct Widening;

impl Feed for Widening {
    type Stored = f32;

    #[inline(always)]
    unsafe fn enter<S: Simd>(f: impl FnOnce()) {
        S::vectorize(f);
    }

    #[inline(always)]
    unsafe fn multiply_add<S: Simd>(a: S::F32, b: S::F32, sum: S::F32) -> S::F32 {
        let ([a_upper, a_lower], [b_upper, b_lower]) = (a.widen_pairs(), b.widen_pairs());
        a_lower.mul_add(b_lower, a_upper.mul_add(b_upper, sum))
    }
}
