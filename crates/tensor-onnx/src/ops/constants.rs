//! Operators that make a tensor from numbers and sizes.

use tensor_core::{DType, Result, bail};
use tensor_graph::{Dim, Value};

use super::table::{Operator, one};
use crate::node::{Kind, Node, known, only, required};
use crate::sizes::{ONE, ZERO, fixed};

pub(super) const ALL: &[Operator] = &[
    one("Constant", "value value_float value_floats value_int value_ints", constant),
    one("ConstantOfShape", "value", filled),
    one("EyeLike", "dtype k", eye),
    one("Range", "stash_type", range),
    one("Shape", "end start", shape),
    one("Size", "", |n| n.f.full((), DType::I64, Dim::product(&n.f.shape(n.input(0)?)?))),
    one("HannWindow", WINDOW, |n| window(n, [0.5, 0.5, 0.0])),
    one("HammingWindow", WINDOW, |n| window(n, [25.0 / 46.0, 21.0 / 46.0, 0.0])),
    one("BlackmanWindow", WINDOW, |n| window(n, [0.42, 0.5, 0.08])),
];

const WINDOW: &str = "output_datatype periodic";

fn constant(n: &Node<'_, '_>) -> Result<Value> {
    if let Some(list) = n.attribute("value_floats", Kind::Floats)? {
        n.table(&[list.floats.len()], &list.floats)
    } else if let Some(ints) = n.ints("value_ints")? {
        n.table(&[ints.len()], ints)
    } else if let Some(one) = n.attribute("value_float", Kind::Float)? {
        n.table(&[], &[one.float])
    } else if let Some(int) = n.optional_int("value_int")? {
        n.table(&[], &[int])
    } else {
        required(n.tensor("value")?, "value")
    }
}

fn filled(n: &Node<'_, '_>) -> Result<Value> {
    let value = n.tensor("value")?.map_or_else(|| n.table(&[], &[0f32]), |one| n.scalar(one))?;
    n.f.broadcast_to(value, n.sizes_input(0, "the shape")?)
}

fn eye(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x) = (n.f, n.input(0)?);
    let [rows, columns] = n.shape(x)?;
    let diagonals = f.sub(f.positions(0, columns)?, n.positions_along(rows, 0, 2)?)?;
    f.cast(f.eq(diagonals, n.int("k", 0)?)?, n.dtype("dtype")?.unwrap_or(f.dtype(x)?))
}

fn range(n: &Node<'_, '_>) -> Result<Value> {
    let (f, dtype) = (n.f, n.f.dtype(n.input(0)?)?);
    let step = only(n.numbers_input(2, "the step")?, "the step")?;
    if step == 0.0 || !step.is_finite() {
        bail!(InvalidArgument, "the step is {step}");
    }
    let wide = if dtype.is_float() { DType::F64 } else { DType::I64 };
    let scalar = |place| f.cast(n.scalar(n.input(place)?)?, wide);
    let start = scalar(0)?;
    let span = f.sub(scalar(1)?, start)?;
    let steps = match dtype.is_float() {
        true => f.cast(f.ceil(f.div(span, step)?)?, DType::I64)?,
        false => f.neg(f.floor_div(f.mul(span, -step.signum())?, step.abs())?)?,
    };
    let count = only(known(f.known_sizes(steps)?, "the length")?, "the length")?;
    // A size that some axis has is never negative, and keeps its form.
    let is_negative = f.known_sizes(f.lt(steps, 0)?)?;
    let count = if is_negative == Some(vec![ZERO]) { count } else { count.max(0) };
    match (f.known_sizes(start)?, step) {
        (Some(first), 1.0) => n.narrowed(f.positions(first[0], count)?),
        _ => n.narrowed(f.add(f.mul(f.cast(f.positions(0, count)?, wide)?, step)?, start)?),
    }
}

fn shape(n: &Node<'_, '_>) -> Result<Value> {
    let (f, shape) = (n.f, n.f.shape(n.input(0)?)?);
    let rank = shape.len() as i64;
    let place = |given: i64| (if given < 0 { given + rank } else { given }).clamp(0, rank) as usize;
    let sizes =
        shape.get(place(n.int("start", 0)?)..place(n.int("end", rank)?)).unwrap_or_default();
    match sizes.iter().map(|size| size.signed()).collect::<Option<Vec<_>>>() {
        Some(numbers) => n.table(&[numbers.len()], &numbers),
        None => f.concat(
            &sizes
                .iter()
                .map(|&size| f.full([ONE], DType::I64, size))
                .collect::<Result<Vec<_>>>()?,
            0,
        ),
    }
}

/// `a - b cos(t) + c cos(2 t)`, over one turn.
fn window(n: &Node<'_, '_>, [a, b, c]: [f64; 3]) -> Result<Value> {
    let len = fixed(only(n.sizes_input(0, "the size")?, "the size")?, "the size")?;
    let turn = len as f64 - f64::from(!n.flag("periodic", true)?);
    let t = (n.f.trace(n.f.positions(0, len)?).cast(DType::F64)? * (std::f64::consts::TAU / turn))?;
    let y = ((a - (t.cos()? * b)?)? + ((t * 2.0)?.cos()? * c)?)?;
    n.f.cast(y.value(), n.dtype("output_datatype")?.unwrap_or(DType::F32))
}
