//! Elements as bytes, and back.

use std::slice;

use tensor_core::{DType, Element};

pub(crate) fn of<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: no element type has padding.
    unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

/// # Safety
/// If `T` is bool, only zeros and ones may be written to the bytes.
pub(crate) unsafe fn of_mut<T: Element>(elements: &mut [T]) -> &mut [u8] {
    // SAFETY: no element type has padding, and any bytes are a value of every type but bool.
    unsafe { slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) }
}

pub(crate) fn of_words(words: &mut [u64]) -> &mut [u8] {
    // SAFETY: any eight bytes are a u64.
    unsafe { slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

/// Panics unless the bytes are aligned, and are values of `T`.
pub(crate) fn elements<T: Element>(bytes: &[u8]) -> &[T] {
    check::<T>(bytes);
    // SAFETY: `check` has found them to be aligned values.
    unsafe { slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len() / size_of::<T>()) }
}

/// Panics as [`elements`] does.
pub(crate) fn elements_mut<T: Element>(bytes: &mut [u8]) -> &mut [T] {
    check::<T>(bytes);
    // SAFETY: `check` has found them to be aligned values, and no element type has padding.
    unsafe { slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len() / size_of::<T>()) }
}

fn check<T: Element>(bytes: &[u8]) {
    assert!(bytes.as_ptr().cast::<T>().is_aligned());
    assert!(T::DTYPE != DType::Bool || bytes.iter().all(|&byte| byte < 2));
}
