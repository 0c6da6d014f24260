//! Looking for an index that is out of bounds, or a divisor that is zero.

use std::slice::from_raw_parts;

use tensor_core::backend::RawView;
use tensor_core::{Element, match_dtype};

use crate::backend::{Fault, distinct};

/// # Safety
/// As for [`OpKernels::find`](crate::backend::OpKernels::find).
pub(super) unsafe fn find(x: RawView<'_>, fault: Fault) -> Option<i64> {
    unsafe fn find_as<T: Element + Into<i64>>(x: RawView<'_>, fault: Fault) -> Option<i64> {
        let walk = distinct(x);
        let ([step], first) = (walk.steps(), x.ptr().cast::<T>());
        walk.runs(0..walk.count()).find_map(|run| {
            // SAFETY: the walk is over `x`'s own shape and strides, and its elements are written `T`s.
            let read = |i: isize| unsafe { first.offset(run.offsets[0] + i * step).read() }.into();
            let mut elements = (0..run.len as isize).map(read);
            // SAFETY: with a step of 1, the run is a slice.
            let slice = || unsafe { from_raw_parts(first.offset(run.offsets[0]), run.len) };
            if step == 1 && !may_have(slice(), fault) {
                return None;
            }
            match fault {
                Fault::Outside { least, end } => elements.find(|x| !(least..end).contains(x)),
                Fault::Zero => elements.find(|&x| x == 0),
            }
        })
    }
    // SAFETY: `T` is the type of `x`'s elements.
    unsafe {
        match_dtype!(x.dtype(), T => find_as::<T>(x, fault); I8 i8, I32 i32, I64 i64, U8 u8, U32 u32)
    }
}

/// A test with no branch and no comparison of 64 bits, which any processor does in vectors.
fn may_have<T: Element + Into<i64>>(elements: &[T], fault: Fault) -> bool {
    let signs = |[low, high]: [i64; 2]| {
        let margins = |x: i64| x.wrapping_sub(low) | high.wrapping_sub(x);
        elements.iter().fold(0, |signs, &x| signs | margins(x.into()))
    };
    match fault {
        Fault::Outside { least, end } => signs([least, end.wrapping_sub(1)]) < 0,
        Fault::Zero => elements.iter().fold(0u8, |any, &x| any | u8::from(x == T::default())) != 0,
    }
}
