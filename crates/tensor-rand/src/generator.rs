//! The generator and its state.

use std::convert::Infallible;
use std::fmt;

use rand::{SeedableRng, TryRng};
use tensor_core::backend::{Layout, RawView};
use tensor_core::{Destination, Device, Element, Result, Tensor, Uninit, bail};

use crate::Distribution;
use crate::backend::{RandomArgs, Recipe, kernels};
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

    /// Restores a state. Fails unless the bytes have the length and header of
    /// [`Generator::to_bytes`]. They hold no checksum: any seed, stream and position are a state.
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

    /// Draws every element of `to`, on its device, and moves past the words that they used. Fails if
    /// the distribution does not suit the type or shape, or the device has no kernel. A refused call
    /// changes neither `to` nor the generator.
    pub fn fill<D: Destination>(
        &mut self,
        to: D,
        distribution: impl Distribution<D::Elem>,
    ) -> Result<D::Output> {
        let target = to.target();
        let recipe = distribution.recipe(target.dtype(), target.shape())?;
        kernels(target.device())?;
        // SAFETY: a destination is exclusive, the recipe is for its type, and the kernel writes all of it.
        unsafe { to.write_with(|out| self.draw(recipe, out)) }
    }

    /// A new tensor on `device`, drawn as [`Generator::fill`] does. Fails as that does, or if the
    /// tensor cannot be allocated.
    pub fn tensor<T: Element>(
        &mut self,
        device: &Device,
        shape: impl AsRef<[usize]>,
        distribution: impl Distribution<T>,
    ) -> Result<Tensor<T>> {
        // Wrong parameters are reported before memory is asked for.
        distribution.recipe(T::DTYPE, Layout::contiguous(shape.as_ref())?.shape())?;
        self.fill(Uninit::new(device, shape)?, distribution)
    }

    /// # Safety
    /// `out` is a destination's, and the recipe is for its type.
    unsafe fn draw(&mut self, recipe: Recipe, out: RawView<'_>) -> Result<()> {
        let words = out.layout().len() as u64 * recipe.words(out.dtype()) as u64;
        if words > 0 {
            let (seed, stream, block) =
                (self.seed, self.stream, self.position.div_ceil(4) % BLOCKS);
            // SAFETY: the caller's promise, and these are the kernels of `out`'s device.
            unsafe {
                kernels(out.device())?.random(&RandomArgs { seed, stream, block, recipe, out })
            }?;
            self.skip_blocks(words.div_ceil(4));
        }
        Ok(())
    }

    fn block(&self, index: u64) -> [u32; 4] {
        block(self.seed, self.stream, index)
    }

    /// The generator whose seed and stream are the words of a whole block, `ahead` after the next.
    pub(crate) fn child(&self, ahead: u64) -> Generator {
        let [a, b, c, d] = self.block(self.position.div_ceil(4).wrapping_add(ahead));
        Generator::with_stream(join(a, b), join(c, d))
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
