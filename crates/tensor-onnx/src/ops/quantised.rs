//! Linear quantisation. Products of integers are computed exactly, in floats.

use tensor_core::{DType, Result, bail};
use tensor_graph::{Dim, Value};

use super::conv::{CONV, conv};
use super::products::matmul;
use super::table::{Operator, many, one};
use crate::node::Node;
use crate::sizes::ONE;

pub(super) const ALL: &[Operator] = &[
    one("QuantizeLinear", "axis block_size output_dtype precision saturate", quantise),
    one("DequantizeLinear", "axis block_size output_dtype", dequantise),
    many("DynamicQuantizeLinear", "", dynamic),
    one("MatMulInteger", "", |n| integers(n, product(n, [0, 2], [1, 3])?)),
    one("ConvInteger", CONV, |n| integers(n, convolution(n, [0, 2], [1, 3])?)),
    one("QLinearMatMul", "", quantised_product),
    one("QLinearConv", CONV, quantised_convolution),
];

/// A scale or a zero point, in the shape in which it broadcasts against the first input.
fn spread(n: &Node<'_, '_>, parameter: Value) -> Result<Value> {
    let (f, x) = (n.f, n.input(0)?);
    if Dim::product(&f.shape(parameter)?) == ONE {
        return n.scalar(parameter);
    }
    let (shape, axis) = (f.shape(x)?, n.axis(x, 1)?);
    match n.int("block_size", 0)? {
        0 => n.along(parameter, axis, shape.len()),
        _ => f.slice(f.repeat(parameter, axis, n.count("block_size")?)?, axis, 0, shape[axis]),
    }
}

/// `x` rounded, moved by the zero point and clamped to a byte, which is of the zero point's type by default.
fn to_bytes(
    n: &Node<'_, '_>,
    x: Value,
    zero: Option<Value>,
    dtype: Option<DType>,
) -> Result<Value> {
    let (f, own) = (n.f, zero.map(|zero| n.f.dtype(zero)).transpose()?);
    let dtype @ (DType::U8 | DType::I8) = dtype.or(own).unwrap_or(DType::U8) else {
        bail!(Unsupported, "only u8 and i8 can be quantised to");
    };
    let whole = n.widened(x)?.round()?.value();
    // The cast saturates.
    f.cast(zero.map_or(Ok(whole), |zero| f.add(whole, f.cast(zero, f.dtype(whole)?)?))?, dtype)
}

/// `x` less its zero point, as floats.
fn centred(n: &Node<'_, '_>, x: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    let x = n.f.cast(x, dtype)?;
    zero.map_or(Ok(x), |zero| n.f.sub(x, n.f.cast(zero, dtype)?))
}

fn quantise(n: &Node<'_, '_>) -> Result<Value> {
    let (f, scale) = (n.f, spread(n, n.input(1)?)?);
    let precision = n.dtype("precision")?.unwrap_or(f.dtype(scale)?);
    let steps = f.div(f.cast(n.input(0)?, precision)?, f.cast(scale, precision)?)?;
    to_bytes(
        n,
        steps,
        n.optional(2).map(|zero| spread(n, zero)).transpose()?,
        n.dtype("output_dtype")?,
    )
}

fn dequantise(n: &Node<'_, '_>) -> Result<Value> {
    let (f, scale) = (n.f, spread(n, n.input(1)?)?);
    let steps = centred(
        n,
        n.input(0)?,
        n.optional(2).map(|zero| spread(n, zero)).transpose()?,
        DType::F32,
    )?;
    f.cast(
        f.mul(steps, f.cast(scale, DType::F32)?)?,
        n.dtype("output_dtype")?.unwrap_or(f.dtype(scale)?),
    )
}

fn dynamic(n: &Node<'_, '_>) -> Result<Vec<Value>> {
    let x = n.f.trace(n.input(0)?);
    let (least, most) = (x.min(..)?.minimum(0.0)?, x.max(..)?.maximum(0.0)?);
    let scale = most.eq(least)?.if_else(1.0, ((most - least)? / 255.0)?)?;
    let zero = to_bytes(n, (least.neg()? / scale)?.value(), None, None)?;
    Ok(vec![to_bytes(n, (x / scale)?.value(), Some(zero), None)?, scale.value(), zero])
}

/// The narrower float type that holds every sum of this many products of bytes.
fn exact_type(terms: Dim) -> DType {
    if terms.bound() <= (1 << 24) / (255 * 255) { DType::F32 } else { DType::F64 }
}

fn integers(n: &Node<'_, '_>, sums: Value) -> Result<Value> {
    n.f.cast(n.f.cast(sums, DType::I64)?, DType::I32)
}

/// A scale or a zero point of a product's left operand. A vector has a number for each row.
fn for_rows(n: &Node<'_, '_>, parameter: Value) -> Result<Value> {
    match n.f.shape(parameter)?[..] {
        [rows] if rows != ONE => n.along(parameter, 0, 2),
        _ => Ok(parameter),
    }
}

/// The product of two operands, each given by its place among the inputs and that of its zero point.
fn product(n: &Node<'_, '_>, [a, of_a]: [usize; 2], [b, of_b]: [usize; 2]) -> Result<Value> {
    let (a, of_a) = (n.input(a)?, n.optional(of_a).map(|zero| for_rows(n, zero)).transpose()?);
    let dtype = exact_type(n.f.shape(a)?.pop().unwrap_or(ONE));
    matmul(n, centred(n, a, of_a, dtype)?, centred(n, n.input(b)?, n.optional(of_b), dtype)?)
}

/// As [`product`]. Winograd's method does not give whole numbers, so this one is always in f64, and is rounded.
fn convolution(
    n: &Node<'_, '_>,
    [x, of_x]: [usize; 2],
    [filters, of_filters]: [usize; 2],
) -> Result<Value> {
    let (filters, x) = (n.input(filters)?, centred(n, n.input(x)?, n.optional(of_x), DType::F64)?);
    let zero = n.optional(of_filters).map(|zero| n.along(zero, 0, n.rank(filters)?)).transpose()?;
    n.f.round(conv(n, x, centred(n, filters, zero, DType::F64)?, None)?)
}

/// The sums in the result's own scale and zero point, given the scales of the two operands.
fn requantise(n: &Node<'_, '_>, sums: Value, [a, b]: [Value; 2]) -> Result<Value> {
    let f = n.f;
    let factor = f.div(f.mul(a, b)?, n.input(6)?)?;
    to_bytes(
        n,
        f.mul(f.cast(sums, DType::F32)?, f.cast(factor, DType::F32)?)?,
        Some(n.input(7)?),
        None,
    )
}

fn quantised_product(n: &Node<'_, '_>) -> Result<Value> {
    requantise(n, product(n, [0, 2], [3, 5])?, [for_rows(n, n.input(1)?)?, n.input(4)?])
}

fn quantised_convolution(n: &Node<'_, '_>) -> Result<Value> {
    let (f, sums) = (n.f, convolution(n, [0, 2], [3, 5])?);
    let for_channels = |vector| n.along(vector, 1, n.rank(sums)?);
    let sums = n
        .optional(8)
        .map_or(Ok(sums), |bias| f.add(sums, for_channels(f.cast(bias, DType::F64)?)?))?;
    requantise(n, sums, [n.input(1)?, for_channels(n.input(4)?)?])
}
