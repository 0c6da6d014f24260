//! The values of a GGUF file's metadata.

use tensor_core::{Result, bail};

use super::GgufStrings;
use super::fields::Fields;

/// How deep arrays may be nested.
const MAX_DEPTH: usize = 8;

/// A value in a GGUF file's metadata, with the type that the file gives it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is named for its type")]
pub enum GgufValue {
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    U64(u64),
    I64(i64),
    F32(f32),
    F64(f64),
    Bool(bool),
    String(String),
    Array(GgufArray),
}

/// An array in a GGUF file's metadata. Its elements have one type, though arrays in it may differ in theirs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is named for its elements' type")]
pub enum GgufArray {
    U8(Vec<u8>),
    I8(Vec<i8>),
    U16(Vec<u16>),
    I16(Vec<i16>),
    U32(Vec<u32>),
    I32(Vec<i32>),
    U64(Vec<u64>),
    I64(Vec<i64>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    Bool(Vec<bool>),
    String(GgufStrings),
    Array(Vec<GgufArray>),
}

impl GgufValue {
    /// Reads a type's number, and then a value of that type.
    pub(super) fn read(fields: &mut Fields) -> Result<GgufValue> {
        Ok(match fields.u32()? {
            0 => Self::U8(u8::from_le_bytes(fields.bytes()?)),
            1 => Self::I8(i8::from_le_bytes(fields.bytes()?)),
            2 => Self::U16(u16::from_le_bytes(fields.bytes()?)),
            3 => Self::I16(i16::from_le_bytes(fields.bytes()?)),
            4 => Self::U32(u32::from_le_bytes(fields.bytes()?)),
            5 => Self::I32(i32::from_le_bytes(fields.bytes()?)),
            6 => Self::F32(f32::from_le_bytes(fields.bytes()?)),
            7 => Self::Bool(is_true(fields.bytes()?)),
            8 => Self::String(fields.string()?),
            9 => Self::Array(GgufArray::read(fields, 1)?),
            10 => Self::U64(u64::from_le_bytes(fields.bytes()?)),
            11 => Self::I64(i64::from_le_bytes(fields.bytes()?)),
            12 => Self::F64(f64::from_le_bytes(fields.bytes()?)),
            number => bail!(Format, "its type, number {number}, is unknown"),
        })
    }

    /// Its type as an error gives it, with the value if that is a number.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::String(_) => "a string".into(),
            Self::Array(array) => format!("an array of {}", array.element_name()),
            // `U32(7)` becomes `the u32 7`.
            scalar => format!("the {scalar:?}").to_lowercase().replace('(', " ").replace(')', ""),
        }
    }
}

impl GgufArray {
    /// Reads the elements' type, their count and then the elements.
    fn read(fields: &mut Fields, depth: usize) -> Result<GgufArray> {
        Ok(match fields.u32()? {
            0 => Self::U8(scalars(fields, u8::from_le_bytes)?),
            1 => Self::I8(scalars(fields, i8::from_le_bytes)?),
            2 => Self::U16(scalars(fields, u16::from_le_bytes)?),
            3 => Self::I16(scalars(fields, i16::from_le_bytes)?),
            4 => Self::U32(scalars(fields, u32::from_le_bytes)?),
            5 => Self::I32(scalars(fields, i32::from_le_bytes)?),
            6 => Self::F32(scalars(fields, f32::from_le_bytes)?),
            7 => Self::Bool(scalars(fields, is_true)?),
            8 => Self::String(GgufStrings::read(fields)?),
            9 if depth == MAX_DEPTH => bail!(Format, "arrays are nested over {MAX_DEPTH} deep"),
            9 => {
                let arrays =
                    (0..fields.count("arrays", 12)?).map(|_| Self::read(fields, depth + 1));
                Self::Array(exact(arrays)?)
            }
            10 => Self::U64(scalars(fields, u64::from_le_bytes)?),
            11 => Self::I64(scalars(fields, i64::from_le_bytes)?),
            12 => Self::F64(scalars(fields, f64::from_le_bytes)?),
            number => bail!(Format, "the type of its elements, number {number}, is unknown"),
        })
    }

    fn element_name(&self) -> &'static str {
        match self {
            Self::U8(_) => "u8",
            Self::I8(_) => "i8",
            Self::U16(_) => "u16",
            Self::I16(_) => "i16",
            Self::U32(_) => "u32",
            Self::I32(_) => "i32",
            Self::U64(_) => "u64",
            Self::I64(_) => "i64",
            Self::F32(_) => "f32",
            Self::F64(_) => "f64",
            Self::Bool(_) => "bool",
            Self::String(_) => "strings",
            Self::Array(_) => "arrays",
        }
    }
}

fn is_true([byte]: [u8; 1]) -> bool {
    byte != 0
}

fn scalars<T, const N: usize>(fields: &mut Fields, decode: fn([u8; N]) -> T) -> Result<Vec<T>> {
    exact((0..fields.count("elements", N as u64)?).map(|_| fields.bytes().map(decode)))
}

/// Collects `items`, and keeps no spare capacity.
fn exact<T>(items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    items.collect::<Result<Box<[T]>>>().map(Vec::from)
}
