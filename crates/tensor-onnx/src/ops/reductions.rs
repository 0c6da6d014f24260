//! Reductions, running totals and selections along an axis.

use tensor_core::{DType, Result};
use tensor_graph::{Dim, Keep, Traced, Value};

use super::table::{Operator, many, one};
use crate::node::{Node, only, place_of};
use crate::sizes::{ZERO, with_axis};

pub(super) const ALL: &[Operator] = &[
    one("ReduceSum", REDUCE, |n| reduce(n, |x, axes| x.sum(axes))),
    one("ReduceProd", REDUCE, |n| reduce(n, |x, axes| x.product(axes))),
    one("ReduceMean", REDUCE, |n| reduce(n, mean)),
    one("ReduceMax", REDUCE, |n| {
        reduce(n, |x, axes| unless_empty(n, x, axes, f64::NEG_INFINITY)?.max(axes))
    }),
    one("ReduceMin", REDUCE, |n| {
        reduce(n, |x, axes| unless_empty(n, x, axes, f64::INFINITY)?.min(axes))
    }),
    one("ReduceL1", REDUCE, |n| reduce(n, |x, axes| x.abs()?.sum(axes))),
    one("ReduceL2", REDUCE, |n| reduce(n, |x, axes| real(x)?.norm(axes, 2.0))),
    one("ReduceLogSum", REDUCE, |n| reduce(n, |x, axes| real(x)?.sum(axes)?.log())),
    one("ReduceLogSumExp", REDUCE, |n| reduce(n, |x, axes| real(x)?.logsumexp(axes))),
    one("ReduceSumSquare", REDUCE, |n| reduce(n, |x, axes| (x * x)?.sum(axes))),
    one("ArgMax", POSITION, |n| position(n, |x, axis| n.f.argmax(x, Keep(axis)))),
    one("ArgMin", POSITION, |n| position(n, |x, axis| n.f.argmin(x, Keep(axis)))),
    one("CumSum", "exclusive reverse", |n| running(n, 0.0, |x, axis| n.f.cumsum(x, axis))),
    one("CumProd", "exclusive reverse", |n| running(n, 1.0, |x, axis| n.f.cumprod(x, axis))),
    many("TopK", "axis k largest sorted", top_k),
];

const REDUCE: &str = "axes keepdims noop_with_empty_axes";
const POSITION: &str = "axis keepdims select_last_index";

type Over<'a> = Keep<&'a [usize]>;

fn reduce<'a, 'm>(
    n: &Node<'a, 'm>,
    op: impl Fn(Traced<'a, 'm>, Over<'_>) -> Result<Traced<'a, 'm>>,
) -> Result<Value> {
    let (f, x) = (n.f, n.input(0)?);
    let shape = f.shape(x)?;
    let mut axes = n.axes(1, shape.len())?.unwrap_or_default();
    if axes.is_empty() && !n.flag("noop_with_empty_axes", false)? {
        axes.extend(0..shape.len());
    }
    let y = n.narrowed(op(f.trace(x), Keep(&axes))?)?;
    let others = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]);
    if n.flag("keepdims", true)? { Ok(y) } else { f.reshape(y, Vec::from_iter(others)) }
}

fn real<'a, 'm>(x: Traced<'a, 'm>) -> Result<Traced<'a, 'm>> {
    if x.dtype()?.is_float() { Ok(x) } else { x.cast(DType::F64) }
}

fn mean<'a, 'm>(x: Traced<'a, 'm>, axes: Over<'_>) -> Result<Traced<'a, 'm>> {
    let shape = x.shape()?;
    match x.dtype()?.is_float() {
        true => x.mean(axes),
        false => {
            x.sum(axes)? / Dim::product(&Vec::from_iter(axes.0.iter().map(|&axis| shape[axis])))
        }
    }
}

/// `x`, with one element along each of the axes that has none: the number of its type that is nearest to `neutral`.
fn unless_empty<'a, 'm>(
    n: &Node<'a, 'm>,
    x: Traced<'a, 'm>,
    axes: Over<'_>,
    neutral: f64,
) -> Result<Traced<'a, 'm>> {
    let (mut shape, dtype) = (x.shape()?, x.dtype()?);
    if axes.0.iter().all(|&axis| shape[axis] != ZERO) {
        return Ok(x);
    }
    axes.0.iter().for_each(|&axis| shape[axis] = 1.into());
    let neutral = if dtype == DType::Bool { neutral.max(0.0) } else { neutral };
    n.f.trace(n.f.full(shape, DType::F64, neutral)?).cast(dtype)
}

fn position(n: &Node<'_, '_>, first: impl Fn(Value, usize) -> Result<Value>) -> Result<Value> {
    let (f, x) = (n.f, n.input(0)?);
    let axis = n.axis(x, 0)?;
    let y = match n.flag("select_last_index", false)? {
        true => f.sub(f.shape(x)?[axis] - 1, first(f.flip(x, axis)?, axis)?)?,
        false => first(x, axis)?,
    };
    if n.flag("keepdims", true)? { Ok(y) } else { f.squeeze(y, axis) }
}

fn running(
    n: &Node<'_, '_>,
    neutral: f64,
    op: impl Fn(Value, usize) -> Result<Value>,
) -> Result<Value> {
    let (f, x, reverses) = (n.f, n.input(0)?, n.flag("reverse", false)?);
    let shape = f.shape(x)?;
    let axis = place_of(n.int_input(1, "the axis")?, shape.len())?;
    let turned = |x| if reverses { f.flip(x, axis) } else { Ok(x) };
    let mut x = turned(x)?;
    if n.flag("exclusive", false)? {
        let first = f.full(with_axis(&shape, axis, &[1.into()]), f.dtype(x)?, neutral)?;
        x = f.slice(f.concat(&[first, x], axis)?, axis, 0, shape[axis])?;
    }
    turned(n.narrowed(op(x, axis)?)?)
}

fn top_k(n: &Node<'_, '_>) -> Result<Vec<Value>> {
    let (f, x) = (n.f, n.input(0)?);
    let k = n
        .optional_int("k")?
        .map_or_else(|| only(n.sizes_input(1, "`k`")?, "`k`"), |k| Ok(Dim::of(k)))?;
    let axis = n.axis(x, -1)?;
    let (values, indices) = match n.flag("largest", true)? {
        true => f.top_k(x, axis, k.bound())?,
        false => (f.sort(x, axis)?, f.argsort(x, axis)?),
    };
    [values, indices].into_iter().map(|all| f.slice(all, axis, 0, k)).collect()
}
