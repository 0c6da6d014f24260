//! The formats, and what tells them apart.

use std::fmt;
use std::str::FromStr;

use tensor_core::{Error, Result, bail};

/// A way to hold floats in blocks of small integers that share a scale. The names and the blocks are GGUF's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "these are the names that files and tools use")]
pub enum Format {
    /// Blocks of 32 integers of 8 bits with a scale: 8.5 bits a weight.
    Q8_0,
    /// Blocks of 32 integers of 4 bits with a scale: 4.5 bits a weight.
    Q4_0,
    /// Blocks of 32 integers of 4 bits with a scale and an offset: 5 bits a weight.
    Q4_1,
    /// Blocks of 32 integers of 5 bits with a scale: 5.5 bits a weight.
    Q5_0,
    /// Blocks of 32 integers of 5 bits with a scale and an offset: 6 bits a weight.
    Q5_1,
    /// Blocks of 256 integers of 4 bits, with a scale and an offset for each 32: 4.5 bits a weight.
    Q4_K,
    /// Blocks of 256 integers of 5 bits, with a scale and an offset for each 32: 5.5 bits a weight.
    Q5_K,
    /// Blocks of 256 integers of 6 bits, with a scale for each 16: 6.56 bits a weight.
    Q6_K,
}

/// How a format stores its scales. `layout.cuh` has the same order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scales {
    /// An f16 for each 32 weights.
    Half,
    /// An f16 scale and an f16 offset for each 32 weights.
    HalfWithOffset,
    /// A scale and an offset of 6 bits for each 32 weights, and an f16 factor of each kind for 256.
    SixBitWithOffset,
    /// An i8 for each 16 weights, and an f16 factor for 256.
    Byte,
}

impl Format {
    /// Every format.
    pub const ALL: &'static [Format] = {
        use Format::*;
        &[Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K]
    };

    /// The name, the bits of an integer, and the kind of scales.
    #[inline]
    const fn parts(self) -> (&'static str, usize, Scales) {
        match self {
            Format::Q8_0 => ("Q8_0", 8, Scales::Half),
            Format::Q4_0 => ("Q4_0", 4, Scales::Half),
            Format::Q4_1 => ("Q4_1", 4, Scales::HalfWithOffset),
            Format::Q5_0 => ("Q5_0", 5, Scales::Half),
            Format::Q5_1 => ("Q5_1", 5, Scales::HalfWithOffset),
            Format::Q4_K => ("Q4_K", 4, Scales::SixBitWithOffset),
            Format::Q5_K => ("Q5_K", 5, Scales::SixBitWithOffset),
            Format::Q6_K => ("Q6_K", 6, Scales::Byte),
        }
    }

    /// Its name, such as `Q4_K`.
    pub const fn name(self) -> &'static str {
        self.parts().0
    }

    /// The weights in one block. The inner size of a matrix must be a multiple of it.
    #[inline]
    pub const fn block_len(self) -> usize {
        match self.scales() {
            Scales::Half | Scales::HalfWithOffset => 32,
            Scales::SixBitWithOffset | Scales::Byte => 256,
        }
    }

    /// The bytes of one block, in a file and in memory.
    #[inline]
    pub const fn block_bytes(self) -> usize {
        self.block_len() * self.bits() / 8
            + match self.scales() {
                Scales::Half => 2,
                Scales::HalfWithOffset => 4,
                Scales::SixBitWithOffset => 16,
                Scales::Byte => 18,
            }
    }

    #[inline]
    pub(crate) const fn bits(self) -> usize {
        self.parts().1
    }

    #[inline]
    pub(crate) const fn scales(self) -> Scales {
        self.parts().2
    }

    /// Whether a weight is `scale * integer + offset`. If not, it is `scale * (integer - middle)`.
    #[inline]
    pub(crate) const fn has_offsets(self) -> bool {
        matches!(self.scales(), Scales::HalfWithOffset | Scales::SixBitWithOffset)
    }

    /// The middle of the range of the integers, which are unsigned.
    #[inline]
    pub(crate) const fn middle(self) -> i32 {
        1 << (self.bits() - 1)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Format> {
        match Format::ALL.iter().find(|format| format.name().eq_ignore_ascii_case(name)) {
            Some(&format) => Ok(format),
            None => {
                bail!(Unsupported, "the format {name} is not supported, only {:?}", Format::ALL)
            }
        }
    }
}
