//! The elementwise functions, and the types that each takes.

use tensor_core::{DType, Element, Result, bail, with_float};

/// A function of one element from each operand. The op of the same name says what it computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the op of its name")]
pub enum Pointwise {
    Neg,
    Abs,
    Sign,
    Relu,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Erf,
    Sigmoid,
    Gelu,
    GeluTanh,
    Silu,
    Not,
    Log1p,
    Expm1,
    Tan,
    Softplus,
    HardSigmoid,
    HardSwish,
    IsNan,
    IsInf,
    IsFinite,
    BitwiseNot,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Minimum,
    Maximum,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
    FloorDiv,
    Remainder,
    Atan2,
    LeakyRelu,
    Elu,
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
    ShiftLeft,
    ShiftRight,
    /// The second operand where the first is true, and elsewhere the third.
    IfElse,
    /// As [`Element::cast`].
    Cast(DType),
}

/// The element types that a function takes.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Floats,
    Integers,
    Numbers,
    /// Integers and bools.
    Bits,
    Bools,
    Anything,
}

impl Pointwise {
    fn describe(self) -> (&'static str, usize, Takes) {
        use Takes::*;
        match self {
            Self::Neg => ("neg", 1, Numbers),
            Self::Abs => ("abs", 1, Numbers),
            Self::Sign => ("sign", 1, Numbers),
            Self::Relu => ("relu", 1, Numbers),
            Self::Floor => ("floor", 1, Floats),
            Self::Ceil => ("ceil", 1, Floats),
            Self::Round => ("round", 1, Floats),
            Self::Sqrt => ("sqrt", 1, Floats),
            Self::Rsqrt => ("rsqrt", 1, Floats),
            Self::Exp => ("exp", 1, Floats),
            Self::Log => ("log", 1, Floats),
            Self::Sin => ("sin", 1, Floats),
            Self::Cos => ("cos", 1, Floats),
            Self::Tanh => ("tanh", 1, Floats),
            Self::Erf => ("erf", 1, Floats),
            Self::Sigmoid => ("sigmoid", 1, Floats),
            Self::Gelu => ("gelu", 1, Floats),
            Self::GeluTanh => ("gelu_tanh", 1, Floats),
            Self::Silu => ("silu", 1, Floats),
            Self::Not => ("not", 1, Bools),
            Self::Log1p => ("log1p", 1, Floats),
            Self::Expm1 => ("expm1", 1, Floats),
            Self::Tan => ("tan", 1, Floats),
            Self::Softplus => ("softplus", 1, Floats),
            Self::HardSigmoid => ("hard_sigmoid", 1, Floats),
            Self::HardSwish => ("hard_swish", 1, Floats),
            Self::IsNan => ("is_nan", 1, Floats),
            Self::IsInf => ("is_inf", 1, Floats),
            Self::IsFinite => ("is_finite", 1, Floats),
            Self::BitwiseNot => ("bitwise_not", 1, Bits),
            Self::Add => ("add", 2, Numbers),
            Self::Sub => ("sub", 2, Numbers),
            Self::Mul => ("mul", 2, Numbers),
            Self::Div => ("div", 2, Numbers),
            Self::Pow => ("pow", 2, Floats),
            Self::Minimum => ("minimum", 2, Numbers),
            Self::Maximum => ("maximum", 2, Numbers),
            Self::Eq => ("eq", 2, Anything),
            Self::Ne => ("ne", 2, Anything),
            Self::Lt => ("lt", 2, Anything),
            Self::Le => ("le", 2, Anything),
            Self::Gt => ("gt", 2, Anything),
            Self::Ge => ("ge", 2, Anything),
            Self::And => ("and", 2, Bools),
            Self::Or => ("or", 2, Bools),
            Self::FloorDiv => ("floor_div", 2, Numbers),
            Self::Remainder => ("remainder", 2, Numbers),
            Self::Atan2 => ("atan2", 2, Floats),
            Self::LeakyRelu => ("leaky_relu", 2, Floats),
            Self::Elu => ("elu", 2, Floats),
            Self::BitwiseAnd => ("bitwise_and", 2, Bits),
            Self::BitwiseOr => ("bitwise_or", 2, Bits),
            Self::BitwiseXor => ("bitwise_xor", 2, Bits),
            Self::ShiftLeft => ("shift_left", 2, Integers),
            Self::ShiftRight => ("shift_right", 2, Integers),
            Self::IfElse => ("if_else", 3, Anything),
            Self::Cast(_) => ("cast", 1, Anything),
        }
    }

    /// The name of its op.
    pub fn name(self) -> &'static str {
        self.describe().0
    }

    /// The number of its operands.
    pub fn arity(self) -> usize {
        self.describe().1
    }

    /// The type of its result.
    ///
    /// # Errors
    /// Fails if it does not take operands of these types.
    pub fn result(self, operands: &[DType]) -> Result<DType> {
        let (op, arity, takes) = self.describe();
        let values = match (self, operands) {
            _ if operands.len() != arity => {
                bail!(InvalidArgument, "{op}: it takes {arity} operands, not {}", operands.len())
            }
            (Self::IfElse, [DType::Bool, values @ ..]) => values,
            (Self::IfElse, _) => {
                bail!(DType, "{op}: the condition is {}, and must be bool", operands[0])
            }
            _ => operands,
        };
        let dtype = values[0];
        if let Some(other) = values.iter().find(|&&other| other != dtype) {
            bail!(DType, "{op}: the operands are {dtype} and {other}, and must have one type");
        }
        match takes {
            Takes::Floats if !dtype.is_float() => {
                bail!(DType, "{op}: the elements are {dtype}, and must be floats")
            }
            Takes::Numbers if dtype == DType::Bool => {
                bail!(DType, "{op}: the elements are bool, and must be numbers")
            }
            Takes::Integers if dtype.is_float() || dtype == DType::Bool => {
                bail!(DType, "{op}: the elements are {dtype}, and must be integers")
            }
            Takes::Bits if dtype.is_float() => {
                bail!(DType, "{op}: the elements are {dtype}, and must be integers or bool")
            }
            Takes::Bools if dtype != DType::Bool => {
                bail!(DType, "{op}: the elements are {dtype}, and must be bool")
            }
            _ => {}
        }
        Ok(match self {
            Self::Cast(to) => to,
            Self::Eq | Self::Ne | Self::Lt | Self::Le | Self::Gt | Self::Ge => DType::Bool,
            Self::IsNan | Self::IsInf | Self::IsFinite => DType::Bool,
            _ => dtype,
        })
    }
}

#[doc(hidden)]
impl Pointwise {
    /// Whether its second operand is a divisor, which for integers must not be zero.
    pub fn divides(self) -> bool {
        matches!(self, Self::Div | Self::FloorDiv | Self::Remainder)
    }

    /// The type in which it combines elements of `dtype` with `scalar`. If that is a wider type, the
    /// elements are cast to it, and a result that is not a bool is cast back.
    ///
    /// Arithmetic keeps at least the digits of f32. A comparison rounds the scalar as the elements
    /// were rounded, so that an element which was set to 0.1 equals 0.1. Neither lets a scalar
    /// overflow or vanish.
    pub fn type_with_scalar(self, dtype: DType, scalar: f64) -> DType {
        use Pointwise::*;
        let compares = matches!(self, Eq | Ne | Lt | Le | Gt | Ge);
        let computes =
            self.divides() || matches!(self, Add | Sub | Mul | Pow | Atan2 | LeakyRelu | Elu);
        if !dtype.is_float() || !(compares || computes) {
            return dtype;
        }
        let rounded: f64 = with_float!(dtype, T => scalar.cast::<T>().cast());
        if rounded == scalar || scalar.is_nan() || compares && rounded.is_normal() {
            dtype
        } else if (scalar as f32).is_normal() {
            DType::F32
        } else {
            DType::F64
        }
    }
}
