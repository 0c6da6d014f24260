//! Philox on vectors.
//!
//! Each word of the state has a pair of lanes to itself, so that a product's low half is already
//! where the next round wants it. What the odd lanes hold is never used.

use tensor_simd::{MAX_LANES, Simd, VectorU32};

use crate::philox::{BLOCKS, MULTIPLIERS, ROUNDS, block, halves, round_key};

/// The words in a chunk: a multiple of what every instruction set makes or transforms at once.
pub const WORDS: usize = 384;
/// Independent states in flight, to hide the multiplier's latency. Three fit in 16 registers.
const STATES: usize = 3;

#[repr(align(64))]
pub struct Chunk(pub [u32; WORDS]);

/// Writes at least the first `count` words from the block `first` on.
pub fn generate<S: Simd>(seed: u64, stream: u64, first: u64, count: usize, chunk: &mut Chunk) {
    let [low, high] = halves(first % BLOCKS);
    if low.checked_add((WORDS / 4) as u32).is_none() {
        // The counter carries within this chunk, which the vectors leave to this rare case.
        for (index, words) in (first..).zip(chunk.0.as_chunks_mut().0) {
            *words = block(seed, stream, index);
        }
        return;
    }
    let keys: [_; ROUNDS] = std::array::from_fn(|round| round_key(seed, round));
    S::vectorize(
        #[inline(always)]
        move || {
            let (splat, lanes) = (S::U32::splat, S::U32::LANES);
            // The blocks go to the lanes in the order that weaving them undoes.
            let order: [u32; MAX_LANES] =
                std::array::from_fn(|i| (i / 4 + i / 2 % 2 * (lanes / 4)) as u32);
            // SAFETY: the array covers a vector.
            let mut counter = unsafe { S::U32::load(order.as_ptr()) } + splat(low);
            let (multipliers, stream) =
                ([splat(MULTIPLIERS[0]), splat(MULTIPLIERS[1])], halves(stream));
            let step = 2 * lanes * STATES;
            for words in chunk.0.chunks_exact_mut(step).take(count.div_ceil(step)) {
                let mut states =
                    [[counter, splat(high), splat(stream[0]), splat(stream[1])]; STATES];
                for state in &mut states {
                    state[0] = counter;
                    counter = counter + splat(lanes as u32 / 2);
                }
                for key in &keys {
                    for x in &mut states {
                        let (first, second) =
                            (x[0].mul_even(multipliers[0]), x[2].mul_even(multipliers[1]));
                        *x = [
                            second.odd_to_even() ^ (x[1] ^ splat(key[0])),
                            second,
                            first.odd_to_even() ^ (x[3] ^ splat(key[1])),
                            first,
                        ];
                    }
                }
                for i in 0..STATES {
                    let [front, back] = S::U32::weave_even(states[i]);
                    // SAFETY: `words` has two vectors for each state.
                    unsafe {
                        front.store(words.as_mut_ptr().add(2 * i * lanes));
                        back.store(words.as_mut_ptr().add((2 * i + 1) * lanes));
                    }
                }
            }
        },
    );
}
