//! Elementwise ops, and the scalars that they take.

use tensor_core::__private::Scalar;
use tensor_core::{DType, Element, Result, bail};
use tensor_ops::__private::map::Map;
use tensor_ops::backend::{Formula, Pointwise};

use super::function::Function;
use crate::ir::{Dim, IntoShape, Literal, Positions, SizeValue, Value};

/// A [`Value`], or a scalar: a number, a bool or a [`Dim`]. The op's other operand decides the element
/// type. Arithmetic does not round a scalar to a half type: only its result is rounded.
#[derive(Clone, Copy, Debug)]
pub struct Operand(Source);

#[derive(Clone, Copy, Debug)]
enum Source {
    Value(Value),
    Scalar(Scalar),
    Size(Dim),
}

impl From<Value> for Operand {
    fn from(value: Value) -> Operand {
        Operand(Source::Value(value))
    }
}

impl From<Dim> for Operand {
    fn from(size: Dim) -> Operand {
        Operand(
            size.signed().map_or(Source::Size(size), |number| Source::Scalar(Scalar::Int(number))),
        )
    }
}

impl<T: Element> From<T> for Operand {
    fn from(scalar: T) -> Operand {
        Operand(Source::Scalar(scalar.to_scalar()))
    }
}

macro_rules! unary {
    ($($(#[$doc:meta])+ $name:ident $function:ident;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// Fails if the op does not take the element type.
        pub fn $name(&self, x: Value) -> Result<Value> {
            self.pointwise(Pointwise::$function, &[x])
        }
    )+};
}

macro_rules! binary {
    ($($(#[$doc:meta])+ $name:ident $function:ident;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// Fails if the shapes do not broadcast, if the element types differ or the op does not
        /// take them, or if a scalar has no value beside it whose type can hold it.
        pub fn $name(&self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Value> {
            self.binary(Pointwise::$function, [a.into(), b.into()])
        }
    )+};
}

/// Elementwise ops. Their operands broadcast together.
impl Function<'_> {
    unary! {
        /// `-x`.
        neg Neg;
        /// `|x|`.
        abs Abs;
        /// -1, 0 or 1.
        sign Sign;
        /// `max(x, 0)`.
        relu Relu;
        /// The whole number at or below `x`.
        floor Floor;
        /// The whole number at or above `x`.
        ceil Ceil;
        /// The nearest whole number, with ties to even.
        round Round;
        /// The square root.
        sqrt Sqrt;
        /// `1 / sqrt(x)`.
        rsqrt Rsqrt;
        /// `e^x`.
        exp Exp;
        /// The natural logarithm.
        log Log;
        /// The sine.
        sin Sin;
        /// The cosine.
        cos Cos;
        /// The hyperbolic tangent.
        tanh Tanh;
        /// The error function.
        erf Erf;
        /// `1 / (1 + e^-x)`.
        sigmoid Sigmoid;
        /// GELU in its erf form.
        gelu Gelu;
        /// GELU in its tanh form.
        gelu_tanh GeluTanh;
        /// `x * sigmoid(x)`.
        silu Silu;
        /// The opposite of a bool.
        not Not;
        /// `log(1 + x)`, which keeps the digits of a small `x`.
        log1p Log1p;
        /// `exp(x) - 1`, which keeps the digits of a small `x`.
        expm1 Expm1;
        /// The tangent of `x` radians.
        tan Tan;
        /// `log(1 + exp(x))`, but `x` itself above 20, as in PyTorch.
        softplus Softplus;
        /// `clamp((x + 3) / 6, 0, 1)`.
        hard_sigmoid HardSigmoid;
        /// `x hard_sigmoid(x)`.
        hard_swish HardSwish;
        /// Whether `x` is NaN.
        is_nan IsNan;
        /// Whether `x` is `inf` or `-inf`.
        is_inf IsInf;
        /// Whether `x` is neither infinite nor NaN.
        is_finite IsFinite;
        /// Flips each bit of an integer, or gives the opposite of a bool.
        bitwise_not BitwiseNot;
    }

    binary! {
        /// `a + b`.
        add Add;
        /// `a - b`.
        sub Sub;
        /// `a * b`.
        mul Mul;
        /// `a / b`. A run fails if an integer is divided by zero.
        div Div;
        /// `a^b`.
        pow Pow;
        /// The smaller, or NaN.
        minimum Minimum;
        /// The larger, or NaN.
        maximum Maximum;
        /// `a == b`.
        eq Eq;
        /// `a != b`.
        ne Ne;
        /// `a < b`.
        lt Lt;
        /// `a <= b`.
        le Le;
        /// `a > b`.
        gt Gt;
        /// `a >= b`.
        ge Ge;
        /// Whether both bools are true.
        and And;
        /// Whether either bool is true.
        or Or;
        /// `a / b` rounded down, as NumPy's `floor_divide`. A run fails if an integer is divided by zero.
        floor_div FloorDiv;
        /// What `floor_div` leaves, which has the sign of `b`. A run fails if an integer is divided by zero.
        remainder Remainder;
        /// The angle from `-pi` to `pi` of the point whose y is `a` and whose x is `b`, as C's `atan2`.
        atan2 Atan2;
        /// `a` above zero, and elsewhere `a` times the slope `b`. PyTorch's default slope is 0.01.
        leaky_relu LeakyRelu;
        /// `a` above zero, and elsewhere `b expm1(a)`. PyTorch calls `b` alpha, and its default is 1.
        elu Elu;
        /// `a & b`, for integers or bools.
        bitwise_and BitwiseAnd;
        /// `a | b`, for integers or bools.
        bitwise_or BitwiseOr;
        /// `a ^ b`, for integers or bools.
        bitwise_xor BitwiseXor;
        /// `a << b`, for integers. A count that is negative or not below the type's width gives 0.
        shift_left ShiftLeft;
        /// `a >> b`, for integers. A count that is negative or not below the type's width gives -1 for a
        /// negative `a`, and otherwise 0.
        shift_right ShiftRight;
    }

    /// `x`, but no less than `low` and no more than `high`.
    ///
    /// # Errors
    /// Fails as [`Function::maximum`] does.
    pub fn clamp(
        &self,
        x: Value,
        low: impl Into<Operand>,
        high: impl Into<Operand>,
    ) -> Result<Value> {
        let (low, high) = (low.into(), high.into());
        let inputs = values(&[x.into(), low, high]);
        self.composite("clamp", &inputs, &|| self.minimum(self.maximum(x, low)?, high))
    }

    /// `a` where the bool `condition` is true, and elsewhere `b`.
    ///
    /// # Errors
    /// Fails as [`Function::add`] does, or if the condition is not a bool.
    pub fn if_else(
        &self,
        condition: Value,
        a: impl Into<Operand>,
        b: impl Into<Operand>,
    ) -> Result<Value> {
        let (a, b) = (a.into(), b.into());
        let dtype = self.element_type(Pointwise::IfElse, [a, b])?;
        self.composite("if_else", &values(&[condition.into(), a, b]), &|| {
            let (a, b) = (self.value_of(a, dtype)?, self.value_of(b, dtype)?);
            self.pointwise(Pointwise::IfElse, &[condition, a, b])
        })
    }

    /// Each element converted, as [`Element::cast`] does.
    ///
    /// # Errors
    /// Fails if `x` is from an unrelated module.
    pub fn cast(&self, x: Value, dtype: DType) -> Result<Value> {
        if self.ty("cast", x)?.dtype == dtype {
            return Ok(x);
        }
        self.pointwise(Pointwise::Cast(dtype), &[x])
    }

    /// `value` as a `dtype`, broadcast to `shape`.
    ///
    /// # Errors
    /// Fails if an integer type or bool cannot hold the number.
    pub fn full(
        &self,
        shape: impl IntoShape,
        dtype: DType,
        value: impl Into<Operand>,
    ) -> Result<Value> {
        let (shape, value) = (shape.into_shape(), value.into());
        self.composite("full", &values(&[value]), &|| {
            self.broadcast_to(self.cast(self.value_of(value, dtype)?, dtype)?, &shape[..])
        })
    }

    /// `count` i64s, counting up from `first`.
    ///
    /// # Errors
    /// Fails if they could overflow.
    pub fn positions(&self, first: impl Into<Dim>, count: impl Into<Dim>) -> Result<Value> {
        self.add_source(Positions { first: first.into(), count: count.into() })
    }

    fn pointwise(&self, function: Pointwise, inputs: &[Value]) -> Result<Value> {
        self.composite(function.name(), inputs, &|| {
            let dtypes =
                inputs.iter().map(|&input| self.dtype(input)).collect::<Result<Vec<_>>>()?;
            self.apply_one(Map(Formula::of(function, &dtypes)?), inputs)
        })
    }

    /// A function of two operands, in a wider type than the value's if a scalar needs one.
    fn binary(&self, function: Pointwise, operands: [Operand; 2]) -> Result<Value> {
        let dtype = self.element_type(function, operands)?;
        let scalar = operands.iter().find_map(|operand| match operand.0 {
            Source::Value(_) => None,
            Source::Scalar(scalar) => Some(f64::from_scalar(scalar)),
            // A size may turn out to be one that neither half type holds, as this is.
            Source::Size(_) => Some(2049.0),
        });
        let wide = scalar.map_or(dtype, |scalar| function.type_with_scalar(dtype, scalar));
        self.composite(function.name(), &values(&operands), &|| {
            let [a, b] = operands.map(|operand| match operand.0 {
                Source::Value(value) if wide != dtype => self.cast(value, wide),
                _ => self.value_of(operand, wide),
            });
            let result = self.pointwise(function, &[a?, b?])?;
            if self.dtype(result)? == wide { self.cast(result, dtype) } else { Ok(result) }
        })
    }

    /// The element type of the first operand that is a value.
    fn element_type(&self, function: Pointwise, operands: [Operand; 2]) -> Result<DType> {
        let ((Source::Value(typed), _) | (_, Source::Value(typed))) =
            (operands[0].0, operands[1].0)
        else {
            bail!(
                DType,
                "{}: two scalars have no element type: make one a value with `full`",
                function.name()
            );
        };
        Ok(self.ty(function.name(), typed)?.dtype)
    }

    fn value_of(&self, operand: Operand, dtype: DType) -> Result<Value> {
        match operand.0 {
            Source::Value(value) => Ok(value),
            Source::Size(size) => self.add_source(SizeValue { size, dtype }),
            Source::Scalar(scalar) => self.add_source(Literal::new(scalar, dtype)?),
        }
    }
}

/// The operands that are values.
fn values(operands: &[Operand]) -> Vec<Value> {
    let value = |operand: &Operand| if let Source::Value(x) = operand.0 { Some(x) } else { None };
    operands.iter().filter_map(value).collect()
}
