//! Dot products of a few rows of `a` with a few columns of `b`, both packed along the depth.

use tensor_simd::{Lanes, Real, Simd, Vector, prefetch_l2};

use super::ahead::LINE;
use super::arguments::Tile;
use super::lanes::Wide;

pub const DOT_COLUMNS: usize = 4;
const MOST_SUMS: usize = 16;
const LINES_AHEAD: usize = 64;

/// Each lane sums its own elements in order, and then the lanes are added as a balanced tree.
///
/// # Safety
/// The contract of [`Tile`], except that `b` is `last` columns of
/// `depth` adjacent elements, `b_step` apart, and that the probe does not see what `c` held.
pub unsafe fn dots<S: Simd, T: Lanes, const R: usize>(tile: &mut Tile) {
    S::vectorize(
        #[inline(always)]
        move || {
            loop {
                // SAFETY: `Tile` requires valid operands at each repeat, and `advance` stops after the last.
                unsafe { once::<S, T, R>(tile) };
                if !tile.advance() {
                    break;
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn once<S: Simd, T: Lanes, const R: usize>(tile: &mut Tile) {
    let lanes = Wide::<T, S>::LANES;
    let mut sums = [Wide::<T, S>::zero(); MOST_SUMS];
    // SAFETY: loads stop at `depth` in each of the `R` rows and `last` columns that the tile has.
    // Missing columns repeat the last one, and are not stored.
    unsafe {
        let mut a = [tile.a.cast::<T::Real>(); R];
        let mut b = [tile.b.cast::<T>(); DOT_COLUMNS];
        for row in 1..R {
            a[row] = a[row - 1].byte_offset(tile.a_step);
        }
        for column in 1..DOT_COLUMNS {
            b[column] = b[column - 1].byte_offset(if column < tile.last { tile.b_step } else { 0 });
        }
        macro_rules! step {
            ($at:expr, $count:expr) => {
                let mut from_a = [Wide::<T, S>::zero(); R];
                for row in 0..R {
                    from_a[row] = Vector::load_n(a[row].add($at), $count);
                }
                for column in 0..DOT_COLUMNS {
                    let from_b = T::load_n::<S>(b[column].add($at), $count);
                    for row in 0..R {
                        let sum = &mut sums[row * DOT_COLUMNS + column];
                        *sum = from_a[row].mul_add(from_b, *sum);
                    }
                }
            };
        }
        let whole = tile.depth - tile.depth % lanes;
        let mut at = 0;
        // One row waits for memory. A half type has few enough cache lines that asking for them pays.
        if const { R == 1 && size_of::<T>() == 2 } {
            let line = LINE / size_of::<T>();
            while at + line <= whole {
                for column in b {
                    prefetch_l2(column.wrapping_add(at + LINES_AHEAD * line).cast::<u8>());
                }
                for _ in 0..line / lanes {
                    step!(at, lanes);
                    at += lanes;
                }
            }
        }
        while at < whole {
            step!(at, lanes);
            at += lanes;
        }
        if whole < tile.depth {
            step!(whole, tile.depth - whole);
        }

        let mut count = R * DOT_COLUMNS;
        for _ in 0..lanes.ilog2() {
            for i in 0..count.div_ceil(2) {
                sums[i] = sums[2 * i].add_pairs(sums[(2 * i + 1).min(count - 1)]);
            }
            count = count.div_ceil(2);
        }
        let mut totals = [T::Real::default(); MOST_SUMS];
        let scale = Wide::<T, S>::splat(Real::nearest(tile.scale));
        for i in 0..count {
            sums[i] = sums[i] * scale;
            sums[i].store(totals.as_mut_ptr().add(i * lanes));
        }
        if tile.watch {
            tile.probe.see(&sums[..count]);
        }
        for row in 0..R {
            let c = tile.c.offset(row as isize * tile.c_step).cast::<T::Real>();
            let totals = &totals[row * DOT_COLUMNS..][..DOT_COLUMNS];
            for (column, &total) in totals.iter().enumerate() {
                if column < tile.last {
                    let c = c.byte_offset(column as isize * tile.c_column);
                    c.write(if tile.add { total + c.read() } else { total });
                }
            }
        }
    }
}
