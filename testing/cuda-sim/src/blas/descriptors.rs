//! cuBLASLt's descriptors and their attributes.

use super::{INVALID_VALUE, NOT_SUPPORTED};
use crate::status::{Outcome, refuse, require};

/// A `cudaDataType`.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Type {
    F16,
    Bf16,
    F32,
    F64,
}

impl Type {
    pub fn new(code: u32) -> Outcome<Self> {
        Ok(match code {
            0 => Self::F32,
            1 => Self::F64,
            2 => Self::F16,
            14 => Self::Bf16,
            _ => refuse!(NOT_SUPPORTED, "data type {code} is not simulated"),
        })
    }

    pub fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// A `cublasComputeType_t`.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Compute {
    F32,
    Tf32,
    F64,
}

impl Compute {
    pub fn new(code: u32) -> Outcome<Self> {
        Ok(match code {
            68 | 69 => Self::F32,
            77 => Self::Tf32,
            70 | 71 => Self::F64,
            _ => refuse!(NOT_SUPPORTED, "compute type {code} is not simulated"),
        })
    }
}

/// The bytes that a caller gives for an attribute.
pub struct Value<'a> {
    pub attribute: u32,
    pub bytes: &'a [u8],
}

impl Value<'_> {
    fn array<const N: usize>(&self) -> Outcome<[u8; N]> {
        let (attribute, given) = (self.attribute, self.bytes.len());
        let Ok(array) = self.bytes.try_into() else {
            refuse!(INVALID_VALUE, "attribute {attribute} has {N} bytes, not {given}")
        };
        Ok(array)
    }

    fn u32(&self) -> Outcome<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn u64(&self) -> Outcome<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    /// Accepts a 32-bit attribute of which only the default, 0, is simulated.
    fn zero(&self) -> Outcome {
        if self.u32()? == 0 { Ok(()) } else { self.unsupported() }
    }

    fn unsupported(&self) -> Outcome {
        refuse!(NOT_SUPPORTED, "attribute {} = {:?} is not simulated", self.attribute, self.bytes)
    }
}

/// A matrix in column order. A negative number that a caller gives is a huge one here.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub element: Type,
    pub rows: usize,
    pub columns: usize,
    pub leading: usize,
    pub batches: usize,
    pub stride: usize,
}

impl Layout {
    pub fn set(&mut self, value: Value) -> Outcome {
        match value.attribute {
            0 => self.element = Type::new(value.u32()?)?,
            1 | 8 => value.zero()?, // ORDER, BATCH_MODE
            2 => self.rows = value.u64()? as usize,
            3 => self.columns = value.u64()? as usize,
            4 => self.leading = value.u64()? as usize,
            5 => self.batches = value.u32()? as usize,
            6 => self.stride = value.u64()? as usize,
            _ => value.unsupported()?,
        }
        Ok(())
    }

    /// From the first element to the end of the last. No size may be 0.
    pub fn bytes(&self) -> usize {
        let last_batch = (self.batches - 1).saturating_mul(self.stride);
        let matrix = (self.columns - 1) * self.leading + self.rows;
        last_batch.saturating_add(matrix).saturating_mul(self.element.size())
    }
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub compute: Compute,
    pub scale: Type,
    /// For A and B.
    pub transposed: [bool; 2],
    pub adds_bias: bool,
    pub bias: usize,
    pub bias_stride: usize,
    pub bias_type: Option<Type>,
}

impl Operation {
    pub fn new(compute: Compute, scale: Type) -> Self {
        let (transposed, adds_bias) = ([false; 2], false);
        Self { compute, scale, transposed, adds_bias, bias: 0, bias_stride: 0, bias_type: None }
    }

    pub fn set(&mut self, value: Value) -> Outcome {
        match value.attribute {
            0 => self.compute = Compute::new(value.u32()?)?,
            1 => self.scale = Type::new(value.u32()?)?,
            2 | 5 => value.zero()?, // POINTER_MODE, TRANSC
            3 | 4 => {
                let operation = value.u32()?;
                require!(operation <= 2, INVALID_VALUE, "{operation} is not an operation");
                self.transposed[value.attribute as usize - 3] = operation != 0;
            }
            7 if matches!(value.u32()?, 1 | 4) => self.adds_bias = value.u32()? == 4,
            8 => self.bias = value.u64()? as usize,
            10 => self.bias_stride = value.u64()? as usize,
            26 if value.u32()? == u32::MAX => self.bias_type = None,
            26 => self.bias_type = Some(Type::new(value.u32()?)?),
            _ => value.unsupported()?,
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Preference {
    pub workspace: u64,
    pub reductions: u32,
    /// For A, B, C and D.
    pub alignments: [u32; 4],
}

impl Preference {
    pub const DEFAULT: Self = Self { workspace: 0, reductions: 7, alignments: [256; 4] };

    pub fn set(&mut self, value: Value) -> Outcome {
        match value.attribute {
            0 => value.zero()?, // SEARCH_MODE
            1 => self.workspace = value.u64()?,
            3 => self.reductions = value.u32()?,
            5..=8 => {
                let bytes = value.u32()?;
                require!(bytes.is_power_of_two(), INVALID_VALUE, "{bytes} is not an alignment");
                self.alignments[value.attribute as usize - 5] = bytes;
            }
            _ => value.unsupported()?,
        }
        Ok(())
    }
}
