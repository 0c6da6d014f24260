//! Converting packed elements from one type to another.

use std::mem::MaybeUninit;

use half::{bf16, f16};
use tensor_simd::{Lanes, Portable, Saturate, Simd, Vector, dispatch};

use crate::element::{Scalar, round_to_odd};
use crate::{DType, Element, Isa, match_dtype};

/// Takes where the elements are, where they go and their number.
type Loop = unsafe fn(*const u8, *mut u8, usize);

/// The loops that do [`Element::cast`] for one pair of types.
#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    first: Loop,
    /// If there is one, the first gives f32s and this goes on from them.
    second: Option<Loop>,
    /// The bytes in an element, before and after.
    sizes: [u8; 2],
}

impl Conversion {
    /// The conversion for this instruction set.
    pub fn new(isa: Isa, from: DType, to: DType) -> Conversion {
        use DType::*;
        let (first, second) = match (from, to) {
            _ if from == to || from == F32 || to == F32 => (direct(isa, from, to), None),
            (F64 | I32 | U32 | I64, Bf16) | (F64, F16) => {
                (to_odd(isa, from), Some(direct(isa, F32, to)))
            }
            // f32 holds these exactly, or else they are past the range of f16. So they are still rounded once.
            (F16 | Bf16, _) | (_, F16 | Bf16) => {
                (direct(isa, from, F32), Some(direct(isa, F32, to)))
            }
            _ => (direct(isa, from, to), None),
        };
        Conversion { first, second, sizes: [from.size() as u8, to.size() as u8] }
    }

    /// Converts `len` elements.
    ///
    /// # Safety
    /// `from` is readable and `to` is writable for `len` elements of the two types. They are apart or, with elements
    /// of one size, the same.
    #[inline]
    pub unsafe fn run(&self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: `new` chose the loops for these types.
        unsafe {
            match self.second {
                None => (self.first)(from, to, len),
                Some(second) => self.through_f32(second, from, to, len),
            }
        }
    }

    /// # Safety
    /// As for [`Conversion::run`], and `second` is this conversion's.
    unsafe fn through_f32(&self, second: Loop, from: *const u8, to: *mut u8, len: usize) {
        const PIECE: usize = 1024;
        #[repr(align(64))]
        struct Stage(MaybeUninit<[f32; PIECE]>);
        let (mut stage, [from_size, to_size]) =
            (Stage(MaybeUninit::uninit()), self.sizes.map(usize::from));
        for start in (0..len).step_by(PIECE) {
            let (stage, count) = (stage.0.as_mut_ptr().cast(), PIECE.min(len - start));
            // SAFETY: the piece lies within `len` and fits the stage, which the first loop writes.
            unsafe {
                (self.first)(from.add(start * from_size), stage, count);
                second(stage, to.add(start * to_size), count);
            }
        }
    }
}

/// The one loop for types of which either is f32, or neither is a half type.
fn direct(isa: Isa, from: DType, to: DType) -> Loop {
    use DType::*;
    macro_rules! casts {
        ($($variant:ident $type:ty),+ => $to:ty) => {
            dispatch!(up to Avx2: isa, S => match_dtype!(from, A => cast::<S, A, $to>; $($variant $type),+))
        };
    }
    // A bool is a u8 of 0 or 1, and only widening looks at a sign.
    match (from, to) {
        (F16, F16) | (Bf16, Bf16) => copy::<2>,
        (I8 | U8 | Bool, I8 | U8) | (Bool, Bool) => copy::<1>,
        (F32, F32) | (I32 | U32, I32 | U32) => copy::<4>,
        (F64, F64) | (I64, I64) => copy::<8>,
        (F16, _) => dispatch!(isa, S => by_vector::<S, f16, f32>),
        (Bf16, _) => dispatch!(isa, S => by_vector::<S, bf16, f32>),
        (_, F16) => dispatch!(isa, S => by_vector::<S, f32, f16>),
        (_, Bf16) => dispatch!(isa, S => by_vector::<S, f32, bf16>),
        (F32 | F64, I64) if isa < Isa::Avx512 => {
            dispatch!(up to Avx2: isa, S => match_dtype!(from, A => mostly_small::<S, A>; F32 f32, F64 f64))
        }
        (F32 | F64, I8 | I32 | I64 | U8 | U32) => dispatch!(isa, S => match_dtype!(from, A =>
            match_dtype!(to, B => saturating::<S, A, B>; I8 i8, I32 i32, I64 i64, U8 u8, U32 u32); F32 f32, F64 f64)),
        (I64, F32 | F64) => {
            dispatch!(isa, S => match_dtype!(to, B => cast::<S, i64, B>; F32 f32, F64 f64))
        }
        (_, F32) => casts!(F64 f64, I8 i8, I32 i32, U32 u32, U8 u8, Bool u8 => f32),
        (_, F64) => casts!(F32 f32, I8 i8, I32 i32, U32 u32, U8 u8, Bool u8 => f64),
        (_, I64) => casts!(I8 i8, I32 i32, U32 u32, U8 u8, Bool u8 => i64),
        (_, I32 | U32) => casts!(I8 i8, I64 i64, U8 u8, Bool u8 => u32),
        (_, I8 | U8) => casts!(I32 u32, U32 u32, I64 i64 => u8),
        (_, Bool) => casts!(F32 f32, F64 f64, I32 u32, U32 u32, I64 i64, I8 u8, U8 u8 => bool),
    }
}

/// The loop that rounds to an f32 which a half type can be rounded from.
fn to_odd(isa: Isa, from: DType) -> Loop {
    unsafe fn odd<S: Simd, A: Element>(from: *const u8, to: *mut u8, len: usize) {
        let exactly =
            |x: A| if A::DTYPE == DType::I64 { x.to_scalar() } else { Scalar::Float(x.cast()) };
        // SAFETY: `to_odd` chose `A` as the type of the elements, and f32s are wanted.
        unsafe {
            map::<S, A, f32>(
                from,
                to,
                len,
                #[inline(always)]
                |x| round_to_odd(exactly(x)),
            )
        }
    }
    match from {
        DType::I64 => odd::<Portable, i64>,
        _ => {
            dispatch!(up to Avx2: isa, S => match_dtype!(from, A => odd::<S, A>; F64 f64, I32 i32, U32 u32))
        }
    }
}

/// # Safety
/// As for [`Conversion::run`], from `A` to `B`. The same holds for each function below.
#[inline(always)]
unsafe fn map<S: Simd, A, B>(from: *const u8, to: *mut u8, len: usize, convert: impl Fn(A) -> B) {
    S::vectorize(
        #[inline(always)]
        move || {
            for i in 0..len {
                // SAFETY: `i` is below `len`, and a write can overwrite only the element just read.
                unsafe { to.cast::<B>().add(i).write(convert(from.cast::<A>().add(i).read())) };
            }
        },
    )
}

unsafe fn copy<const SIZE: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both sides have `len` elements of `SIZE` bytes, and `copy_from` allows them to be the same.
    unsafe { to.copy_from(from, len * SIZE) }
}

unsafe fn cast<S: Simd, A: Element, B: Element>(from: *const u8, to: *mut u8, len: usize) {
    // The test for zero stays in the elements' own width.
    let convert =
        |x: A| if B::DTYPE == DType::Bool { (x != A::default()).cast() } else { x.cast() };
    // SAFETY: `direct` chose types with the sizes and the values of the elements.
    unsafe { map::<S, A, B>(from, to, len, convert) }
}

unsafe fn saturating<S: Simd, A: Saturate<B>, B>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: `direct` chose `A` and `B` as the types of the two sides.
    unsafe { map::<S, A, B>(from, to, len, A::saturate) }
}

/// Floats to i64. Before AVX-512, vectors convert only to i32, which is enough for most pieces.
unsafe fn mostly_small<S: Simd, A: Element + Saturate<i32>>(
    from: *const u8,
    to: *mut u8,
    len: usize,
) {
    const PIECE: usize = 256;
    let (from, to) = (from.cast::<A>(), to.cast::<i64>());
    S::vectorize(
        #[inline(always)]
        move || {
            for start in (0..len).step_by(PIECE) {
                let (piece, mut fits) = (start..len.min(start + PIECE), true);
                // SAFETY: the piece lies within `len`, and a write can overwrite only the element just read.
                unsafe {
                    for i in piece.clone() {
                        fits &= (from.add(i).read() > i32::MIN.cast())
                            & (from.add(i).read() < i32::MAX.cast());
                    }
                    for i in piece {
                        let x = from.add(i).read();
                        to.add(i).write(if fits { x.saturate().into() } else { x.cast() });
                    }
                }
            }
        },
    )
}

unsafe fn by_vector<S: Simd, A: Lanes<Real = f32>, B: Lanes<Real = f32>>(
    from: *const u8,
    to: *mut u8,
    len: usize,
) {
    let (from, to, lanes) = (from.cast::<A>(), to.cast::<B>(), S::F32::LANES);
    S::vectorize(
        // SAFETY: `direct` chose the types, and the vectors and the rest cover exactly `len` elements.
        #[inline(always)]
        move || unsafe {
            let (whole, rest) = (len - len % lanes, len % lanes);
            for vector in 0..len / lanes {
                B::store::<S>(A::load::<S>(from.add(vector * lanes)), to.add(vector * lanes));
            }
            if rest > 0 {
                B::store_n::<S>(A::load_n::<S>(from.add(whole), rest), to.add(whole), rest);
            }
        },
    )
}
