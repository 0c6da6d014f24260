//! Permutations. Each element goes through a keyed bijection on its own, so any part can be computed alone.

use std::ops::Range;

use tensor_simd::Simd;

use crate::backend::PermutationArgs;
use crate::philox::MULTIPLIERS;

/// The elements that go through the rounds together.
const BATCH: usize = 512;
/// Those that the rounds hold in registers.
const LANES: usize = 64;

#[inline(always)]
fn mix(x: u32, key: u32) -> u32 {
    let x = (x ^ key).wrapping_mul(MULTIPLIERS[0]);
    let x = (x ^ x >> 15).wrapping_mul(MULTIPLIERS[1]);
    x ^ x >> 16
}

/// Writes the elements in `range`.
///
/// # Safety
/// `args.out` is packed i64s on the host, and nothing else uses those in `range`.
pub(super) unsafe fn write<S: Simd>(args: &PermutationArgs<'_>, range: Range<usize>) {
    let (len, to, bits) = (args.out.shape()[0], args.out.ptr().cast::<u64>(), args.bits());
    let [low_mask, high_mask] = bits.map(|bits| u32::MAX >> (32 - bits));
    S::vectorize(
        #[inline(always)]
        move || {
            // Each pending element's place, and the two halves of its value so far.
            let (mut places, mut lows, mut highs) = ([0; BATCH], [0u32; BATCH], [0u32; BATCH]);
            let (mut next, mut pending) = (range.start, 0);
            while next < range.end || pending > 0 {
                while next < range.end && pending < BATCH {
                    (places[pending], lows[pending]) = (next, next as u32 & low_mask);
                    highs[pending] = (next as u64 >> bits[0]) as u32;
                    (next, pending) = (next + 1, pending + 1);
                }
                let groups = lows
                    .as_chunks_mut::<LANES>()
                    .0
                    .iter_mut()
                    .zip(highs.as_chunks_mut::<LANES>().0);
                for (low, high) in groups.take(pending.div_ceil(LANES)) {
                    for keys in args.keys.as_chunks::<2>().0 {
                        for i in 0..LANES {
                            high[i] = high[i].wrapping_add(mix(low[i], keys[0])) & high_mask;
                            low[i] = low[i].wrapping_add(mix(high[i], keys[1])) & low_mask;
                        }
                    }
                }
                for i in 0..std::mem::take(&mut pending) {
                    let value = u64::from(highs[i]) << bits[0] | u64::from(lows[i]);
                    // SAFETY: the place is in `range`. A value that is too large is written over in a later turn.
                    unsafe { to.add(places[i]).write(value) };
                    (places[pending], lows[pending], highs[pending]) =
                        (places[i], lows[i], highs[i]);
                    pending += usize::from(value >= len as u64);
                }
            }
        },
    )
}
