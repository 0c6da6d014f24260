//! The elements that are computed one at a time, in f64 or in integers.

use tensor_core::Element;

use super::words::Chunk;
use crate::backend::{RandomArgs, Recipe};
use crate::philox::{join, philox};
use crate::quantile::{LEAST, MOST, quantile};

const TWO_TO_MINUS_52: f64 = f64::EPSILON;

/// # Safety
/// The contract of [`Transform`](super::Transform).
pub unsafe fn transform<T: Element>(
    args: &RandomArgs<'_>,
    chunk: &Chunk,
    count: usize,
    to: *mut u8,
) {
    // SAFETY: `to` is writable for the chunk's elements, and `i` is below their count.
    let write = |i: usize, value: T| unsafe { to.cast::<T>().add(i).write(value) };
    let bits = |i: usize| join(chunk.0[2 * i], chunk.0[2 * i + 1]);
    match args.recipe {
        Recipe::Bernoulli { threshold } => {
            let (zero, one) = (false.cast(), true.cast());
            for (i, &word) in chunk.0[..count].iter().enumerate() {
                write(i, std::hint::select_unpredictable(u64::from(word) < threshold, one, zero));
            }
        }
        Recipe::UniformInt { least, count: values } => {
            for i in 0..count {
                let block = chunk.0.as_chunks().0[i / 2];
                write(
                    i,
                    least.wrapping_add_unsigned(below(values, args.seed, block, i % 2)).cast(),
                );
            }
        }
        Recipe::Uniform { middle, radius, least, most } => {
            for i in 0..count {
                let v = (bits(i) >> 11) as i64 as f64 * TWO_TO_MINUS_52 - 1.0;
                write(i, clamp(v * radius + middle, least, most).cast());
            }
        }
        Recipe::Normal { mean, deviation } => {
            (0..count)
                .for_each(|i| write(i, (quantile(open_unit(bits(i))) * deviation + mean).cast()));
        }
        Recipe::TruncatedNormal { mean, deviation, below, mass, least, most } => {
            for i in 0..count {
                let z = quantile(clamp(open_unit(bits(i)) * mass + below, LEAST, MOST));
                write(i, clamp(z * deviation + mean, least, most).cast());
            }
        }
    }
}

/// Unlike `f64::clamp`, this gives a bound's own zero where the two compare equal, as vectors do.
#[inline]
fn clamp(x: f64, least: f64, most: f64) -> f64 {
    let x = if x > least { x } else { least };
    if x < most { x } else { most }
}

/// The middle of one of 2^52 equal parts of (0, 1).
#[inline]
fn open_unit(bits: u64) -> f64 {
    ((bits >> 12) as i64 as f64 + 0.5) * TWO_TO_MINUS_52
}

/// A number below `count`, from one half of a block, by Lemire's multiplication. The few values that
/// would bias it are replaced by encrypting the block again, so no other element is affected.
#[inline]
fn below(count: u64, seed: u64, mut block: [u32; 4], half: usize) -> u64 {
    loop {
        let bits = join(block[2 * half], block[2 * half + 1]);
        if count == 0 {
            return bits;
        }
        let (low, high) = bits.carrying_mul(count, 0);
        if low >= count || low >= count.wrapping_neg() % count {
            return high;
        }
        block = philox(seed, block);
    }
}
