//! Damaged input for a parser.

use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

/// Endless seeded variants of `input`, each with up to three changes. A short piece is removed,
/// repeated, has bits flipped, or is replaced by one of `words`, which should mean something to the
/// parser. A word may also overwrite as many bytes, which keeps a binary format's offsets, and a few
/// variants are cut short.
pub fn mutants(input: &[u8], words: &[impl AsRef<[u8]>]) -> impl Iterator<Item = Vec<u8>> {
    let mut rng = Rng::seed_from_u64(input.len() as u64);
    std::iter::repeat_with(move || {
        let mut bytes = input.to_vec();
        for _ in 0..rng.random_range(1..=3) {
            let start = rng.random_range(0..=bytes.len());
            let next = |len: usize| start..bytes.len().min(start + len);
            let piece = next(rng.random_range(0..4));
            let old = &bytes[piece.clone()];
            let word = words[rng.random_range(0..words.len())].as_ref();
            let (piece, new) = match rng.random_range(0..20) {
                0 => (start..bytes.len(), Vec::new()),
                1..4 => (piece, Vec::new()),
                4..7 => (piece, old.repeat(2)),
                7..10 => (piece, old.iter().map(|x| x ^ 1 << rng.random_range(0..8)).collect()),
                10..15 => (next(word.len()), word.into()),
                _ => (piece, word.into()),
            };
            bytes.splice(piece, new);
        }
        bytes
    })
}
