//! Operators that cut an axis or add to its ends.

use tensor_core::{DType, Result, bail};
use tensor_graph::{Dim, Padding, Value};

use super::table::{Operator, many, one};
use crate::node::{Node, required};
use crate::sizes::{ONE, ZERO, with_axis};

pub(super) const ALL: &[Operator] = &[
    one("Slice", "axes ends starts", slice),
    many("Split", "axis num_outputs split", split),
    one("Pad", "mode=constant|edge|reflect|wrap pads value", pad),
    one("CenterCropPad", "axes", centre),
];

fn slice(n: &Node<'_, '_>) -> Result<Value> {
    let (f, mut x) = (n.f, n.input(0)?);
    let (starts, ends) =
        (required(n.sizes("starts", 1)?, "starts")?, required(n.sizes("ends", 2)?, "ends")?);
    let shape = f.shape(x)?;
    let axes =
        n.axes(3, shape.len())?.unwrap_or_else(|| (0..starts.len().min(shape.len())).collect());
    let steps = n.optional(4).map_or(Ok(vec![1; axes.len()]), |_| n.ints_input(4, "`steps`"))?;
    if [starts.len(), ends.len(), steps.len()] != [axes.len(); 3] {
        bail!(
            Shape,
            "the starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length"
        );
    }
    for (i, &axis) in axes.iter().enumerate() {
        let (size, backwards) = (shape[axis], steps[i] < 0);
        let (start, end) =
            (boundary(n, starts[i], size, backwards)?, boundary(n, ends[i], size, backwards)?);
        // Going backwards, a start before the axis still takes its first element.
        let (low, high) = if backwards { (end, start.max(size.min(1))) } else { (start, end) };
        // Ends that are sizes are taken to be in order, which each run checks, so that the length keeps a simple form.
        let may_cross =
            low != ZERO && high != size && starts[i].signed().and(ends[i].signed()).is_some();
        let high = if may_cross || (high - low).range().1 <= 0 { high.max(low) } else { high };
        if (low, high) != (ZERO, size) {
            x = f.slice(x, axis, low, high)?;
        }
        x = match steps[i] {
            1 => x,
            -1 => f.flip(x, axis)?,
            step => f.slice_step(x, axis, .., step as isize)?,
        };
    }
    Ok(x)
}

/// The place from 0 to `size` that an end of a slice stands for. Going backwards, it is the place after its element.
///
/// A symbolic axis is taken to have an element, so that `x[-1:]` has the size 1. A run in which it has none fails.
fn boundary(n: &Node<'_, '_>, index: Dim, size: Dim, backwards: bool) -> Result<Dim> {
    let (shift, most) = (Dim::of(backwards.into()), size.bound() as i64);
    let is_sure = |distance: Dim| distance == ONE && size.fixed().is_none();
    Ok(match (index.signed(), index.range()) {
        (Some(index), _) if index >= most => size,
        (Some(index), _) if index < -most => ZERO,
        (Some(0), _) if !backwards => ZERO,
        (Some(-1), _) if backwards => size,
        (Some(0..), _) if is_sure(index + shift) => ONE,
        (Some(..0), _) if is_sure(ZERO - index - shift) => size - 1,
        (_, (_, ..=0)) if index != ZERO => {
            n.require(index, Dim::of(-1), &format!("{index} < 0"))?;
            (size + index + shift).max(0)
        }
        _ => {
            n.require(ZERO, index, &format!("{index} >= 0"))?;
            (index + shift).min(size)
        }
    })
}

fn split(n: &Node<'_, '_>) -> Result<Vec<Value>> {
    let (x, parts) = (n.input(0)?, n.message.outputs.len());
    let axis = n.axis(x, 0)?;
    let size = n.f.shape(x)?[axis];
    let sizes = match (
        n.sizes("split", 1)?.filter(|sizes| !sizes.is_empty()),
        n.optional_int("num_outputs")?,
    ) {
        (Some(sizes), _) => sizes,
        (None, None) => vec![size / parts; parts],
        (None, Some(given)) if given != parts as i64 => {
            bail!(Format, "`num_outputs` is {given}, and it has {parts}")
        }
        (None, Some(_)) => {
            let each = (size + (parts - 1)) / parts;
            [vec![each; parts - 1], vec![size - each * (parts - 1)]].concat()
        }
    };
    if sizes.len() != parts {
        bail!(Format, "it has {parts} outputs for the sizes {sizes:?}");
    }
    n.f.split(n.equate(x, axis, sizes.iter().fold(ZERO, |all, &size| all + size))?, axis, &sizes)
}

fn pad(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x, pads) = (n.f, n.input(0)?, required(n.sizes("pads", 1)?, "pads")?);
    let rank = n.rank(x)?;
    let axes = n.axes(3, rank)?.unwrap_or_else(|| (0..rank).collect());
    if pads.len() != 2 * axes.len() {
        bail!(Shape, "the pads {pads:?} must have two numbers for each of the axes {axes:?}");
    }
    let mut widths = vec![[ZERO; 2]; rank];
    axes.iter().enumerate().for_each(|(i, &axis)| widths[axis] = [pads[i], pads[axes.len() + i]]);
    let fill = match n.optional(2) {
        Some(given) if Dim::product(&f.shape(given)?) != ZERO => n.scalar(given)?,
        _ => f.full((), f.dtype(x)?, n.float("value", 0.0)?)?,
    };
    padded(n, x, widths, &n.text("mode", "constant")?, fill)
}

fn centre(n: &Node<'_, '_>) -> Result<Value> {
    let (f, x, sizes) = (n.f, n.input(0)?, n.sizes_input(1, "the shape")?);
    let shape = f.shape(x)?;
    let axes = n.axes(2, shape.len())?.unwrap_or_else(|| (0..shape.len()).collect());
    if sizes.len() != axes.len() {
        bail!(Shape, "the shape {sizes:?} must have a size for each of the axes {axes:?}");
    }
    let mut widths = vec![[ZERO; 2]; shape.len()];
    for (axis, size) in axes.into_iter().zip(sizes) {
        let more = size - shape[axis];
        let before = more.max(0) / 2 - (ZERO - more).max(0) / 2;
        widths[axis] = [before, more - before];
    }
    padded(n, x, widths, "constant", f.full((), f.dtype(x)?, 0)?)
}

/// `x` with a border of these widths along each axis. A negative width cuts the axis.
pub(super) fn padded(
    n: &Node<'_, '_>,
    mut x: Value,
    mut widths: Vec<[Dim; 2]>,
    mode: &str,
    fill: Value,
) -> Result<Value> {
    let f = n.f;
    for (axis, both) in widths.iter_mut().enumerate() {
        let ([before, after], size) = (both.map(|width| (ZERO - width).max(0)), f.shape(x)?[axis]);
        if [before, after] != [ZERO; 2] {
            (x, *both) =
                (f.slice(x, axis, before, size - after)?, [both[0] + before, both[1] + after]);
        }
    }
    let padding = match (mode, f.known_numbers(fill)?) {
        ("edge", _) => Some(Padding::Edge),
        ("reflect", _) => Some(Padding::Reflect),
        // A larger i64 may have been rounded.
        ("constant", Some(number)) if f.dtype(x)? != DType::I64 || number[0].abs() < 1e15 => {
            Some(Padding::Constant(number[0]))
        }
        _ => None,
    };
    let numbers = widths.iter().map(|[before, after]| Some([before.fixed()?, after.fixed()?]));
    match (padding, numbers.collect::<Option<Vec<_>>>()) {
        (_, Some(numbers)) if numbers.iter().all(|&both| both == [0, 0]) => Ok(x),
        (Some(padding), Some(numbers)) => f.pad(x, &numbers, padding),
        _ => {
            let mut padded = widths.into_iter().enumerate().filter(|&(_, both)| both != [ZERO; 2]);
            padded.try_fold(x, |x, (axis, both)| pad_axis(n, x, axis, both, mode, fill))
        }
    }
}

/// The way for widths that are symbolic, or a fill that is not known.
fn pad_axis(
    n: &Node<'_, '_>,
    x: Value,
    axis: usize,
    [before, after]: [Dim; 2],
    mode: &str,
    fill: Value,
) -> Result<Value> {
    let (f, shape) = (n.f, n.f.shape(x)?);
    let (size, border) =
        (shape[axis], |width: Dim| f.broadcast_to(fill, with_axis(&shape, axis, &[width])));
    let places = f.trace(f.positions(ZERO - before, before + size + after)?);
    let sources = match mode {
        "edge" => places.clamp(0, size - 1)?,
        "wrap" => places.remainder(size)?,
        "reflect" => {
            places.remainder((size * 2 - 2).max(1))?.sub(size - 1)?.abs()?.neg()?.add(size - 1)?
        }
        _ => return f.concat(&[border(before)?, x, border(after)?], axis),
    };
    f.gather(x, axis, sources.value())
}
