//! The element types that files hold, and how each becomes one that tensors have.

use tensor_core::{DType, f16};

/// An element type of a file that can be loaded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stored {
    Element(DType),
    I16,
    U16,
    U64,
    F8(Float8),
    /// NumPy's two bytes of no type, which is how it saves the bf16 of `ml_dtypes`.
    Void2,
}

/// An 8-bit float, named for its bits of exponent and mantissa.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Float8 {
    /// Has no infinities.
    E4M3,
    /// The upper byte of an f16.
    E5M2,
    /// Has no infinities, and its NaN is where -0 would be.
    E4M3Fnuz,
    /// Has no infinities, and its NaN is where -0 would be.
    E5M2Fnuz,
    /// A power of two with no sign.
    E8M0,
}

impl Stored {
    /// The bytes of one element in the file.
    pub(crate) fn size(self) -> usize {
        match self {
            Stored::Element(dtype) => dtype.size(),
            Stored::F8(_) => 1,
            Stored::I16 | Stored::U16 | Stored::Void2 => 2,
            Stored::U64 => 8,
        }
    }

    /// The type that [`decode`](Self::decode) gives on the way to `wanted`. It is never narrower.
    pub(crate) fn decoded_type(self, wanted: DType) -> DType {
        match self {
            Stored::Element(dtype) => dtype,
            Stored::I16 | Stored::U16 => DType::I32,
            Stored::U64 if wanted.is_float() => DType::F64,
            Stored::U64 => DType::I64,
            Stored::F8(_) => DType::F32,
            Stored::Void2 => DType::Bf16,
        }
    }

    /// Fills `bytes` with valid elements of the decoded type, from as many stored ones at its start.
    pub(crate) fn decode(self, bytes: &mut [u8], wanted: DType) {
        match self {
            Stored::Element(DType::Bool) => bytes.iter_mut().for_each(|x| *x = u8::from(*x != 0)),
            Stored::I16 => widen(bytes, |x| i32::from(i16::from_le_bytes(x)).to_le_bytes()),
            Stored::U16 => widen(bytes, |x| i32::from(u16::from_le_bytes(x)).to_le_bytes()),
            Stored::U64 if wanted == DType::F64 => {
                widen(bytes, |x| (u64::from_le_bytes(x) as f64).to_le_bytes());
            }
            Stored::U64 if wanted.is_float() => {
                widen(bytes, |x| round_to_odd(u64::from_le_bytes(x)).to_le_bytes());
            }
            Stored::F8(format) => {
                let values = format.values();
                widen(bytes, |[x]| values[usize::from(x)].to_le_bytes());
            }
            Stored::Element(_) | Stored::U64 | Stored::Void2 => {}
        }
    }
}

/// Goes from the last element to the first, so that none is overwritten before it has been read.
fn widen<const FROM: usize, const TO: usize>(
    bytes: &mut [u8],
    convert: impl Fn([u8; FROM]) -> [u8; TO],
) {
    for at in (0..bytes.len() / TO).rev() {
        bytes.as_chunks_mut().0[at] = convert(bytes.as_chunks().0[at]);
    }
}

/// An f64 that rounds to a narrower float as `x` itself would: the bits that do not fit leave a trace.
fn round_to_odd(x: u64) -> f64 {
    const LOST: u64 = (1 << 11) - 1;
    if x < 1 << 53 || x & LOST == 0 { x as f64 } else { (x & !LOST | (LOST + 1)) as f64 }
}

impl Float8 {
    /// The value of each byte.
    pub(crate) fn values(self) -> [f32; 256] {
        std::array::from_fn(|byte| self.value(byte as u8))
    }

    fn value(self, byte: u8) -> f32 {
        let (mantissa_bits, bias) = match (self, byte) {
            (Float8::E5M2, _) => return f16::from_bits(u16::from(byte) << 8).to_f32(),
            (Float8::E4M3, 0x7f | 0xff)
            | (Float8::E4M3Fnuz | Float8::E5M2Fnuz, 0x80)
            | (Float8::E8M0, 0xff) => return f32::NAN,
            (Float8::E8M0, _) => return power_of_two(i32::from(byte) - 127),
            (Float8::E4M3, _) => (3, 7),
            (Float8::E4M3Fnuz, _) => (3, 8),
            (Float8::E5M2Fnuz, _) => (2, 16),
        };
        let one = 1 << mantissa_bits;
        let (exponent, mantissa) = (i32::from(byte & 0x7f) / one, i32::from(byte) % one);
        let significand = if exponent == 0 { mantissa } else { one + mantissa };
        let size = significand as f32 * power_of_two(exponent.max(1) - bias - mantissa_bits);
        if byte < 0x80 { size } else { -size }
    }
}

fn power_of_two(exponent: i32) -> f32 {
    f64::from_bits(((1023 + exponent) as u64) << 52) as f32
}
