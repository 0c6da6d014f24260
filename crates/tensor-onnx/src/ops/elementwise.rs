//! Arithmetic, comparisons, logic, casts and the elementary functions.

use tensor_core::{DType, Result};
use tensor_graph::{Traced, Value};

use super::table::{Operator, one};
use crate::node::{Kind, Node, required};
use crate::sizes::ZERO;

pub(super) const ALL: &[Operator] = &[
    one("Identity", "", |n| n.input(0)),
    one("Abs", "", |n| n.f.abs(n.input(0)?)),
    one("Neg", "", |n| n.f.neg(n.input(0)?)),
    one("Sign", "", |n| n.f.sign(n.input(0)?)),
    one("Floor", "", |n| n.f.floor(n.input(0)?)),
    one("Ceil", "", |n| n.f.ceil(n.input(0)?)),
    one("Round", "", |n| n.f.round(n.input(0)?)),
    one("Sqrt", "", |n| n.f.sqrt(n.input(0)?)),
    one("Exp", "", |n| n.f.exp(n.input(0)?)),
    one("Log", "", |n| n.f.log(n.input(0)?)),
    one("Sin", "", |n| n.f.sin(n.input(0)?)),
    one("Cos", "", |n| n.f.cos(n.input(0)?)),
    one("Tan", "", |n| n.f.tan(n.input(0)?)),
    one("Tanh", "", |n| n.f.tanh(n.input(0)?)),
    one("Erf", "", |n| n.f.erf(n.input(0)?)),
    one("IsNaN", "", |n| n.f.is_nan(n.input(0)?)),
    one("Not", "", |n| n.f.not(n.input(0)?)),
    one("BitwiseNot", "", |n| n.f.bitwise_not(n.input(0)?)),
    one("Add", "", |n| n.operands().and_then(|[a, b]| n.f.add(a, b))),
    one("Sub", "", |n| n.operands().and_then(|[a, b]| n.f.sub(a, b))),
    one("Mul", "", |n| n.operands().and_then(|[a, b]| n.f.mul(a, b))),
    one("Div", "", divide),
    one("Equal", "", |n| n.operands().and_then(|[a, b]| n.f.eq(a, b))),
    one("Less", "", |n| n.operands().and_then(|[a, b]| n.f.lt(a, b))),
    one("LessOrEqual", "", |n| n.operands().and_then(|[a, b]| n.f.le(a, b))),
    one("Greater", "", |n| n.operands().and_then(|[a, b]| n.f.gt(a, b))),
    one("GreaterOrEqual", "", |n| n.operands().and_then(|[a, b]| n.f.ge(a, b))),
    one("And", "", |n| n.operands().and_then(|[a, b]| n.f.and(a, b))),
    one("Or", "", |n| n.operands().and_then(|[a, b]| n.f.or(a, b))),
    one("Xor", "", |n| n.operands().and_then(|[a, b]| n.f.bitwise_xor(a, b))),
    one("BitwiseAnd", "", |n| n.operands().and_then(|[a, b]| n.f.bitwise_and(a, b))),
    one("BitwiseOr", "", |n| n.operands().and_then(|[a, b]| n.f.bitwise_or(a, b))),
    one("BitwiseXor", "", |n| n.operands().and_then(|[a, b]| n.f.bitwise_xor(a, b))),
    one("Where", "", |n| n.operands().and_then(|[mask, a, b]| n.f.if_else(mask, a, b))),
    one("Max", "", |n| fold(n, |a, b| n.f.maximum(a, b))),
    one("Min", "", |n| fold(n, |a, b| n.f.minimum(a, b))),
    one("Sum", "", |n| fold(n, |a, b| n.f.add(a, b))),
    one("Mean", "", |n| n.f.div(fold(n, |a, b| n.f.add(a, b))?, n.inputs.len() as f64)),
    one("Reciprocal", "", |n| n.f.div(1.0, n.input(0)?)),
    // Both settings are only for floats of 8 bits.
    one("Cast", "round_mode saturate to", |n| {
        n.f.cast(n.input(0)?, required(n.dtype("to")?, "to")?)
    }),
    one("CastLike", "round_mode saturate", |n| n.f.cast(n.input(0)?, n.f.dtype(n.input(1)?)?)),
    one("BitShift", "direction=LEFT|RIGHT", shift),
    one("Clip", "max min", clip),
    one("IsInf", "detect_negative detect_positive", is_inf),
    one("Mod", "fmod", modulo),
    one("Pow", "", pow),
    one("Atan", "", |n| n.f.atan2(n.input(0)?, 1.0)),
    one("Asin", "", |n| n.exact_formula(|x| x.atan2(other_side(x)?))),
    one("Acos", "", |n| n.exact_formula(|x| other_side(x)?.atan2(x))),
    one("Sinh", "", |n| n.exact_formula(|x| (x.expm1()? - x.neg()?.expm1()?)? * 0.5)),
    one("Cosh", "", |n| n.exact_formula(|x| (x.exp()? + x.neg()?.exp()?)? * 0.5)),
    one("Asinh", "", |n| n.exact_formula(asinh)),
    one("Acosh", "", |n| n.exact_formula(|x| asinh(((x - 1.0)?.sqrt()? * (x + 1.0)?.sqrt()?)?))),
    one("Atanh", "", |n| n.exact_formula(|x| (x.log1p()? - x.neg()?.log1p()?)? * 0.5)),
];

fn fold(n: &Node<'_, '_>, join: impl Fn(Value, Value) -> Result<Value>) -> Result<Value> {
    let mut all = n.all()?;
    n.align(&mut all, 0)?;
    all[1..].iter().try_fold(all[0], |a, &b| join(a, b))
}

/// A size that is divided is taken not to be negative, which each run checks. Its quotient then has the form that a
/// convolution or a slice gives the same size.
fn divide(n: &Node<'_, '_>) -> Result<Value> {
    let (f, [a, b]) = (n.f, n.operands()?);
    let (Some(sizes), Some(divisors)) = (f.known_sizes(a)?, f.known_sizes(b)?) else {
        return f.div(a, b);
    };
    if sizes.iter().any(|size| size.range().1 < 0) || divisors.iter().any(|size| size.range().0 < 0)
    {
        return f.div(a, b);
    }
    sizes.iter().try_for_each(|&size| n.require(ZERO, size, &format!("{size} >= 0")))?;
    f.floor_div(a, b)
}

fn shift(n: &Node<'_, '_>) -> Result<Value> {
    let [x, count] = n.operands()?;
    match &*n.text("direction", "")? {
        "LEFT" => n.f.shift_left(x, count),
        "RIGHT" => n.f.shift_right(x, count),
        _ => required(None, "direction"),
    }
}

fn clip(n: &Node<'_, '_>) -> Result<Value> {
    let (f, mut x) = (n.f, n.input(0)?);
    let limit = |name, place| match n.attribute(name, Kind::Float)? {
        Some(given) => f.full((), f.dtype(n.input(0)?)?, given.float).map(Some),
        None => n.optional(place).map(|limit| n.scalar(limit)).transpose(),
    };
    x = limit("min", 1)?.map_or(Ok(x), |low| f.maximum(x, low))?;
    limit("max", 2)?.map_or(Ok(x), |high| f.minimum(x, high))
}

fn is_inf(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x) = (n.f, n.input(0)?);
    match (n.flag("detect_negative", true)?, n.flag("detect_positive", true)?) {
        (true, true) => f.is_inf(x),
        (true, false) => f.eq(x, f64::NEG_INFINITY),
        (false, true) => f.eq(x, f64::INFINITY),
        (false, false) => f.full(f.shape(x)?, DType::Bool, false),
    }
}

/// With `fmod`, the result has the sign of the dividend.
fn modulo(n: &Node<'_, '_>) -> Result<Value> {
    let (f, [a, b]) = (n.f, n.operands()?);
    match (n.flag("fmod", false)?, f.dtype(a)?.is_float()) {
        (false, _) => f.remainder(a, b),
        (true, false) => f.sub(a, f.mul(f.div(a, b)?, b)?),
        (true, true) => f.mul(f.sign(a)?, f.remainder(f.abs(a)?, f.abs(b)?)?),
    }
}

/// The exponent may have any type. Integers are raised as f64, as ONNX Runtime raises them.
fn pow(n: &Node<'_, '_>) -> Result<Value> {
    let (f, [x, power]) = (n.f, n.operands()?);
    let wide = match (f.dtype(x)?, f.dtype(power)?) {
        (DType::F32, _) => DType::F32,
        (own, other) if own == other && own.is_float() => own,
        _ => DType::F64,
    };
    n.narrowed(f.pow(f.cast(x, wide)?, f.cast(power, wide)?)?)
}

/// `sqrt(1 - x^2)`.
fn other_side<'a, 'm>(x: Traced<'a, 'm>) -> Result<Traced<'a, 'm>> {
    ((1.0 - x)? * (1.0 + x)?)?.sqrt()
}

fn asinh<'a, 'm>(x: Traced<'a, 'm>) -> Result<Traced<'a, 'm>> {
    let (size, square) = (x.abs()?, (x * x)?);
    let near = (size + (square / (1.0 + (1.0 + square)?.sqrt()?)?)?)?.log1p()?;
    size.gt(1e100)?.if_else((size.log()? + std::f64::consts::LN_2)?, near)? * x.sign()?
}
