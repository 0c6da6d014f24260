//! Copying one run of elements, with or without a change of type.

use half::{bf16, f16};
use tensor_simd::{Lanes, Saturate, Simd, Vector, dispatch, saturate};

use crate::{DType, Element, Isa, match_dtype, with_element};

/// `len` elements to copy, `steps` apart in the destination and in the source.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub to: *mut u8,
    pub from: *const u8,
    pub steps: [isize; 2],
    pub len: usize,
}

/// Copies a span. To be safe to call, it needs `len` elements that can be read at `from` and written at
/// `to`, of the two types that [`copier`] chose it for, and the two sides must be disjoint.
pub(super) type CopySpan = unsafe fn(Isa, Span);

pub(super) fn copier(from: DType, to: DType) -> CopySpan {
    match (from, to) {
        _ if from == to => match from.size() {
            1 => same::<u8>,
            2 => same::<u16>,
            4 => same::<u32>,
            _ => same::<u64>,
        },
        (DType::F32, DType::F16) => through_f32::<f32, f16>,
        (DType::F32, DType::Bf16) => through_f32::<f32, bf16>,
        (DType::F16, DType::F32) => through_f32::<f16, f32>,
        (DType::Bf16, DType::F32) => through_f32::<bf16, f32>,
        (DType::F32 | DType::F64, DType::I32 | DType::I64 | DType::U8 | DType::U32) => {
            match_dtype!(from, A =>
                match_dtype!(to, B => to_integers::<A, B>; I32 i32, I64 i64, U8 u8, U32 u32); F32 f32, F64 f64)
        }
        _ => with_element!(from, A => with_element!(to, B => cast::<A, B>)),
    }
}

#[inline(always)]
unsafe fn map<A, B>(span: Span, f: impl Fn(A) -> B) {
    let (to, from) = (span.to.cast::<B>(), span.from.cast::<A>());
    for i in 0..span.len as isize {
        // SAFETY: `i` is below the span's length, so each side has an element there.
        unsafe { to.offset(i * span.steps[0]).write(f(from.offset(i * span.steps[1]).read())) };
    }
}

unsafe fn same<T: Copy>(_: Isa, span: Span) {
    // SAFETY: `copier` chose a `T` of the elements' size and alignment, and the sides are disjoint.
    unsafe {
        match span.steps {
            [1, 1] => span.to.copy_from_nonoverlapping(span.from, span.len * size_of::<T>()),
            [1, 0] => map(Span { steps: [1, 0], ..span }, |x: T| x),
            _ => map(span, |x: T| x),
        }
    }
}

unsafe fn cast<A: Element, B: Element>(_: Isa, span: Span) {
    // SAFETY: `copier` chose `A` and `B` as the types of the span's two sides.
    unsafe { map(span, A::cast::<B>) }
}

unsafe fn to_integers<A: Element + Saturate<B>, B: Element>(isa: Isa, span: Span) {
    // SAFETY: `copier` chose `A` and `B` as the types of the two sides, which are disjoint, and `saturate`
    // gets only steps of 1.
    unsafe {
        if span.steps != [1, 1] {
            return cast::<A, B>(isa, span);
        }
        dispatch!(isa, S => saturate::<S, A, B>(span.from.cast(), span.to.cast(), span.len))
    }
}

unsafe fn through_f32<A: Lanes<Real = f32>, B: Lanes<Real = f32>>(isa: Isa, span: Span) {
    #[inline(always)]
    unsafe fn packed<S: Simd, A: Lanes<Real = f32>, B: Lanes<Real = f32>>(span: Span) {
        let (to, from, lanes) = (span.to.cast::<B>(), span.from.cast::<A>(), S::F32::LANES);
        let whole = span.len - span.len % lanes;
        // SAFETY: both sides are packed, and the vectors and the rest cover exactly `len` elements.
        unsafe {
            for i in (0..whole).step_by(lanes) {
                B::store::<S>(A::load::<S>(from.add(i)), to.add(i));
            }
            let rest = span.len - whole;
            B::store_n::<S>(A::load_n::<S>(from.add(whole), rest), to.add(whole), rest);
        }
    }
    // SAFETY: `copier` chose `A` and `B` as the sides' types, and `packed` gets only steps of 1.
    unsafe {
        if span.steps != [1, 1] {
            return map(span, |x: A| B::narrow(x.widen()));
        }
        dispatch!(isa, S => S::vectorize(#[inline(always)] || packed::<S, A, B>(span)))
    }
}
