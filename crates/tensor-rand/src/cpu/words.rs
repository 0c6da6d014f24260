//! Philox on vectors, a block in each lane.

use tensor_simd::{MAX_LANES, Simd, VectorU32, opaque};

use crate::philox::{BLOCKS, MULTIPLIERS, ROUNDS, block, halves, round_key};

/// The words in a chunk: a multiple of what every instruction set makes or transforms at once.
pub const WORDS: usize = 384;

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
    let [stream_low, stream_high] = halves(stream);
    let (counter, words) = ([low, high, stream_low, stream_high], &mut chunk.0);
    S::vectorize(
        #[inline(always)]
        || match S::REGISTERS {
            32 => blocks::<S::U32, 3>(&keys, counter, count, words),
            _ => blocks::<S::U32, 2>(&keys, counter, count, words),
        },
    );
}

/// `N` states are in flight at once, to hide the multiplier's latency.
#[inline(always)]
fn blocks<V: VectorU32, const N: usize>(
    keys: &[[u32; 2]; ROUNDS],
    first: [u32; 4],
    count: usize,
    words: &mut [u32; WORDS],
) {
    // The blocks go to the lanes in the order that zipping them undoes.
    let order: [u32; MAX_LANES] = std::array::from_fn(|i| (i / 4 + i % 4 * (V::LANES / 4)) as u32);
    // SAFETY: the array covers a vector.
    let mut counter = unsafe { V::load(order.as_ptr()) } + V::splat(first[0]);
    let step = 4 * V::LANES * N;
    for words in words.chunks_exact_mut(step).take(count.div_ceil(step)) {
        let mut states = [[counter, V::splat(first[1]), V::splat(first[2]), V::splat(first[3])]; N];
        for state in &mut states {
            state[0] = counter;
            counter = counter + V::splat(V::LANES as u32);
        }
        // What the first rounds do to constant words leaves the outer loop. The others stay a loop,
        // since unrolled they get reordered into one long chain after another.
        round(&mut states, &keys[0]);
        round(&mut states, &keys[1]);
        for key in &keys[2..opaque(ROUNDS as isize) as usize] {
            round(&mut states, key);
        }
        for i in 0..N {
            let [a, b, c, d] = states[i];
            let (even, odd) = (a.zip(c), b.zip(d));
            let woven = [even[0].zip(odd[0]), even[1].zip(odd[1])];
            for j in 0..4 {
                // SAFETY: `words` has four vectors for each state.
                unsafe {
                    woven[j / 2][j % 2].store(words.as_mut_ptr().add((4 * i + j) * V::LANES))
                };
            }
        }
    }
}

#[inline(always)]
fn round<V: VectorU32, const N: usize>(states: &mut [[V; 4]; N], key: &[u32; 2]) {
    for x in states {
        let [low_0, high_0] = x[0].mul_wide(MULTIPLIERS[0]);
        let [low_2, high_2] = x[2].mul_wide(MULTIPLIERS[1]);
        *x = [high_2 ^ (x[1] ^ V::splat(key[0])), low_2, high_0 ^ (x[3] ^ V::splat(key[1])), low_0];
    }
}
