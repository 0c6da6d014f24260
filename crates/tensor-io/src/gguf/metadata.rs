//! Looks up a key of a GGUF file's metadata as a Rust type.

use std::collections::BTreeMap;

use tensor_core::{Error, ErrorKind, Result, bail};

use super::{GgufArray, GgufStrings, GgufValue};
use crate::error::clipped;

pub(super) type Metadata = BTreeMap<String, GgufValue>;

/// A type that [`Gguf::get`](super::Gguf::get) can give.
///
/// | Type | Is given for |
/// |---|---|
/// | `usize`, and each integer of up to 64 bits | an integer of any type, if it fits |
/// | `f32`, `f64` | either float, unless it is finite and would round to infinity |
/// | `bool`, `&str` | a value of that type |
/// | `&[T]` | an array of exactly that number type, or of `bool` |
/// | [`&GgufStrings`](GgufStrings) | an array of strings |
pub trait FromGguf<'a>: Sized {
    /// What an error calls this type, such as `a string`.
    const WANTED: &'static str;

    /// The value as this type, or `None` if it is of another type or does not fit.
    fn from_gguf(value: &'a GgufValue) -> Option<Self>;
}

pub(super) fn get<'a, T: FromGguf<'a>>(metadata: &'a Metadata, key: &str) -> Result<T> {
    let missing = || in_key(key, Error::new(ErrorKind::Format, "the metadata lacks it"));
    get_optional(metadata, key)?.ok_or_else(missing)
}

pub(super) fn get_optional<'a, T: FromGguf<'a>>(
    metadata: &'a Metadata,
    key: &str,
) -> Result<Option<T>> {
    let typed = |value| match T::from_gguf(value) {
        Some(typed) => Ok(typed),
        None => bail!(Format, "it holds {}, not {}", value.describe(), T::WANTED),
    };
    metadata.get(key).map(typed).transpose().map_err(|error| in_key(key, error))
}

pub(super) fn in_key(key: &str, error: Error) -> Error {
    error.within(format_args!("key {:?}", clipped(key)))
}

fn integer(value: &GgufValue) -> Option<i128> {
    Some(match *value {
        GgufValue::U8(x) => x.into(),
        GgufValue::I8(x) => x.into(),
        GgufValue::U16(x) => x.into(),
        GgufValue::I16(x) => x.into(),
        GgufValue::U32(x) => x.into(),
        GgufValue::I32(x) => x.into(),
        GgufValue::U64(x) => x.into(),
        GgufValue::I64(x) => x.into(),
        _ => return None,
    })
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl FromGguf<'_> for $type {
            const WANTED: &'static str = concat!("an integer that fits ", stringify!($type));

            fn from_gguf(value: &GgufValue) -> Option<Self> {
                integer(value)?.try_into().ok()
            }
        }
    )*};
}

integers!(u8, i8, u16, i16, u32, i32, u64, i64, usize);

macro_rules! slices {
    ($($variant:ident $type:ty),*) => {$(
        impl<'a> FromGguf<'a> for &'a [$type] {
            const WANTED: &'static str = concat!("an array of ", stringify!($type));

            fn from_gguf(value: &'a GgufValue) -> Option<Self> {
                if let GgufValue::Array(GgufArray::$variant(all)) = value { Some(all) } else { None }
            }
        }
    )*};
}

slices!(U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64);
slices!(F32 f32, F64 f64, Bool bool);

impl FromGguf<'_> for f64 {
    const WANTED: &'static str = "a float";

    fn from_gguf(value: &GgufValue) -> Option<f64> {
        match *value {
            GgufValue::F32(x) => Some(x.into()),
            GgufValue::F64(x) => Some(x),
            _ => None,
        }
    }
}

impl FromGguf<'_> for f32 {
    const WANTED: &'static str = "a float that fits f32";

    fn from_gguf(value: &GgufValue) -> Option<f32> {
        let wide = f64::from_gguf(value)?;
        Some(wide as f32).filter(|narrow| narrow.is_finite() == wide.is_finite())
    }
}

impl FromGguf<'_> for bool {
    const WANTED: &'static str = "a bool";

    fn from_gguf(value: &GgufValue) -> Option<bool> {
        if let GgufValue::Bool(x) = value { Some(*x) } else { None }
    }
}

impl<'a> FromGguf<'a> for &'a str {
    const WANTED: &'static str = "a string";

    fn from_gguf(value: &'a GgufValue) -> Option<Self> {
        if let GgufValue::String(text) = value { Some(text) } else { None }
    }
}

impl<'a> FromGguf<'a> for &'a GgufStrings {
    const WANTED: &'static str = "an array of strings";

    fn from_gguf(value: &'a GgufValue) -> Option<Self> {
        if let GgufValue::Array(GgufArray::String(all)) = value { Some(all) } else { None }
    }
}
