//! One row of `a` times a few long rows of `b`.

use tensor_simd::{Lanes, Real, Simd, Vector};

use super::arguments::Tile;
use super::lanes::Wide;

/// The rows of `b` that are read at once. More of them get less of the memory's bandwidth.
pub const STREAMS: usize = 6;

/// Gives the bits that a tile would, but each row has a load instruction of its own, which is what
/// the processor's prefetcher follows.
///
/// # Safety
/// The contract of [`Tile`] for one row and a depth of [`STREAMS`], over `repeat` adjacent panels of
/// `V` whole vectors.
pub unsafe fn streams<S: Simd, T: Lanes, const V: usize>(tile: &mut Tile) {
    S::vectorize(
        #[inline(always)]
        // SAFETY: the loops touch `STREAMS` elements of `a`, and `repeat` panels of `V` vectors in as
        // many rows of `b` and in one of `c`, which is what this kernel is given.
        move || unsafe {
            let (lanes, scale) =
                (Wide::<T, S>::LANES, Wide::<T, S>::splat(Real::nearest(tile.scale)));
            let (mut a, mut b) = ([Wide::<T, S>::zero(); STREAMS], [tile.b.cast::<T>(); STREAMS]);
            for row in 0..STREAMS {
                a[row] = Vector::splat(tile.a.cast::<T::Real>().add(row).read());
                b[row] = b[row].byte_offset(row as isize * tile.b_step);
            }
            let (c, add, watch) = (tile.c.cast::<T::Real>(), tile.add, tile.watch);
            for at in (0..tile.repeat).map(|panel| panel * V * lanes) {
                let mut sums = [Wide::<T, S>::zero(); V];
                for row in 0..STREAMS {
                    for v in 0..V {
                        sums[v] = a[row].mul_add(T::load::<S>(b[row].add(at + v * lanes)), sums[v]);
                    }
                }
                for v in 0..V {
                    let (c, sum) = (c.add(at + v * lanes), sums[v] * scale);
                    sums[v] = if add { sum + Vector::load(c) } else { sum };
                    sums[v].store(c);
                }
                if watch {
                    tile.probe.see(&sums);
                }
            }
        },
    );
}
