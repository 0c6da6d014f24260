//! Ops that take, replace and join parts along an axis.

use std::ops::RangeBounds;

use tensor_core::__private::range_ends;
use tensor_core::op::{Typed, operands};
use tensor_core::{Axis, Result, bail};
use tensor_ops::__private::concat::Concat;

use super::backprop::Backprop;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::{Dim, Geometry, Kind, MAX_INPUTS, Slice, Value, View, WriteSlice};

impl Function<'_> {
    /// The elements of an axis from `start` up to `end`, each a number or a [`Dim`].
    ///
    /// # Errors
    /// Fails if the axis or the range is out of bounds. Where that depends on symbols, each run
    /// checks it.
    pub fn slice(
        &self,
        x: Value,
        axis: impl Axis,
        start: impl Into<Dim>,
        end: impl Into<Dim>,
    ) -> Result<Value> {
        let axis = self.axis("slice", &[x], axis.number())?;
        let first = start.into();
        self.take_slice(x, Slice { axis, first, step: 1 }, end.into() - first)
    }

    /// Every `step`th element of a range, from its end if `step` is negative.
    ///
    /// # Errors
    /// Fails as [`Function::slice`] does, or for a step of zero.
    pub fn slice_step(
        &self,
        x: Value,
        axis: impl Axis,
        range: impl RangeBounds<usize>,
        step: isize,
    ) -> Result<Value> {
        let axis = self.axis("slice_step", &[x], axis.number())?;
        if step == 0 {
            bail!(InvalidArgument, "slice_step: the step is 0 on axis {axis} of {x:?}");
        }
        let (start, end) = range_ends(range);
        self.composite("slice_step", &[x], &|| {
            let size = self.size(x, axis)?;
            let index = |i: u128| Dim::from(usize::try_from(i).unwrap_or(usize::MAX));
            let (start, end) = (index(start), end.map_or(size, index));
            let (x, len) = (self.slice(x, axis, start, end)?, end - start);
            // A step as long as the range takes one element, as any longer one does, and cannot overflow.
            let stride = step.unsigned_abs().min(len.bound().max(1));
            let count = (len - 1) / stride + 1;
            let first = if step > 0 { Dim::ZERO } else { len - 1 };
            let step = step.signum() as i64 * if count.bound() > 1 { stride as i64 } else { 1 };
            self.take_slice(x, Slice { axis, first, step }, count)
        })
    }

    /// One index of an axis, which is removed.
    ///
    /// # Errors
    /// Fails as [`Function::slice`] does.
    pub fn select(&self, x: Value, axis: impl Axis, index: impl Into<Dim>) -> Result<Value> {
        let axis = self.axis("select", &[x], axis.number())?;
        let index = index.into();
        self.composite("select", &[x], &|| {
            self.squeeze(self.slice(x, axis, index, index + 1)?, axis)
        })
    }

    /// An axis in reverse.
    ///
    /// # Errors
    /// Fails if there is no such axis.
    pub fn flip(&self, x: Value, axis: impl Axis) -> Result<Value> {
        let axis = self.axis("flip", &[x], axis.number())?;
        self.composite("flip", &[x], &|| {
            let size = self.size(x, axis)?;
            self.take_slice(x, Slice { axis, first: size - 1, step: -1 }, size)
        })
    }

    /// `x`, with `part` in place of the elements of an axis from `start` on. If the result is
    /// [assigned](Function::assign) to `x`, as for a cache, a program writes only the part.
    ///
    /// # Errors
    /// Fails as [`Function::slice`] does, or if the two differ in type or along another axis.
    pub fn write_slice(
        &self,
        x: Value,
        axis: impl Axis,
        start: impl Into<Dim>,
        part: Value,
    ) -> Result<Value> {
        let axis = self.axis("write_slice", &[x, part], axis.number())?;
        self.put_slice(x, Slice { axis, first: start.into(), step: 1 }, part)
    }

    /// The parts, one after another along an axis.
    ///
    /// # Errors
    /// Fails if there are none, or if they differ in type or along another axis.
    pub fn concat(&self, parts: &[Value], axis: impl Axis) -> Result<Value> {
        self.join(parts, axis.number(), false)
    }

    /// The parts, side by side along a new axis, which is `axis` of the result.
    ///
    /// # Errors
    /// Fails if there are none, if they differ in type or shape, or if the result would have no such axis.
    pub fn stack(&self, parts: &[Value], axis: impl Axis) -> Result<Value> {
        self.join(parts, axis.number(), true)
    }

    fn join(&self, parts: &[Value], axis: i128, stacks: bool) -> Result<Value> {
        let name = if stacks { "stack" } else { "concat" };
        self.composite(name, &parts[..parts.len().min(MAX_INPUTS)], &|| {
            let first = parts.first().map(|&first| self.shape(first)).transpose()?;
            let op = Concat::new(first.as_deref(), axis, stacks)?;
            if parts.len() <= MAX_INPUTS {
                return self.apply_one(op, parts);
            }
            let groups = parts.chunks(MAX_INPUTS).map(|group| self.join(group, axis, stacks));
            self.concat(&groups.collect::<Result<Vec<_>>>()?, op.axis)
        })
    }

    /// Consecutive parts along an axis, whose `sizes` are numbers or [`Dim`]s.
    ///
    /// # Errors
    /// Fails if there is no such axis, or unless the sizes add up to its size in every run.
    pub fn split(
        &self,
        x: Value,
        axis: impl Axis,
        sizes: &[impl Into<Dim> + Copy],
    ) -> Result<Vec<Value>> {
        let axis = self.axis("split", &[x], axis.number())?;
        let (sizes, shape) =
            (Vec::from_iter(sizes.iter().map(|&size| size.into())), self.shape(x)?);
        let total = sizes.iter().fold(Dim::ZERO, |total, &size| total + size);
        if total != shape[axis] {
            bail!(
                Shape,
                "split: the sizes {sizes:?} add up to {total}, and not to axis {axis} of {shape:?}"
            );
        }
        let mut end = Dim::ZERO;
        let part = |size: Dim| {
            end = end + size;
            self.composite("split", &[x], &|| self.slice(x, axis, end - size, end))
        };
        sizes.into_iter().map(part).collect()
    }

    /// `count` elements of `slice`. Fails if they are outside `x` in every run, or if their offset cannot
    /// be expressed. Each run checks the rest.
    pub(crate) fn take_slice(&self, x: Value, slice: Slice, count: Dim) -> Result<Value> {
        let added = self.add_node(Kind::View(View::Slice(slice)), &[x], &|inputs, results| {
            let ([x], axis) = (operands(inputs)?, slice.axis);
            x.size(axis)?;
            slice.require_within(count, &x.shape, results)?;
            Geometry::packed(&x.shape).slice(slice, &x.shape).check()?;
            results.push(x.dtype, &[&x.shape[..axis], &[count], &x.shape[axis + 1..]])
        });
        Ok(added?[0])
    }

    /// `x`, with `part` in place of the elements of `slice`.
    pub(crate) fn put_slice(&self, x: Value, slice: Slice, part: Value) -> Result<Value> {
        self.apply_one(WriteSlice(slice), &[x, part])
    }

    /// The size of one axis of `x`.
    pub(super) fn size(&self, x: Value, axis: usize) -> Result<Dim> {
        (&*self.ty("shape", x)?).size(axis)
    }
}

impl Gradient for WriteSlice {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, part, g) = (node.f, node.inputs[1], node.gradient());
        let rest = f.put_slice(g, self.0, f.filled_like(part, 0.0)?)?;
        Ok(each([rest, f.take_slice(g, self.0, f.size(part, self.0.axis)?)?]))
    }
}

impl Gradient for Concat {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, axis, mut first) = (node.f, self.axis, Dim::ZERO);
        let part = |&input: &Value| {
            let slice = Slice { axis, first, step: 1 };
            let count = if self.stacks { Dim::ONE } else { f.size(input, axis)? };
            first = first + count;
            let part = f.take_slice(node.gradient(), slice, count)?;
            if self.stacks { f.squeeze(part, axis).map(Some) } else { Ok(Some(part)) }
        };
        node.inputs.iter().map(part).collect()
    }
}
