//! Operators that read or write elements by index.

use tensor_core::{DType, Result, bail};
use tensor_graph::{Combine, Dim, Value};

use super::table::{Operator, one};
use crate::node::{Node, known, only, place_of};
use crate::sizes::{ONE, ZERO, with_axis};

pub(super) const ALL: &[Operator] = &[
    one("Gather", "axis", gather),
    one("GatherElements", "axis", gather_elements),
    one("GatherND", "batch_dims", gather_nd),
    one("Scatter", "axis", scatter_elements),
    one("ScatterElements", "axis reduction=none|add|min|max", scatter_elements),
    one("ScatterND", "reduction=none|add|min|max", scatter_nd),
    one("TensorScatter", "axis mode=linear|circular", scatter_rows),
    one("OneHot", "axis", one_hot),
    one("ReverseSequence", "batch_axis=0|1 time_axis=0|1", reverse),
];

fn gather(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x, indices) = (n.f, n.input(0)?, n.input(1)?);
    let axis = n.axis(x, 0)?;
    // One index that is known gives a view.
    let index = if n.rank(indices)? == 0 { f.known_sizes(indices)? } else { None };
    match index.and_then(|one| one[0].signed()) {
        Some(index @ ..0) => f.select(x, axis, f.shape(x)?[axis] + Dim::of(index)),
        Some(index) => f.select(x, axis, Dim::of(index)),
        None => f.gather(x, axis, indices),
    }
}

/// The first axis but `axis` along which the indices may cover only the start of `x`, with their size there.
fn uncovered(
    n: &Node<'_, '_>,
    x: Value,
    axis: usize,
    indices: Value,
) -> Result<Option<(usize, Dim)>> {
    let (own, sizes) = (n.f.shape(x)?, n.f.shape(indices)?);
    Ok((0..own.len().min(sizes.len()))
        .find(|&other| other != axis && own[other] != sizes[other])
        .map(|other| (other, sizes[other])))
}

fn gather_elements(n: &Node<'_, '_>) -> Result<Value> {
    let (mut x, indices) = (n.input(0)?, n.input(1)?);
    let axis = n.axis(x, 0)?;
    while let Some((other, size)) = uncovered(n, x, axis, indices)? {
        x = n.f.slice(x, other, 0, size)?;
    }
    n.f.gather_elements(x, axis, indices)
}

fn combine(n: &Node<'_, '_>) -> Result<Combine> {
    Ok(match &*n.text("reduction", "none")? {
        "add" => Combine::Add,
        "min" => Combine::Min,
        "max" => Combine::Max,
        _ => Combine::Replace,
    })
}

fn scatter_elements(n: &Node<'_, '_>) -> Result<Value> {
    fn within(
        n: &Node<'_, '_>,
        x: Value,
        axis: usize,
        [indices, updates]: [Value; 2],
    ) -> Result<Value> {
        let f = n.f;
        match uncovered(n, x, axis, indices)? {
            Some((other, size)) => f.write_slice(
                x,
                other,
                0,
                within(n, f.slice(x, other, 0, size)?, axis, [indices, updates])?,
            ),
            None => f.scatter(x, axis, indices, updates, combine(n)?),
        }
    }
    let (x, mut rest) = (n.input(0)?, [n.input(1)?, n.input(2)?]);
    n.align(&mut rest, 0)?;
    within(n, x, n.axis(x, 0)?, rest)
}

/// `x` with the axes that the indices name merged into its first, and the indices into that axis.
fn flattened(n: &Node<'_, '_>, x: Value, indices: Value, batch: usize) -> Result<(Value, Value)> {
    let (f, shape, lists) = (n.f, n.f.shape(x)?, n.shape_from(indices, batch + 1)?);
    let rank = lists.len() - 1;
    let Some(named) = lists[rank]
        .fixed()
        .map(|len| len.saturating_add(batch))
        .filter(|&named| named <= shape.len())
    else {
        bail!(Shape, "the indices {lists:?} do not fit {shape:?}, with {batch} batch axes");
    };
    let mut flat = f.full(&lists[..rank], DType::I64, 0)?;
    for (axis, &size) in shape[..named].iter().enumerate() {
        let index = match axis.checked_sub(batch) {
            // The gather checks each index, and counts a negative one from the end.
            Some(place) => f.gather(f.positions(0, size)?, 0, f.select(indices, rank, place)?)?,
            None => n.equate(n.positions_along(size, axis, rank)?, 0, lists[axis])?,
        };
        flat = f.add(f.mul(flat, size)?, index)?;
    }
    Ok((f.reshape(x, [&[Dim::product(&shape[..named])], &shape[named..]].concat())?, flat))
}

fn gather_nd(n: &Node<'_, '_>) -> Result<Value> {
    let batch = if n.int("batch_dims", 0)? == 0 { 0 } else { n.count("batch_dims")? };
    let (rows, indices) = flattened(n, n.input(0)?, n.input(1)?, batch)?;
    n.f.gather(rows, 0, indices)
}

fn scatter_nd(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x) = (n.f, n.input(0)?);
    let (rows, indices) = flattened(n, x, n.input(1)?, 0)?;
    let (count, mut updates) = (Dim::product(&f.shape(indices)?), n.input(2)?);
    let wanted = [f.shape(indices)?, f.shape(rows)?.split_off(1)].concat();
    for (axis, &size) in wanted.iter().enumerate().take(n.rank(updates)?) {
        updates = n.equate(updates, axis, size)?;
    }
    let updates = f.reshape(updates, with_axis(&f.shape(rows)?, 0, &[count]))?;
    let y = f.scatter(rows, 0, n.along(indices, 0, n.rank(rows)?)?, updates, combine(n)?)?;
    f.reshape(y, f.shape(x)?)
}

fn scatter_rows(n: &Node<'_, '_>) -> Result<Value> {
    let (f, cache, update) = (n.f, n.input(0)?, n.input(1)?);
    let (shape, axis) = (f.shape(cache)?, n.axis(cache, -2)?);
    let count = n.shape_from(update, shape.len())?[axis];
    let starts = n.optional(2).map_or_else(|| f.full([ONE], DType::I64, 0), Ok)?;
    let mut places =
        f.add(n.along(starts, 0, shape.len())?, n.positions_along(count, axis, shape.len())?)?;
    if n.text("mode", "linear")? == "circular" {
        places = f.remainder(places, shape[axis])?;
    }
    f.scatter(cache, axis, places, update, Combine::Replace)
}

/// An index that is out of range turns nothing on.
fn one_hot(n: &Node<'_, '_>) -> Result<Value> {
    let (f, values) = (n.f, n.input(2)?);
    let depth =
        only(known(f.known_sizes(f.cast(n.input(1)?, DType::I64)?)?, "the depth")?, "the depth")?;
    let (indices, rank) = (f.trace(n.input(0)?).cast(DType::I64)?, n.rank(n.input(0)?)? + 1);
    let axis = place_of(n.int("axis", -1)?, rank)?;
    let indices =
        indices.lt(0)?.if_else((indices + if n.opset < 11 { ZERO } else { depth })?, indices)?;
    let is_on = indices.unsqueeze(axis)?.eq(n.positions_along(depth, axis, rank)?)?;
    f.if_else(is_on.value(), f.select(values, 0, 1)?, f.select(values, 0, 0)?)
}

fn reverse(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x, time) = (n.f, n.input(0)?, usize::from(n.flag("time_axis", false)?));
    let (shape, batch) = (n.shape_from(x, 2)?, usize::from(n.flag("batch_axis", true)?));
    let whole =
        |x: Value| f.reshape(x, [vec![ONE; shape.len() - n.rank(x)?], f.shape(x)?].concat());
    let lengths = whole(n.along(
        n.equate(f.reshape(n.input(1)?, [-1])?, 0, shape[batch])?,
        batch,
        shape.len(),
    )?)?;
    let steps = n.positions_along(shape[time], time, shape.len())?;
    f.gather_elements(
        x,
        time,
        f.if_else(f.lt(steps, lengths)?, f.sub(f.sub(lengths, 1)?, steps)?, steps)?,
    )
}
