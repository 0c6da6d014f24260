//! The order that sorting puts elements in.

use tensor_core::{DType, Element};

/// A number of the element's width, in the order of the elements. Every NaN is the greatest, and the two zeros
/// are equal.
#[inline(always)]
pub(super) fn key<T: Element>(element: T) -> u64 {
    // SAFETY: each integer has the size of the element, which has no padding.
    let bits: u64 = unsafe {
        match size_of::<T>() {
            1 => std::mem::transmute_copy::<T, u8>(&element).into(),
            2 => std::mem::transmute_copy::<T, u16>(&element).into(),
            4 => std::mem::transmute_copy::<T, u32>(&element).into(),
            _ => std::mem::transmute_copy(&element),
        }
    };
    let sign = 1 << (8 * size_of::<T>() - 1);
    let infinite = match T::DTYPE {
        DType::F16 => 0x7c00,
        DType::Bf16 => 0x7f80,
        DType::F32 => f32::INFINITY.to_bits().into(),
        DType::F64 => f64::INFINITY.to_bits(),
        DType::I8 | DType::I32 | DType::I64 => return bits ^ sign,
        _ => return bits,
    };
    let size = bits & (sign - 1);
    let number = std::hint::select_unpredictable(bits & sign == 0, sign + size, sign - size);
    if size > infinite { sign | (sign - 1) } else { number }
}
