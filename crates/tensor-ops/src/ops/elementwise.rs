//! The ops that compute each element by itself.

use tensor_core::__private::Tree;
use tensor_core::{
    AsView, Bitwise, Destination, Element, Float, Integer, Numeric, Operand, Result, Tensor,
    ViewMut, bail,
};

use crate::backend::Pointwise;
use crate::expression::{Chain, assign};

/// Each op's two forms, its function, and the bound on its elements.
macro_rules! unary {
    ($($(#[$doc:meta])+ $op:ident, $into:ident: $function:ident for $bound:ident;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// It can fail [as any op can](crate#errors).
        pub fn $op<X: AsView<Elem: $bound>>(x: X) -> Result<Tensor<X::Elem>> {
            Chain::of(&Pointwise::$function, &[&x]).allocate::<X::Elem, _>()
        }

        #[doc = concat!("[`", stringify!($op), "`] into `to`.")]
        /// # Errors
        /// Fails as that does, or if `to` has another shape than the result.
        pub fn $into<D: Destination<Elem: $bound>>(
            x: impl AsView<Elem = D::Elem>,
            to: D,
        ) -> Result<D::Output> {
            Chain::of(&Pointwise::$function, &[&x]).write::<D::Elem, D>(to)
        }
    )+};
}

unary! {
    /// `-x`.
    neg, neg_into: Neg for Numeric;
    /// `|x|`. The least signed integer stays as it is.
    abs, abs_into: Abs for Numeric;
    /// -1, 0 or 1. NaN stays NaN.
    sign, sign_into: Sign for Numeric;
    /// `max(x, 0)`. NaN stays NaN.
    relu, relu_into: Relu for Numeric;
    /// Rounds down to a whole number.
    floor, floor_into: Floor for Float;
    /// Rounds up to a whole number.
    ceil, ceil_into: Ceil for Float;
    /// Rounds to the nearest whole number, and a tie to the even one.
    round, round_into: Round for Float;
    /// The square root, which is NaN below zero.
    sqrt, sqrt_into: Sqrt for Float;
    /// `1 / sqrt(x)`.
    rsqrt, rsqrt_into: Rsqrt for Float;
    /// `e` to the power of `x`.
    exp, exp_into: Exp for Float;
    /// The natural logarithm, which is `-inf` at zero and NaN below.
    log, log_into: Log for Float;
    /// The sine of `x` radians.
    sin, sin_into: Sin for Float;
    /// The cosine of `x` radians.
    cos, cos_into: Cos for Float;
    /// The hyperbolic tangent.
    tanh, tanh_into: Tanh for Float;
    /// The error function.
    erf, erf_into: Erf for Float;
    /// `1 / (1 + exp(-x))`.
    sigmoid, sigmoid_into: Sigmoid for Float;
    /// `x (1 + erf(x / sqrt(2))) / 2`.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let y = tensor_ops::gelu(View::from_slice([3], &[-20.0f32, 0.0, 20.0])?)?;
    /// assert_eq!(y.as_slice()?, [0.0, 0.0, 20.0]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    gelu, gelu_into: Gelu for Float;
    /// `x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2`, which is close to [`gelu`].
    gelu_tanh, gelu_tanh_into: GeluTanh for Float;
    /// `x sigmoid(x)`.
    silu, silu_into: Silu for Float;
    /// `log(1 + x)`, which keeps the digits of a small `x`.
    log1p, log1p_into: Log1p for Float;
    /// `exp(x) - 1`, which keeps the digits of a small `x`.
    expm1, expm1_into: Expm1 for Float;
    /// The tangent of `x` radians.
    tan, tan_into: Tan for Float;
    /// `log(1 + exp(x))`, but `x` itself above 20, as in PyTorch.
    softplus, softplus_into: Softplus for Float;
    /// `clamp((x + 3) / 6, 0, 1)`.
    hard_sigmoid, hard_sigmoid_into: HardSigmoid for Float;
    /// `x hard_sigmoid(x)`.
    hard_swish, hard_swish_into: HardSwish for Float;
    /// Flips each bit of an integer, or gives the opposite of a bool.
    bitwise_not, bitwise_not_into: BitwiseNot for Bitwise;
}

/// As [`unary`], for a question about each float.
macro_rules! predicates {
    ($($(#[$doc:meta])+ $op:ident, $into:ident: $function:ident;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// It can fail [as any op can](crate#errors).
        pub fn $op<T: Float>(x: impl AsView<Elem = T>) -> Result<Tensor<bool>> {
            Chain::of(&Pointwise::$function, &[&x]).allocate::<T, _>()
        }

        #[doc = concat!("[`", stringify!($op), "`] into `to`.")]
        /// # Errors
        /// Fails as that does, or if `to` has another shape than the result.
        pub fn $into<T: Float, D: Destination<Elem = bool>>(
            x: impl AsView<Elem = T>,
            to: D,
        ) -> Result<D::Output> {
            Chain::of(&Pointwise::$function, &[&x]).write::<T, D>(to)
        }
    )+};
}

predicates! {
    /// Whether `x` is NaN.
    is_nan, is_nan_into: IsNan;
    /// Whether `x` is `inf` or `-inf`.
    is_inf, is_inf_into: IsInf;
    /// Whether `x` is neither infinite nor NaN.
    is_finite, is_finite_into: IsFinite;
}

/// `!x`.
///
/// # Errors
/// It can fail [as any op can](crate#errors).
pub fn not(x: impl AsView<Elem = bool>) -> Result<Tensor<bool>> {
    Chain::of(&Pointwise::Not, &[&x]).allocate::<bool, _>()
}

/// [`not`] into `to`.
///
/// # Errors
/// Fails as [`not`] does, or if `to` has another shape than the result.
pub fn not_into<D: Destination<Elem = bool>>(
    x: impl AsView<Elem = bool>,
    to: D,
) -> Result<D::Output> {
    Chain::of(&Pointwise::Not, &[&x]).write::<bool, D>(to)
}

/// As [`unary`], with the types of the operands' elements and of the result's.
macro_rules! binary {
    ($($(#[$doc:meta])+ $op:ident, $into:ident: $function:ident for $t:ident $(: $bound:ident)? -> $result:ty;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// Fails if the shapes do not broadcast, or [as any op can](crate#errors).
        pub fn $op<$($t: $bound)?>(a: impl AsView<Elem = $t>, b: impl Operand<$t>) -> Result<Tensor<$result>> {
            Chain::of(&Pointwise::$function, &[&a, &b]).allocate::<$t, _>()
        }

        #[doc = concat!("[`", stringify!($op), "`] into `to`.")]
        /// # Errors
        /// Fails as that does, or if `to` has another shape than the result.
        pub fn $into<$($t: $bound,)? D: Destination<Elem = $result>>(
            a: impl AsView<Elem = $t>,
            b: impl Operand<$t>,
            to: D,
        ) -> Result<D::Output> {
            Chain::of(&Pointwise::$function, &[&a, &b]).write::<$t, D>(to)
        }
    )+};
}

binary! {
    /// `a + b`.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let (column, row) = (View::from_slice([2, 1], &[10, 20])?, View::from_slice([2], &[1, 2])?);
    /// assert_eq!(tensor_ops::add(column, row)?.as_slice()?, [11, 12, 21, 22]);
    /// assert_eq!(tensor_ops::add(row, 5)?.as_slice()?, [6, 7]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    add, add_into: Add for T: Numeric -> T;
    /// `a - b`.
    sub, sub_into: Sub for T: Numeric -> T;
    /// `a * b`.
    mul, mul_into: Mul for T: Numeric -> T;
    /// `a / b`. Integers round towards zero, and a zero among their divisors is an error.
    div, div_into: Div for T: Numeric -> T;
    /// `a` to the power of `b`, with the special cases of C's `pow`.
    pow, pow_into: Pow for T: Float -> T;
    /// The lesser of `a` and `b`, or NaN if either is.
    minimum, minimum_into: Minimum for T: Numeric -> T;
    /// The greater of `a` and `b`, or NaN if either is.
    maximum, maximum_into: Maximum for T: Numeric -> T;
    /// `a == b`, which is false if either is NaN.
    eq, eq_into: Eq for T: Element -> bool;
    /// `a != b`, which is true if either is NaN.
    ne, ne_into: Ne for T: Element -> bool;
    /// `a < b`, which is false if either is NaN.
    lt, lt_into: Lt for T: Element -> bool;
    /// `a <= b`, which is false if either is NaN.
    le, le_into: Le for T: Element -> bool;
    /// `a > b`, which is false if either is NaN.
    gt, gt_into: Gt for T: Element -> bool;
    /// `a >= b`, which is false if either is NaN.
    ge, ge_into: Ge for T: Element -> bool;
    /// `a && b`.
    and, and_into: And for bool -> bool;
    /// `a || b`.
    or, or_into: Or for bool -> bool;
    /// `a / b` rounded down, as NumPy's `floor_divide`. A zero among integer divisors is an error.
    floor_div, floor_div_into: FloorDiv for T: Numeric -> T;
    /// What [`floor_div`] leaves, which has the sign of `b`. A zero among integer divisors is an error.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let x = View::from_slice([2], &[7, -7])?;
    /// assert_eq!(tensor_ops::floor_div(x, 3)?.as_slice()?, [2, -3]);
    /// assert_eq!(tensor_ops::remainder(x, 3)?.as_slice()?, [1, 2]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    remainder, remainder_into: Remainder for T: Numeric -> T;
    /// The angle from `-pi` to `pi` of the point whose y is `a` and whose x is `b`, as C's `atan2`.
    atan2, atan2_into: Atan2 for T: Float -> T;
    /// `a` above zero, and elsewhere `a` times the slope `b`. PyTorch's default slope is 0.01.
    leaky_relu, leaky_relu_into: LeakyRelu for T: Float -> T;
    /// `a` above zero, and elsewhere `b expm1(a)`. PyTorch calls `b` alpha, and its default is 1.
    elu, elu_into: Elu for T: Float -> T;
    /// `a & b`, for integers or bools.
    bitwise_and, bitwise_and_into: BitwiseAnd for T: Bitwise -> T;
    /// `a | b`, for integers or bools.
    bitwise_or, bitwise_or_into: BitwiseOr for T: Bitwise -> T;
    /// `a ^ b`, for integers or bools.
    bitwise_xor, bitwise_xor_into: BitwiseXor for T: Bitwise -> T;
    /// `a << b`, for integers. A count that is negative or not below the type's width gives 0.
    shift_left, shift_left_into: ShiftLeft for T: Integer -> T;
    /// `a >> b`, for integers. A count that is negative or not below the type's width gives -1 for a
    /// negative `a`, and otherwise 0.
    shift_right, shift_right_into: ShiftRight for T: Integer -> T;
}

macro_rules! in_place {
    ($($(#[$doc:meta])+ $op:ident: $function:ident;)+) => {$(
        $(#[$doc])+
        pub fn $op<'a, T: Numeric>(a: impl Into<ViewMut<'a, T>>, b: impl Operand<T>) -> Result<()> {
            assign(stringify!($op), Pointwise::$function, a.into(), &b)
        }
    )+};
}

in_place! {
    /// `a += b`.
    ///
    /// ```
    /// # use tensor_core::{Device, Tensor, View};
    /// let mut weights = Tensor::from_slice(&Device::cpu(), [2], &[1.0f32, 2.0])?;
    /// let gradient = View::from_slice([2], &[1.0, -1.0])?;
    /// tensor_ops::add_assign(&mut weights, gradient * -0.5)?;
    /// assert_eq!(weights.as_slice()?, [0.5, 2.5]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// Fails if `b` does not broadcast to the shape of `a`.
    add_assign: Add;
    /// `a -= b`.
    ///
    /// # Errors
    /// Fails as [`add_assign`] does.
    sub_assign: Sub;
    /// `a *= b`.
    ///
    /// # Errors
    /// Fails as [`add_assign`] does.
    mul_assign: Mul;
    /// `a /= b`.
    ///
    /// # Errors
    /// Fails as [`add_assign`] and [`div`] do.
    div_assign: Div;
}

fn clamping<'a>(operands: &'a [&'a dyn Tree; 3]) -> Chain<'a> {
    Chain { name: "clamp", functions: &[Pointwise::Maximum, Pointwise::Minimum], operands }
}

/// `minimum(maximum(x, low), high)`: NaN if any of them is, and `high` if that is below `low`.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([3], &[-5, 2, 9])?;
/// assert_eq!(tensor_ops::clamp(x, 0, 6)?.as_slice()?, [0, 2, 6]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if they do not broadcast.
pub fn clamp<T: Numeric>(
    x: impl AsView<Elem = T>,
    low: impl Operand<T>,
    high: impl Operand<T>,
) -> Result<Tensor<T>> {
    clamping(&[&x, &low, &high]).allocate::<T, T>()
}

/// [`clamp`] into `to`.
///
/// # Errors
/// Fails as [`clamp`] does, or if `to` has another shape than the result.
pub fn clamp_into<D: Destination<Elem: Numeric>>(
    x: impl AsView<Elem = D::Elem>,
    low: impl Operand<D::Elem>,
    high: impl Operand<D::Elem>,
    to: D,
) -> Result<D::Output> {
    clamping(&[&x, &low, &high]).write::<D::Elem, D>(to)
}

/// `a` where `condition` is true, and elsewhere `b`.
///
/// ```
/// # use tensor_core::View;
/// use tensor_ops::{gt, if_else};
///
/// let x = View::from_slice([2], &[-4.0f32, 3.0])?;
/// assert_eq!(if_else(gt(x, 0.0)?, x, x * 0.25)?.as_slice()?, [-1.0, 3.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if the three do not broadcast.
pub fn if_else<T: Element>(
    condition: impl AsView<Elem = bool>,
    a: impl Operand<T>,
    b: impl Operand<T>,
) -> Result<Tensor<T>> {
    Chain::of(&Pointwise::IfElse, &[&condition, &a, &b]).allocate::<T, T>()
}

/// [`if_else`] into `to`.
///
/// # Errors
/// Fails as [`if_else`] does, or if `to` has another shape than the result.
pub fn if_else_into<D: Destination>(
    condition: impl AsView<Elem = bool>,
    a: impl Operand<D::Elem>,
    b: impl Operand<D::Elem>,
    to: D,
) -> Result<D::Output> {
    Chain::of(&Pointwise::IfElse, &[&condition, &a, &b]).write::<D::Elem, D>(to)
}

/// Each element [cast](Element::cast) to `T`, as by [`Tensor::convert`].
///
/// # Errors
/// Fails if the device is out of memory.
pub fn cast<T: Element>(x: impl AsView) -> Result<Tensor<T>> {
    x.as_view().convert()
}

/// [`cast`] into `to`.
///
/// # Errors
/// Fails as [`cast`] does, or if `to` has another shape than the result.
pub fn cast_into<D: Destination>(x: impl AsView, to: D) -> Result<D::Output> {
    if let (shape, given) = (x.as_raw().shape(), to.target().shape())
        && shape != given
    {
        bail!(Shape, "cast: the result is {shape:?} and the destination {given:?}");
    }
    to.target().device().check_operand("cast", "x", x.as_raw().device())?;
    x.as_view().convert_into(to)
}
