//! How fast threads can read memory, which is the most that decoding could reach.

use std::hint::black_box;
use std::time::Instant;

/// The words that each thread reads, which no cache holds.
const WORDS: usize = 32 << 20;
/// Several long streams get more of the bandwidth than one.
const STREAMS: usize = 4;
const LINE: usize = 8;

/// Bytes a second over all the threads, in the median of a few passes.
pub fn measure(threads: usize) -> f64 {
    let buffers = vec![vec![1u64; WORDS]; threads];
    let pass = |_| {
        let start = Instant::now();
        std::thread::scope(|scope| {
            for buffer in &buffers {
                scope.spawn(|| black_box(sum(black_box(buffer))));
            }
        });
        (threads * WORDS * size_of::<u64>()) as f64 / start.elapsed().as_secs_f64()
    };
    support::race::quartiles((0..7).map(pass))[1]
}

fn sum(words: &[u64]) -> u64 {
    let (lines, mut sums) = (words.as_chunks::<LINE>().0, [0u64; LINE]);
    let length = lines.len() / STREAMS;
    for at in 0..length {
        for stream in 0..STREAMS {
            let line = lines[stream * length + at];
            sums = std::array::from_fn(|i| sums[i].wrapping_add(line[i]));
        }
    }
    sums.into_iter().fold(0, u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_word_is_read_once() {
        assert_eq!(super::sum(&Vec::from_iter(1..=320)), 320 * 321 / 2);
    }
}
