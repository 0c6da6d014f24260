//! Finds a stored value that is outside the range of the type that it is converted to.
//!
//! A float fits an integer type if its whole part does. A value fits a float type unless it is finite
//! and would round to infinity. Everything fits bool.

use std::fmt::Debug;

use tensor_core::{DType, f16};

use crate::stored::Stored;

/// The position and the text of the first little-endian element that does not fit `wanted`.
pub(crate) fn first_misfit(bytes: &[u8], stored: Stored, wanted: DType) -> Option<(usize, String)> {
    use DType::{Bf16, Bool, F16, F32, F64, I8, I32, I64, U8, U32};
    let half = |x| f16::from_le_bytes(x).to_f32();
    let brain = |x| f32::from_bits(u32::from(u16::from_le_bytes(x)) << 16);
    match (stored, wanted) {
        (Stored::Element(dtype), _) if dtype == wanted => None,
        (_, Bool | F64) | (Stored::Element(Bool) | Stored::Void2, _) => None,
        (Stored::Element(F16 | Bf16), F32) | (Stored::Element(F16), Bf16) => None,
        (Stored::Element(F64), _) => doubles(bytes, f64::from_le_bytes, wanted),
        (Stored::Element(F32), _) => singles(bytes, f32::from_le_bytes, wanted),
        (Stored::Element(F16), _) => singles(bytes, half, wanted),
        (Stored::Element(Bf16), _) => singles(bytes, brain, wanted),
        (_, F32 | Bf16) => None,
        (Stored::F8(format), _) => {
            let values = format.values();
            singles(bytes, |[x]| values[usize::from(x)], wanted)
        }
        (Stored::I16, _) => integers(bytes, i16::from_le_bytes, wanted),
        (Stored::U16, _) => integers(bytes, u16::from_le_bytes, wanted),
        (Stored::U64, _) => integers(bytes, u64::from_le_bytes, wanted),
        (Stored::Element(I8), _) => integers(bytes, i8::from_le_bytes, wanted),
        (Stored::Element(U8), _) => integers(bytes, u8::from_le_bytes, wanted),
        (Stored::Element(I32), _) => integers(bytes, i32::from_le_bytes, wanted),
        (Stored::Element(U32), _) => integers(bytes, u32::from_le_bytes, wanted),
        (Stored::Element(I64), _) => integers(bytes, i64::from_le_bytes, wanted),
        (Stored::Element(other), _) => unreachable!("no file holds {other}"),
    }
}

/// The least and the greatest integer that fit f16 or an integer type.
fn integer_range(dtype: DType) -> (i64, i64) {
    match dtype {
        DType::U8 => (0, u8::MAX.into()),
        DType::U32 => (0, u32::MAX.into()),
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        DType::F16 => (-65519, 65519),
        _ => (i64::MIN, i64::MAX),
    }
}

/// The least size that rounds to infinity: half a step past the largest float.
fn overflow_threshold(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 65520.0,
        DType::Bf16 => f32::from_bits(0x7f7f_8000).into(),
        _ => f64::from(f32::MAX) + (1u128 << 103) as f64,
    }
}

fn integers<T: Copy + Debug + Ord + TryFrom<i64>, const N: usize>(
    bytes: &[u8],
    decode: impl Fn([u8; N]) -> T,
    wanted: DType,
) -> Option<(usize, String)> {
    // No `T` passes a bound that is not a `T` itself.
    let (least, most) = integer_range(wanted);
    match (T::try_from(least).ok(), T::try_from(most).ok()) {
        (Some(least), Some(most)) => first(bytes, decode, |x| (x < least) | (x > most)),
        (Some(least), None) => first(bytes, decode, |x| x < least),
        (None, Some(most)) => first(bytes, decode, |x| x > most),
        (None, None) => None,
    }
}

fn singles<const N: usize>(
    bytes: &[u8],
    decode: impl Fn([u8; N]) -> f32,
    wanted: DType,
) -> Option<(usize, String)> {
    if !wanted.is_float() {
        return doubles(bytes, |x| decode(x).into(), wanted);
    }
    let threshold = overflow_threshold(wanted) as f32;
    first(bytes, decode, |x| (x.abs() >= threshold) & (x.abs() < f32::INFINITY))
}

fn doubles<const N: usize>(
    bytes: &[u8],
    decode: impl Fn([u8; N]) -> f64,
    wanted: DType,
) -> Option<(usize, String)> {
    if wanted.is_float() {
        let threshold = overflow_threshold(wanted);
        return first(bytes, decode, |x| (x.abs() >= threshold) & (x.abs() < f64::INFINITY));
    }
    // At the ends of i64, a step of 1 is lost in rounding, and `most` has already rounded up.
    let (least, most) = integer_range(wanted);
    let (below, above) = ((least as f64 - 1.0).min((least as f64).next_down()), most as f64 + 1.0);
    first(bytes, decode, |x| !((x > below) & (x < above)))
}

fn first<T: Copy + Debug, const N: usize>(
    bytes: &[u8],
    decode: impl Fn([u8; N]) -> T,
    is_misfit: impl Fn(T) -> bool,
) -> Option<(usize, String)> {
    let values = || bytes.as_chunks().0.iter().map(|&x| decode(x));
    // A pass that cannot end early is vectorised, and it is the only one for values that fit.
    if !values().fold(false, |any, x| any | is_misfit(x)) {
        return None;
    }
    values().enumerate().find(|&(_, x)| is_misfit(x)).map(|(at, x)| (at, format!("{x:?}")))
}
