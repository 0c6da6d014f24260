//! Damaged input for a parser.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

/// Endless seeded variants of `input`. In each, up to three short pieces are removed, repeated, or
/// replaced by a random byte or by one of `words`, which should mean something to the parser.
pub fn mutants(input: &[u8], words: &[&str]) -> impl Iterator<Item = Vec<u8>> {
    let mut rng = Rng::seed_from_u64(input.len() as u64);
    std::iter::repeat_with(move || {
        let mut bytes = input.to_vec();
        for _ in 0..rng.random_range(1..=3) {
            let start = rng.random_range(0..=bytes.len());
            let piece = start..bytes.len().min(start + rng.random_range(0..4));
            let new = match rng.random_range(0..5) {
                0 => Vec::new(),
                1 => bytes[piece.clone()].repeat(2),
                2 => vec![rng.random()],
                _ => words[rng.random_range(0..words.len())].into(),
            };
            bytes.splice(piece, new);
        }
        bytes
    })
}
