//! The generator and its state.

use std::convert::Infallible;
use std::fmt;

use rand::{SeedableRng, TryRng};
use tensor_core::{Result, bail};

use crate::philox::{BLOCKS, block, join};

/// What a saved state starts with. The last byte is the version of the format.
const MAGIC: &[u8; 8] = b"PHILOX\x00\x01";

/// A position in one stream of Philox4x32-10. Each seed has 2^64 independent streams, each of 2^64
/// 32-bit words.
///
/// It is also a [`rand::Rng`], which reads the same words in order. It is not for cryptography.
#[derive(Clone, PartialEq, Eq)]
pub struct Generator {
    seed: u64,
    stream: u64,
    position: u64,
    /// The block that the position is inside, or zeros if it is at the start of one.
    words: [u32; 4],
}

impl Generator {
    /// The start of stream 0 of `seed`.
    pub fn new(seed: u64) -> Generator {
        Generator::with_stream(seed, 0)
    }

    /// The start of a stream of `seed`. Number them by worker, layer or step.
    pub fn with_stream(seed: u64, stream: u64) -> Generator {
        Generator { seed, stream, position: 0, words: [0; 4] }
    }

    /// The seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The number of the stream.
    pub fn stream(&self) -> u64 {
        self.stream
    }

    /// How many words of the stream have been used.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Jumps to any position, at no cost.
    pub fn set_position(&mut self, position: u64) {
        self.position = position;
        self.words = if position.is_multiple_of(4) { [0; 4] } else { self.block(position / 4) };
    }

    /// A new generator, independent of this one and of every other that it splits off. This one
    /// moves on by a block.
    pub fn split(&mut self) -> Generator {
        let child = self.child(0);
        self.skip_blocks(1);
        child
    }

    /// The state, for [`Generator::from_bytes`] in this version or any later one.
    pub fn to_bytes(&self) -> Vec<u8> {
        [*MAGIC, self.seed.to_le_bytes(), self.stream.to_le_bytes(), self.position.to_le_bytes()]
            .concat()
    }

    /// Restores a state.
    ///
    /// # Errors
    /// Fails unless the bytes have the length and header of [`Generator::to_bytes`]. They hold no
    /// checksum: any seed, stream and position are a state.
    pub fn from_bytes(bytes: &[u8]) -> Result<Generator> {
        match bytes.as_chunks::<8>() {
            (&[magic, seed, stream, position], []) if magic == *MAGIC => {
                let [seed, stream, position] = [seed, stream, position].map(u64::from_le_bytes);
                let mut generator = Generator::with_stream(seed, stream);
                generator.set_position(position);
                Ok(generator)
            }
            ([[name @ .., version], ..], _) if name == &MAGIC[..7] && *version != MAGIC[7] => {
                bail!(Format, "generator: the state has format {version}, and this library reads 1")
            }
            _ => bail!(
                Format,
                "generator: these {} bytes are not a state, which is 32 that start with PHILOX",
                bytes.len()
            ),
        }
    }

    fn block(&self, index: u64) -> [u32; 4] {
        block(self.seed, self.stream, index)
    }

    /// The generator whose seed and stream are the words of a whole block, `ahead` after the next.
    pub(crate) fn child(&self, ahead: u64) -> Generator {
        let [a, b, c, d] = self.block(self.position.div_ceil(4).wrapping_add(ahead));
        Generator::with_stream(join(a, b), join(c, d))
    }

    /// The first block that has not been begun.
    pub(crate) fn next_block(&self) -> u64 {
        self.position.div_ceil(4) % BLOCKS
    }

    /// Moves past the rest of this block and `count` whole ones.
    pub(crate) fn skip_blocks(&mut self, count: u64) {
        self.set_position(self.position.div_ceil(4).wrapping_add(count).wrapping_mul(4));
    }
}

impl TryRng for Generator {
    type Error = Infallible;

    #[inline]
    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        let place = (self.position % 4) as usize;
        if place == 0 {
            self.words = self.block(self.position / 4);
        }
        let word = self.words[place];
        if place == 3 {
            self.words = [0; 4];
        }
        self.position = self.position.wrapping_add(1);
        Ok(word)
    }

    #[inline]
    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(join(self.try_next_u32()?, self.try_next_u32()?))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        for chunk in bytes.chunks_mut(4) {
            chunk.copy_from_slice(&self.try_next_u32()?.to_le_bytes()[..chunk.len()]);
        }
        Ok(())
    }
}

/// The bytes are the seed and then the stream, little-endian. `seed_from_u64` is [`Generator::new`].
impl SeedableRng for Generator {
    type Seed = [u8; 16];

    fn from_seed(bytes: [u8; 16]) -> Generator {
        let both = u128::from_le_bytes(bytes);
        Generator::with_stream(both as u64, (both >> 64) as u64)
    }

    fn seed_from_u64(seed: u64) -> Generator {
        Generator::new(seed)
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Generator { seed, stream, position, .. } = self;
        write!(f, "Generator {{ seed: {seed}, stream: {stream}, position: {position} }}")
    }
}
