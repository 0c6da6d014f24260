//! Philox4x32-10, of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).

pub const ROUNDS: usize = 10;
pub const MULTIPLIERS: [u32; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];

/// A stream has this many blocks, since its position counts words in 64 bits. Then it starts again.
pub const BLOCKS: u64 = 1 << 62;

#[inline(always)]
pub fn halves(x: u64) -> [u32; 2] {
    [x as u32, (x >> 32) as u32]
}

#[inline(always)]
pub fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

#[inline(always)]
pub fn round_key(seed: u64, round: usize) -> [u32; 2] {
    [0, 1].map(|i| halves(seed)[i].wrapping_add(KEY_STEPS[i].wrapping_mul(round as u32)))
}

#[inline]
pub fn philox(seed: u64, mut x: [u32; 4]) -> [u32; 4] {
    for round in 0..ROUNDS {
        let key = round_key(seed, round);
        let [low_0, high_0] = halves(u64::from(x[0]) * u64::from(MULTIPLIERS[0]));
        let [low_2, high_2] = halves(u64::from(x[2]) * u64::from(MULTIPLIERS[1]));
        x = [high_2 ^ x[1] ^ key[0], low_2, high_0 ^ x[3] ^ key[1], low_0];
    }
    x
}

/// The four words of a stream's block.
#[inline]
pub fn block(seed: u64, stream: u64, index: u64) -> [u32; 4] {
    let ([a, b], [c, d]) = (halves(index % BLOCKS), halves(stream));
    philox(seed, [a, b, c, d])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The `philox4x32 10` lines of Random123's known-answer vectors.
    #[test]
    fn matches_the_published_answers() {
        assert_eq!(philox(0, [0; 4]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
        assert_eq!(philox(!0, [!0; 4]), [0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd]);
        assert_eq!(
            philox(
                join(0xa409_3822, 0x299f_31d0),
                [0x243f_6a88, 0x85a3_08d3, 0x1319_8a2e, 0x0370_7344]
            ),
            [0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1]
        );
    }
}
