//! Element types, and conversion between them.

use std::fmt;

use half::{bf16, f16};

use crate::sealed::Sealed;

/// An element type, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the type of that name")]
pub enum DType {
    F32,
    F64,
    F16,
    Bf16,
    I32,
    I64,
    U8,
    U32,
    Bool,
    I8,
}

impl DType {
    /// The bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            DType::I8 | DType::U8 | DType::Bool => 1,
            DType::F16 | DType::Bf16 => 2,
            DType::F32 | DType::I32 | DType::U32 => 4,
            DType::F64 | DType::I64 => 8,
        }
    }

    /// Whether this is f32, f64, f16 or bf16.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, DType::F32 | DType::F64 | DType::F16 | DType::Bf16)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            DType::F32 => "f32",
            DType::F64 => "f64",
            DType::F16 => "f16",
            DType::Bf16 => "bf16",
            DType::I8 => "i8",
            DType::I32 => "i32",
            DType::I64 => "i64",
            DType::U8 => "u8",
            DType::U32 => "u32",
            DType::Bool => "bool",
        })
    }
}

/// Any element, exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Scalar {
    Float(f64),
    Int(i64),
}

/// A type that tensors hold: f32, f64, [`f16`](struct@f16), [`bf16`], i8, i32, i64, u8, u32 or bool.
#[diagnostic::on_unimplemented(
    message = "a tensor cannot hold `{Self}`",
    note = "the element types are f32, f64, f16, bf16, i8, i32, i64, u8, u32 and bool"
)]
pub trait Element:
    Sealed + Copy + Default + PartialOrd + fmt::Debug + fmt::Display + Send + Sync + 'static
{
    /// This type, as a value.
    const DTYPE: DType;

    /// The type of a sum or a product of these: a float type itself, and i64 for integers and bool.
    type Total: Element;

    #[doc(hidden)]
    fn to_scalar(self) -> Scalar;
    #[doc(hidden)]
    fn from_scalar(scalar: Scalar) -> Self;

    /// Converts as Rust's `as` does: to a float by rounding once to nearest; from a float to an
    /// integer towards zero, saturating, with NaN as 0; between integers by wrapping. Anything but
    /// zero is `true`.
    #[inline]
    fn cast<U: Element>(self) -> U {
        U::from_scalar(self.to_scalar())
    }
}

/// An element that has arithmetic, which is any but bool.
#[diagnostic::on_unimplemented(
    message = "this op takes numbers, and the elements are `{Self}`",
    note = "for bools, use `and`, `or` and `not`, or convert first, as in `x.convert::<i32>()?`",
    note = "in generic code, write the bound `T: tensor_core::Numeric`"
)]
pub trait Numeric: Element {}

impl Numeric for f32 {}
impl Numeric for f64 {}
impl Numeric for f16 {}
impl Numeric for bf16 {}
impl Numeric for i8 {}
impl Numeric for i32 {}
impl Numeric for i64 {}
impl Numeric for u8 {}
impl Numeric for u32 {}

/// An integer element: i8, i32, i64, u8 or u32.
#[diagnostic::on_unimplemented(
    message = "this op takes integers, and the elements are `{Self}`",
    note = "convert them first, as in `x.convert::<i32>()?`",
    note = "in generic code, write the bound `T: tensor_core::Integer`"
)]
pub trait Integer: Numeric + Bitwise {}

impl Integer for i8 {}
impl Integer for i32 {}
impl Integer for i64 {}
impl Integer for u8 {}
impl Integer for u32 {}

/// An element that has bitwise ops: an integer or bool.
#[diagnostic::on_unimplemented(
    message = "this op takes integers or bools, and the elements are `{Self}`",
    note = "convert them first, as in `x.convert::<i32>()?`",
    note = "in generic code, write the bound `T: tensor_core::Bitwise`"
)]
pub trait Bitwise: Element {}

impl Bitwise for i8 {}
impl Bitwise for i32 {}
impl Bitwise for i64 {}
impl Bitwise for u8 {}
impl Bitwise for u32 {}
impl Bitwise for bool {}

/// An element that can be an index: u32, i32 or i64.
#[diagnostic::on_unimplemented(
    message = "indices are u32, i32 or i64, and these are `{Self}`",
    note = "convert them first, as in `indices.convert::<i64>()?`",
    note = "in generic code, write the bound `I: tensor_core::IndexElement`"
)]
pub trait IndexElement: Numeric {}

impl IndexElement for u32 {}
impl IndexElement for i32 {}
impl IndexElement for i64 {}

/// A floating-point element: f32, f64, [`f16`](struct@f16) or [`bf16`].
#[diagnostic::on_unimplemented(
    message = "this op takes floats, and the elements are `{Self}`",
    note = "convert them first, as in `x.convert::<f32>()?`",
    note = "in generic code, write the bound `T: tensor_core::Float`"
)]
pub trait Float: Numeric + Element<Total = Self> {}

impl Float for f32 {}
impl Float for f64 {}
impl Float for f16 {}
impl Float for bf16 {}

macro_rules! element {
    (@total Float) => {
        Self
    };
    (@total Int) => {
        i64
    };
    ($t:ty, $dtype:ident, $kind:ident, |$scalar:ident| $from:expr) => {
        impl Sealed for $t {}
        impl Element for $t {
            const DTYPE: DType = DType::$dtype;
            type Total = element!(@total $kind);
            #[inline]
            fn to_scalar(self) -> Scalar {
                Scalar::$kind(self.into())
            }
            #[inline]
            fn from_scalar($scalar: Scalar) -> $t {
                $from
            }
        }
    };
    ($t:ty, $dtype:ident, $kind:ident) => {
        element!($t, $dtype, $kind, |scalar| match scalar {
            Scalar::Float(x) => x as $t,
            Scalar::Int(x) => x as $t,
        });
    };
}

element!(f32, F32, Float);
element!(f64, F64, Float);
element!(i8, I8, Int);
element!(i32, I32, Int);
element!(i64, I64, Int);
element!(u8, U8, Int);
element!(u32, U32, Int);
element!(f16, F16, Float, |scalar| f16::from_f32(round_to_odd(scalar)));
element!(bf16, Bf16, Float, |scalar| bf16::from_f32(round_to_odd(scalar)));
element!(bool, Bool, Int, |scalar| match scalar {
    Scalar::Float(x) => x != 0.0,
    Scalar::Int(x) => x != 0,
});

/// Truncates to f32 and sets the last bit if anything was lost. Rounding that to a half type gives
/// what rounding the exact value would, which rounding to nearest twice does not.
#[inline]
pub(crate) fn round_to_odd(scalar: Scalar) -> f32 {
    fn sides<T: PartialOrd>(rounded: T, exact: T) -> [u32; 2] {
        [(rounded < exact).into(), (rounded > exact).into()]
    }
    let nearest = f32::from_scalar(scalar);
    let [less, greater] = match scalar {
        Scalar::Float(x) => sides(f64::from(nearest).abs(), x.abs()),
        Scalar::Int(x) => sides(nearest.abs() as u64, x.unsigned_abs()),
    };
    f32::from_bits(nearest.to_bits().wrapping_sub(greater) | less | greater)
}

/// `with_element!(dtype, T => expr)` evaluates `expr` with `T` naming that element type.
#[doc(hidden)]
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $t:ident => $body:expr) => {
        $crate::match_dtype!($dtype, $t => $body; F32 f32, F64 f64, F16 $crate::f16,
            Bf16 $crate::bf16, I8 i8, I32 i32, I64 i64, U8 u8, U32 u32, Bool bool)
    };
}

/// [`with_element!`] for a type that is known not to be bool.
#[doc(hidden)]
#[macro_export]
macro_rules! with_numeric {
    ($dtype:expr, $t:ident => $body:expr) => {
        $crate::match_dtype!($dtype, $t => $body; F32 f32, F64 f64, F16 $crate::f16,
            Bf16 $crate::bf16, I8 i8, I32 i32, I64 i64, U8 u8, U32 u32)
    };
}

/// [`with_element!`] for a type that is known to be a float.
#[doc(hidden)]
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $t:ident => $body:expr) => {
        $crate::match_dtype!($dtype, $t => $body; F32 f32, F64 f64, F16 $crate::f16, Bf16 $crate::bf16)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! match_dtype {
    ($dtype:expr, $t:ident => $body:expr; $($variant:ident $type:ty),+) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $t = $type;
                $body
            })+
            #[allow(unreachable_patterns)]
            other => unreachable!("the op's checks let {other} through"),
        }
    };
}
