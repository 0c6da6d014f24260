//! Uniform and normal elements from one word each, computed on vectors of f32.

use tensor_simd::{Lanes, Simd, Vector, VectorF32, VectorU32};

use super::words::Chunk;
use crate::backend::{RandomArgs, Recipe};
use crate::coefficients::{LOG, QUANTILE};

/// The vectors that go through each step together, as one polynomial is a long chain.
const GROUP: usize = 4;
const TWO_TO_MINUS_31: f32 = 1.0 / (1u32 << 31) as f32;
const SIGN: u32 = 1 << 31;

/// # Safety
/// The contract of [`Transform`](super::Transform).
pub unsafe fn transform<S: Simd, T: Lanes<Real = f32>>(
    args: &RandomArgs<'_>,
    chunk: &Chunk,
    count: usize,
    to: *mut u8,
) {
    let (from, to, lanes, recipe) = (chunk.0.as_ptr(), to.cast::<T>(), S::F32::LANES, args.recipe);
    S::vectorize(
        #[inline(always)]
        // SAFETY: a chunk is a whole number of groups.
        move || unsafe {
            let splat = S::F32::splat;
            if let Recipe::Uniform { middle, radius, least, most } = recipe {
                let [middle, radius, least, most] = [middle, radius, least, most].map(|x| x as f32);
                for at in (0..count).step_by(lanes) {
                    let top =
                        (S::U32::load(from.add(at)) & S::U32::splat(!0xff)) ^ S::U32::splat(SIGN);
                    let x = (S::F32::from_i32(top) * splat(TWO_TO_MINUS_31))
                        .fused(splat(radius), splat(middle));
                    T::store::<S>(x.max(splat(least)).min(splat(most)), to.add(at));
                }
            } else if let Recipe::Normal { mean, deviation } = recipe {
                for at in (0..count).step_by(GROUP * lanes) {
                    let mut words = [S::U32::splat(0); GROUP];
                    for i in 0..GROUP {
                        words[i] = S::U32::load(from.add(at + i * lanes));
                    }
                    let z = standard_normal::<S::F32>(words);
                    for i in 0..GROUP {
                        let x = z[i].fused(splat(deviation as f32), splat(mean as f32));
                        T::store::<S>(x, to.add(at + i * lanes));
                    }
                }
            } else {
                unreachable!("{recipe:?} is not computed in f32");
            }
        },
    );
}

#[inline(always)]
fn horner<V: VectorF32, const N: usize>(x: [V; GROUP], coefficients: [f32; N]) -> [V; GROUP] {
    let mut sums = [V::splat(coefficients[N - 1]); GROUP];
    for power in (0..N - 1).rev() {
        for i in 0..GROUP {
            sums[i] = sums[i].fused(x[i], V::splat(coefficients[power]));
        }
    }
    sums
}

/// The top bit of a word is the sign, and the rest is the probability `p` of both tails beyond `z`.
/// With `x = 1 - p`, `z / x` is nearly linear in `t = sqrt(8 - log2(1 - x^2))`, so one polynomial
/// covers the centre and the tails with no branch.
#[inline(always)]
fn standard_normal<V: VectorF32>(words: [V::Bits; GROUP]) -> [V; GROUP] {
    const LOWEST: u32 = std::f32::consts::FRAC_1_SQRT_2.to_bits();
    let (splat, int) = (V::splat, V::Bits::splat);
    let [mut x, mut m, mut t] = [[V::zero(); GROUP]; 3];
    for i in 0..GROUP {
        let p = V::from_i32(words[i] & int(!SIGN))
            .fused(splat(TWO_TO_MINUS_31), splat(TWO_TO_MINUS_31 / 2.0));
        x[i] = V::from_bits((splat(1.0) - p).to_bits() ^ (words[i] & int(SIGN)));
        // Splits `1 - x^2` into a power of two and `1 + m`.
        let bits = (p * (splat(2.0) - p)).to_bits() + int(1f32.to_bits() - LOWEST);
        m[i] = V::from_bits((bits & int(0x7f_ffff)) + int(LOWEST)) - splat(1.0);
        t[i] = V::from_i32(int(127 + 8) - bits.shr(23));
    }
    let log = horner(m, LOG);
    for i in 0..GROUP {
        t[i] = m[i].fused(log[i], t[i]).sqrt() - splat(4.5);
    }
    let mut z = horner(t, QUANTILE);
    for i in 0..GROUP {
        z[i] = z[i] * x[i];
    }
    z
}
