//! Ops that rearrange elements. Most cost nothing in a program.

use std::ops::RangeBounds;

use tensor_core::__private::range_ends;
use tensor_core::{Result, bail};
use tensor_ops::__private::Op;

use crate::geometry::Geometry;
use crate::node::{Kind, MAX_INPUTS, Slice, View};
use crate::{Dim, Function, IntoShape, Type, Value};

fn size_of_axis(op: &str, ty: &Type, axis: usize) -> Result<Dim> {
    match ty.shape.get(axis) {
        Some(&size) => Ok(size),
        None => bail!(OutOfBounds, "{op}: shape {:?} has no axis {axis}", ty.shape),
    }
}

/// Fails if the slice is outside `ty` whatever the symbols are, or if its offset cannot be expressed.
/// Each run checks the rest.
fn check_slice(op: &str, slice: Slice, count: Dim, ty: &Type) -> Result<()> {
    let size = size_of_axis(op, ty, slice.axis)?;
    let margins = slice.margins(count, size);
    margins.iter().try_for_each(|x| x.check_length(format_args!("{op}: an end of the slice")))?;
    if margins.iter().any(|margin| margin.range().1 < 0) {
        let Slice { axis, first, .. } = slice;
        bail!(
            OutOfBounds,
            "{op}: {count} elements from {first} are not within axis {axis} of {:?}",
            ty.shape
        );
    }
    Geometry::packed(&ty.shape).slice(slice, &ty.shape).check()
}

/// Ops that rearrange elements.
impl Function<'_> {
    /// The same elements. Values never change, so a program needs to copy nothing. Fails if `x` is from
    /// an unrelated module.
    pub fn copy(&self, x: Value) -> Result<Value> {
        self.view(View::Same, x, |ty| Ok(ty.shape.clone()))
    }

    /// The same elements in another shape. Unlike a view's, it copies them if it must. Fails unless
    /// the two shapes have the same product, whatever the symbols are.
    pub fn reshape(&self, x: Value, shape: impl IntoShape) -> Result<Value> {
        let shape = shape.into_shape();
        self.view(View::Reshape, x, |ty| {
            let (old, new) = (Dim::product(&ty.shape), Dim::product(&shape));
            for count in [old, new] {
                count.check_length(format_args!("the number of elements in {shape:?}"))?;
            }
            if old != new {
                bail!(Shape, "{:?} has {old} elements and {shape:?} has {new}", ty.shape);
            }
            Ok(shape.clone())
        })
    }

    /// `x` with a new axis of size 1. Fails if that is past the rank, or the rank is 8.
    pub fn unsqueeze(&self, x: Value, axis: usize) -> Result<Value> {
        self.view(View::Reshape, x, |ty| match ty.shape.split_at_checked(axis) {
            Some((before, after)) => Ok([before, &[Dim::ONE], after].concat()),
            None => bail!(OutOfBounds, "cannot put axis {axis} into {:?}", ty.shape),
        })
    }

    /// `x` without an axis of size 1. Fails if it has another size, or is missing.
    pub fn squeeze(&self, x: Value, axis: usize) -> Result<Value> {
        self.view(View::Reshape, x, |ty| match size_of_axis("squeeze", ty, axis)? {
            size if size == Dim::ONE => Ok([&ty.shape[..axis], &ty.shape[axis + 1..]].concat()),
            _ => bail!(Shape, "axis {axis} of {:?} does not have size 1", ty.shape),
        })
    }

    /// The axes in another order. Fails unless each is named once.
    pub fn permute(&self, x: Value, axes: impl AsRef<[usize]>) -> Result<Value> {
        let axes = axes.as_ref();
        self.view(View::Permute(axes.into()), x, |ty| {
            if axes.len() != ty.shape.len() || (0..axes.len()).any(|axis| !axes.contains(&axis)) {
                bail!(Shape, "{axes:?} does not name each axis once");
            }
            Ok(axes.iter().map(|&axis| ty.shape[axis]).collect())
        })
    }

    /// The last two axes swapped, if there are two. Fails if `x` is from an unrelated module.
    pub fn t(&self, x: Value) -> Result<Value> {
        let mut axes = Vec::from_iter(0..self.ty("t", x)?.shape.len());
        let rank = axes.len();
        axes[rank.saturating_sub(2)..].reverse();
        self.permute(x, axes)
    }

    /// `x` repeated to fill `shape`, by NumPy's rules. Fails unless each size is 1 or the same
    /// expression as its new one.
    pub fn broadcast_to(&self, x: Value, shape: impl IntoShape) -> Result<Value> {
        let shape = shape.into_shape();
        if self.ty("broadcast_to", x)?.shape == shape {
            return Ok(x);
        }
        self.view(View::Broadcast, x, |ty| {
            let fits = |(&old, &new): (&Dim, &Dim)| old == new || old == Dim::ONE;
            if ty.shape.len() > shape.len()
                || !ty.shape.iter().rev().zip(shape.iter().rev()).all(fits)
            {
                bail!(Shape, "cannot broadcast {:?} to {shape:?}", ty.shape);
            }
            Ok(shape.clone())
        })
    }

    /// The elements of an axis from `start` up to `end`, each a number or a [`Dim`]. Fails if the axis or
    /// the range is out of bounds. Where that depends on symbols, each run checks it.
    pub fn slice(
        &self,
        x: Value,
        axis: usize,
        start: impl Into<Dim>,
        end: impl Into<Dim>,
    ) -> Result<Value> {
        let first = start.into();
        self.take_slice(x, Slice { axis, first, step: 1 }, end.into() - first)
    }

    /// Every `step`th element of a range, from its end if `step` is negative. Fails as
    /// [`Function::slice`] does, or for a step of zero.
    pub fn slice_step(
        &self,
        x: Value,
        axis: usize,
        range: impl RangeBounds<usize>,
        step: isize,
    ) -> Result<Value> {
        if step == 0 {
            bail!(InvalidArgument, "slice: the step is 0 on axis {axis} of {x:?}");
        }
        let size = size_of_axis("slice", &*self.ty("slice", x)?, axis)?;
        let (start, end) = range_ends(range);
        let index = |i: u128| Dim::from(usize::try_from(i).unwrap_or(usize::MAX));
        let (start, end) = (index(start), end.map_or(size, index));
        let (x, len) = (self.slice(x, axis, start, end)?, end - start);
        // A step as long as the range takes one element, as any longer one does, and cannot overflow.
        let stride = step.unsigned_abs().min(len.bound().max(1));
        let count = (len - 1) / stride + 1;
        let first = if step > 0 { Dim::ZERO } else { len - 1 };
        let step = step.signum() as i64 * if count.bound() > 1 { stride as i64 } else { 1 };
        self.take_slice(x, Slice { axis, first, step }, count)
    }

    /// One index of an axis, which is removed. Fails as [`Function::slice`] does.
    pub fn select(&self, x: Value, axis: usize, index: impl Into<Dim>) -> Result<Value> {
        let index = index.into();
        self.squeeze(self.slice(x, axis, index, index + 1)?, axis)
    }

    /// An axis in reverse. Fails if there is no such axis.
    pub fn flip(&self, x: Value, axis: usize) -> Result<Value> {
        let size = size_of_axis("flip", &*self.ty("flip", x)?, axis)?;
        self.take_slice(x, Slice { axis, first: size - 1, step: -1 }, size)
    }

    /// `x`, with `part` in place of the elements of an axis from `start` on. If the result is
    /// [assigned](Function::assign) to `x`, as for a cache, a program writes only the part. Fails as
    /// [`Function::slice`] does, or if the two differ in type or along another axis.
    pub fn write_slice(
        &self,
        x: Value,
        axis: usize,
        start: impl Into<Dim>,
        part: Value,
    ) -> Result<Value> {
        self.put_slice(x, Slice { axis, first: start.into(), step: 1 }, part)
    }

    /// The parts, one after another along an axis. Fails if there are none, or if they differ in type
    /// or along another axis.
    pub fn concat(&self, parts: &[Value], axis: usize) -> Result<Value> {
        if parts.len() <= MAX_INPUTS {
            return self.add_op(Kind::Op(Op::Concat { axis }), parts);
        }
        let groups = parts.chunks(MAX_INPUTS).map(|group| self.concat(group, axis));
        self.concat(&groups.collect::<Result<Vec<_>>>()?, axis)
    }

    pub(crate) fn take_slice(&self, x: Value, slice: Slice, count: Dim) -> Result<Value> {
        self.view(View::Slice(slice), x, |ty| {
            check_slice("slice", slice, count, ty)?;
            Ok([&ty.shape[..slice.axis], &[count], &ty.shape[slice.axis + 1..]].concat())
        })
    }

    pub(crate) fn put_slice(&self, x: Value, slice: Slice, part: Value) -> Result<Value> {
        self.add_node(Kind::WriteSlice(slice), &[x, part], |inputs| {
            let (whole, part, axis) = (inputs[0], inputs[1], slice.axis);
            if whole.dtype != part.dtype {
                bail!(DType, "the element types differ");
            }
            let mut sizes = whole.shape.iter().zip(&part.shape).enumerate();
            if whole.shape.len() != part.shape.len() || sizes.any(|(i, (a, b))| i != axis && a != b)
            {
                bail!(Shape, "the shapes differ in more than axis {axis}");
            }
            check_slice("write_slice", slice, size_of_axis("write_slice", part, axis)?, whole)?;
            Ok(whole.clone())
        })
    }

    pub(crate) fn view(
        &self,
        view: View,
        x: Value,
        shape: impl Fn(&Type) -> Result<Vec<Dim>>,
    ) -> Result<Value> {
        self.add_node(Kind::View(view), &[x], |inputs| {
            Ok(Type { dtype: inputs[0].dtype, shape: shape(inputs[0])? })
        })
    }
}
