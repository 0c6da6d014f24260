//! GGUF's quantised blocks, made at random and read one element at a time. It shares no code with `tensor-quant`.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};
use tensor_core::f16;

/// The elements of a block, its bytes, and where its f16 scales are.
fn shape(format: &str) -> (usize, usize, &'static [usize]) {
    match format {
        "Q8_0" => (32, 34, &[0]),
        "Q4_0" => (32, 18, &[0]),
        "Q4_1" => (32, 20, &[0, 2]),
        "Q5_0" => (32, 22, &[0]),
        "Q5_1" => (32, 24, &[0, 2]),
        "Q4_K" => (256, 144, &[0, 2]),
        "Q5_K" => (256, 176, &[0, 2]),
        "Q6_K" => (256, 210, &[208]),
        _ => panic!("there is no format {format}"),
    }
}

/// Blocks for `len` elements, whose scales have either sign and are at most `scale`. Their other bytes are `fill`, or
/// else random.
pub fn random(format: &str, len: usize, scale: f32, fill: Option<u8>, seed: u64) -> Vec<u8> {
    let ((elements, size, scales), mut rng) = (shape(format), Rng::seed_from_u64(seed));
    let mut bytes =
        Vec::from_iter((0..len / elements * size).map(|_| fill.unwrap_or_else(|| rng.random())));
    for block in bytes.chunks_mut(size) {
        for &at in scales {
            block[at..at + 2]
                .copy_from_slice(&f16::from_f32(scale * rng.random_range(-1.0..1.0)).to_le_bytes());
        }
    }
    bytes
}

/// The elements that blocks stand for.
pub fn values(format: &str, bytes: &[u8]) -> Vec<f32> {
    let (elements, size, _) = shape(format);
    bytes
        .chunks(size)
        .flat_map(|block| (0..elements).map(move |i| value(format, block, i)))
        .collect()
}

fn value(format: &str, block: &[u8], i: usize) -> f32 {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    let bits =
        |at: usize, shift: usize, count: usize| f32::from(block[at] >> shift & ((1 << count) - 1));
    let nibble = |start: usize| bits(start + i % 16, i / 16 * 4, 4);
    let fifth = |start: usize| 16.0 * bits(start + i / 8, i % 8, 1);
    let (group, place) = (i / 32, i % 32);
    let six = |kind: usize| match group {
        0..4 => bits(4 + 4 * kind + group, 0, 6),
        _ => bits(8 + group, 4 * kind, 4) + 16.0 * bits(4 * kind + group, 6, 2),
    };
    let long = |start: usize| bits(start + group / 2 * 32 + place, group % 2 * 4, 4);
    match format {
        "Q8_0" => half(0) * f32::from(block[2 + i] as i8),
        "Q4_0" => half(0) * (nibble(2) - 8.0),
        "Q4_1" => half(0) * nibble(4) + half(2),
        "Q5_0" => half(0) * (nibble(6) + fifth(2) - 16.0),
        "Q5_1" => half(0) * (nibble(8) + fifth(4)) + half(2),
        "Q4_K" => half(0) * six(0) * long(16) - half(2) * six(1),
        "Q5_K" => {
            half(0) * six(0) * (long(48) + 16.0 * bits(16 + place, group, 1)) - half(2) * six(1)
        }
        _ => {
            let low = bits(i / 128 * 64 + i % 64, i % 128 / 64 * 4, 4);
            let high = bits(128 + i / 128 * 32 + place, group % 4 * 2, 2);
            half(208) * f32::from(block[192 + i / 16] as i8) * (low + 16.0 * high - 32.0)
        }
    }
}
