//! Uniform and normal elements from one word each, computed on vectors of f32.

use std::mem::MaybeUninit;

use tensor_simd::{Lanes, Simd, Vector, VectorF32, VectorU32, opaque};

use super::words::Chunk;
use crate::backend::{RandomArgs, Recipe};
use crate::coefficients::{COSINE, LOG, SINE};

/// The vectors that go through each step together, as one polynomial is a long chain.
const GROUP: usize = 6;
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
                normal::<S, T>(chunk, count, [mean as f32, deviation as f32], to);
            } else {
                unreachable!("{recipe:?} is not computed in f32");
            }
        },
    );
}

/// A polynomial of several vectors at once.
#[inline(always)]
fn horner<V: VectorF32, const N: usize>(x: [V; N], coefficients: &[f32], terms: usize) -> [V; N] {
    let mut sums = [V::splat(coefficients[terms - 1]); N];
    for &coefficient in coefficients[..terms - 1].iter().rev() {
        for i in 0..N {
            sums[i] = sums[i].fused(x[i], V::splat(coefficient));
        }
    }
    sums
}

/// Box and Muller's transform: of each two words, the first gives a signed radius and the second an
/// angle in half a turn. Three short passes keep the processor busier than one long chain would.
///
/// # Safety
/// The contract of [`Transform`](super::Transform).
#[inline(always)]
unsafe fn normal<S: Simd, T: Lanes<Real = f32>>(
    chunk: &Chunk,
    count: usize,
    [mean, deviation]: [f32; 2],
    to: *mut T,
) {
    const LOWEST: u32 = std::f32::consts::FRAC_1_SQRT_2.to_bits();
    let (splat, int, lanes) = (S::F32::splat, S::U32::splat, S::F32::LANES);
    let mut work = [const { MaybeUninit::<Chunk>::uninit() }; 2];
    // Each array has two vectors for each two of words.
    let [split, polar] = work.each_mut().map(|array| array.as_mut_ptr().cast::<f32>());
    let pairs = count.div_ceil(2 * GROUP * lanes) * GROUP;
    // SAFETY: a chunk is a whole number of groups, and each pass reads what the ones before wrote.
    unsafe {
        for at in (0..pairs).map(|pair| 2 * pair * lanes) {
            let from = chunk.0.as_ptr().add(at);
            let [first, second] = S::U32::load(from).unzip(S::U32::load(from.add(lanes)));
            let u = S::F32::from_i32(first.shr(1))
                .fused(splat(TWO_TO_MINUS_31), splat(TWO_TO_MINUS_31 / 2.0));
            // Splits `u` into a power of two and `1 + m`.
            let bits = u.to_bits() + int(1f32.to_bits() - LOWEST);
            (S::F32::from_bits((bits & int(0x7f_ffff)) + int(LOWEST)) - splat(1.0))
                .store(split.add(at));
            S::F32::from_i32(int(127) - bits.shr(23)).store(split.add(at + lanes));
            first.shl(31).store(polar.add(at).cast());
            (S::F32::from_i32(second) * splat(TWO_TO_MINUS_31)).store(polar.add(at + lanes));
        }
        for start in (0..pairs / GROUP).map(|group| 2 * group * GROUP * lanes) {
            let mut m = [splat(0.0); GROUP];
            for i in 0..GROUP {
                m[i] = S::F32::load(split.add(start + 2 * i * lanes));
            }
            // Unrolled, this gets reordered into one long chain after another, so its length is hidden.
            let log = horner(m, &LOG, opaque(LOG.len() as isize) as usize);
            for i in 0..GROUP {
                let at = start + 2 * i * lanes;
                let radius = m[i].fused(log[i], S::F32::load(split.add(at + lanes))).sqrt();
                (radius.to_bits() ^ S::U32::load(polar.add(at).cast())).store(polar.add(at).cast());
            }
        }
        for at in (0..pairs).map(|pair| 2 * pair * lanes) {
            let (radius, angle) =
                (S::F32::load(polar.add(at)), S::F32::load(polar.add(at + lanes)));
            let [cosine] = horner([angle * angle], &COSINE, COSINE.len());
            let [sine] = horner([angle * angle], &SINE, SINE.len());
            let even = (cosine * radius).fused(splat(deviation), splat(mean));
            let odd = (sine * (angle * radius)).fused(splat(deviation), splat(mean));
            let [front, back] = even.to_bits().zip(odd.to_bits());
            T::store::<S>(S::F32::from_bits(front), to.add(at));
            T::store::<S>(S::F32::from_bits(back), to.add(at + lanes));
        }
    }
}
