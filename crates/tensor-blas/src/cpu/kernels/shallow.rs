//! Products of so little depth that writing the result is most of the work. They write it row after row.

use tensor_simd::{Real, Simd, Vector};

use super::arguments::Tile;

/// The most depth of such a product.
pub const SHALLOW: usize = 4;

/// Gives the bits that a tile would.
///
/// # Safety
/// The contract of [`Tile`] for `repeat` rows and `last` columns, which are all that `b` needs to have. The depth is from
/// 1 to [`SHALLOW`].
pub unsafe fn shallow<S: Simd, T: Real>(tile: &mut Tile) {
    S::vectorize(
        #[inline(always)]
        // SAFETY: each arm has the tile's own depth.
        move || unsafe {
            match tile.depth {
                1 => rows::<T::Vector<S>, 1>(tile),
                2 => rows::<T::Vector<S>, 2>(tile),
                3 => rows::<T::Vector<S>, 3>(tile),
                _ => rows::<T::Vector<S>, SHALLOW>(tile),
            }
        },
    );
}

#[inline(always)]
unsafe fn rows<W: Vector, const K: usize>(tile: &mut Tile) {
    let (mut a, mut c, mut b) =
        (tile.a.cast::<W::Elem>(), tile.c.cast::<W::Elem>(), [tile.b.cast::<W::Elem>(); K]);
    let (n, lanes, is_plain) = (tile.last, W::LANES, tile.scale == 1.0 && !tile.add);
    let (scale, add, steps) =
        (W::splat(Real::nearest(tile.scale)), tile.add, [tile.a_step, tile.c_step]);
    // These stay zero until a sum is not finite.
    let mut seen = [W::zero(); 2];
    // SAFETY: every access is to one of the `repeat` rows, `K` terms and `n` columns.
    unsafe {
        for i in 1..K {
            b[i] = b[i - 1].byte_offset(tile.b_step);
        }
        for _ in 0..tile.repeat {
            let mut factors = [W::zero(); K];
            for i in 0..K {
                factors[i] = W::splat(a.add(i).read());
            }
            macro_rules! sum {
                ($at:expr, $count:expr) => {{
                    let mut sum = W::zero();
                    for i in 0..K {
                        sum = factors[i].mul_add(W::load_n(b[i].add($at), $count), sum);
                    }
                    sum
                }};
            }
            let mut at = 0;
            if is_plain && n >= 2 * lanes {
                // The last two vectors overlap those before them.
                while at < n {
                    at = at.min(n - 2 * lanes);
                    let (first, second) = (sum!(at, lanes), sum!(at + lanes, lanes));
                    first.store(c.add(at));
                    second.store(c.add(at + lanes));
                    seen = [seen[1], (first + second).mul_add(W::zero(), seen[0])];
                    at += 2 * lanes;
                }
            }
            while at < n {
                let count = lanes.min(n - at);
                let mut sum = sum!(at, count) * scale;
                if add {
                    sum = sum + W::load_n(c.add(at), count);
                }
                sum.store_n(c.add(at), count);
                seen = [seen[1], sum.mul_add(W::zero(), seen[0])];
                at += lanes;
            }
            (a, c) = (a.wrapping_byte_offset(steps[0]), c.wrapping_byte_offset(steps[1]));
        }
    }
    if tile.watch {
        tile.probe.see(&seen);
    }
}
