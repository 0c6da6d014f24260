//! Operators that rearrange elements.

use tensor_core::{DType, Result, bail};
use tensor_graph::{Dim, Value};

use super::table::{Operator, one};
use crate::node::{Node, place_of, required};
use crate::sizes::{ONE, ZERO, fixed, with_axis};

pub(super) const ALL: &[Operator] = &[
    one("Reshape", "allowzero", reshape),
    one("Flatten", "axis", flatten),
    one("Squeeze", "axes", squeeze),
    one("Unsqueeze", "axes", unsqueeze),
    one("Transpose", "perm", transpose),
    one("Expand", "", expand),
    one("Tile", "", tile),
    one("Concat", "axis", concat),
    one("DepthToSpace", "blocksize mode=DCR|CRD", depth_to_space),
    one("SpaceToDepth", "blocksize", space_to_depth),
    one("Trilu", "upper", triangle),
];

fn reshape(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x, mut shape) = (n.f, n.input(0)?, n.sizes_input(1, "the shape")?);
    let own = f.shape(x)?;
    if !n.flag("allowzero", false)? {
        shape
            .iter_mut()
            .zip(&own)
            .filter(|(size, _)| **size == ZERO)
            .for_each(|(size, &own)| *size = own);
    }
    let count = Dim::product(&own);
    if let Some(axis) = shape.iter().position(|&size| size == Dim::of(-1)) {
        let rest = Dim::product(&with_axis(&shape, axis, &[]));
        let exact = count / rest;
        shape[axis] = if exact * rest == count { exact } else { count / rest.max(1) };
    }
    match Dim::product(&shape) {
        _ if shape == own => Ok(x),
        same if same == count || same.signed().and(count.signed()).is_some() => f.reshape(x, shape),
        other => f.reshape(n.equate(f.reshape(x, [count])?, 0, other)?, shape),
    }
}

fn flatten(n: &Node<'_, '_>) -> Result<Value> {
    let (x, shape) = (n.input(0)?, n.f.shape(n.input(0)?)?);
    let axis = if n.int("axis", 1)? == shape.len() as i64 { shape.len() } else { n.axis(x, 1)? };
    n.f.reshape(x, [Dim::product(&shape[..axis]), Dim::product(&shape[axis..])])
}

fn squeeze(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x) = (n.f, n.input(0)?);
    let shape = f.shape(x)?;
    let mut axes = n.axes(1, shape.len())?.unwrap_or_default();
    if axes.is_empty() {
        // A run in which a symbolic size is 1 would have fewer axes.
        for &size in shape.iter().filter(|size| size.fixed().is_none() && size.bound() > 1) {
            n.require(2.into(), size, &format!("{size} > 1, since it names no axes"))?;
        }
        axes.extend((0..shape.len()).filter(|&axis| shape[axis].bound() == 1));
    }
    axes.sort_unstable();
    axes.into_iter().rev().try_fold(x, |x, axis| f.squeeze(n.equate(x, axis, ONE)?, axis))
}

fn unsqueeze(n: &Node<'_, '_>) -> Result<Value> {
    let (x, added) = (n.input(0)?, required(n.sizes("axes", 1)?, "axes")?.len());
    let mut shape = n.f.shape(x)?;
    let mut axes = n.axes(1, shape.len() + added)?.unwrap_or_default();
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, ONE));
    n.f.reshape(x, shape)
}

fn transpose(n: &Node<'_, '_>) -> Result<Value> {
    let x = n.input(0)?;
    let reversed = Vec::from_iter((0..n.rank(x)? as i64).rev());
    n.f.permute(x, n.ints("perm")?.unwrap_or(&reversed))
}

/// The shape and the input broadcast against each other.
fn expand(n: &Node<'_, '_>) -> Result<Value> {
    let f = n.f;
    let mut both = [f.full(n.sizes_input(1, "the shape")?, DType::Bool, true)?, n.input(0)?];
    n.align(&mut both, 0)?;
    let [all, x] = both;
    f.broadcast_to(x, f.shape(f.if_else(all, x, x)?)?)
}

fn tile(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x, counts) = (n.f, n.input(0)?, n.sizes_input(1, "the repeats")?);
    if counts.len() != n.rank(x)? {
        bail!(
            Shape,
            "the repeats {counts:?} must have a number for each axis of {:?}",
            f.shape(x)?
        );
    }
    counts.into_iter().enumerate().filter(|&(_, count)| count != ONE).try_fold(
        x,
        |x, (axis, count)| {
            let shape = f.shape(x)?;
            let copies = f.broadcast_to(
                f.unsqueeze(x, axis)?,
                with_axis(&shape, axis, &[count, shape[axis]]),
            )?;
            f.reshape(copies, with_axis(&shape, axis, &[count * shape[axis]]))
        },
    )
}

fn concat(n: &Node<'_, '_>) -> Result<Value> {
    let (f, mut parts) = (n.f, n.all()?);
    let first = f.shape(parts[0])?;
    let axis = place_of(required(n.optional_int("axis")?, "axis")?, first.len())?;
    for part in &mut parts[1..] {
        for other in (0..first.len().min(n.rank(*part)?)).filter(|&other| other != axis) {
            *part = n.equate(*part, other, first[other])?;
        }
    }
    if let [only] = parts[..] { Ok(only) } else { f.concat(&parts, axis) }
}

fn depth_to_space(n: &Node<'_, '_>) -> Result<Value> {
    let (x, side) = (n.f.trace(n.input(0)?), n.count("blocksize")?);
    let [batch, deep, h, w] = n.shape(x.value())?;
    let channels = fixed(deep, "the number of channels")? / side / side;
    let blocks = match &*n.text("mode", "DCR")? {
        "CRD" => x.reshape((batch, channels, side, side, h, w))?.permute([0, 1, 4, 2, 5, 3])?,
        _ => x.reshape((batch, side, side, channels, h, w))?.permute([0, 3, 4, 1, 5, 2])?,
    };
    n.f.reshape(blocks.value(), (batch, channels, h * side, w * side))
}

fn space_to_depth(n: &Node<'_, '_>) -> Result<Value> {
    let (x, side) = (n.input(0)?, n.count("blocksize")?);
    let [batch, channels, h, w] = n.shape(x)?;
    let (h, w) = (h / side, w / side);
    let whole = n.f.trace(n.equate(n.equate(x, 2, h * side)?, 3, w * side)?);
    let blocks = whole.reshape((batch, channels, h, side, w, side))?.permute([0, 3, 5, 1, 2, 4])?;
    n.f.reshape(blocks.value(), (batch, channels * side * side, h, w))
}

fn triangle(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x, upper) = (n.f, n.input(0)?, n.flag("upper", true)?);
    let shape = n.shape_from(x, 2)?;
    let k = n.optional(1).map_or_else(|| f.full((), DType::I64, 0), |k| n.scalar(k))?;
    let [rows, columns] = [2, 1].map(|from_end| shape[shape.len() - from_end]);
    let diagonals = f.sub(f.positions(0, columns)?, n.positions_along(rows, 0, 2)?)?;
    f.if_else(if upper { f.ge(diagonals, k)? } else { f.le(diagonals, k)? }, x, 0)
}
