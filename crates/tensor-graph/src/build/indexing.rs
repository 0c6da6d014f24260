//! Ops that choose elements by index.

use tensor_core::{Axis, Result};
use tensor_ops::__private::gather::Gather;
use tensor_ops::__private::scatter_add::ScatterAdd;
use tensor_ops::__private::top_k::TopK;

use super::backprop::Backprop;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::{Dim, Value};

impl Function<'_> {
    /// The slices of `x` at `indices` along an axis.
    ///
    /// # Errors
    /// Fails if there is no such axis, or if the indices are not integers. A run fails for an index
    /// that is out of bounds.
    pub fn gather(&self, x: Value, axis: impl Axis, indices: Value) -> Result<Value> {
        let axis = self.axis("gather", &[x, indices], axis.number())?;
        self.apply_one(Gather::along(axis), &[x, indices])
    }

    /// `x`, with each of `updates` added to the element that [`Function::gather`] would take it
    /// from.
    ///
    /// # Errors
    /// Fails as [`tensor_ops::scatter_add`] does.
    pub fn scatter_add(
        &self,
        x: Value,
        axis: impl Axis,
        indices: Value,
        updates: Value,
    ) -> Result<Value> {
        let axis = self.axis("scatter_add", &[x, indices, updates], axis.number())?;
        self.apply_one(ScatterAdd { axis }, &[x, indices, updates])
    }

    /// The `k` greatest elements along an axis, from the greatest down, and their i64 indices. That axis of
    /// both has the lesser of `k` and its own size, which may be symbolic.
    ///
    /// # Errors
    /// Fails if there is no such axis.
    pub fn top_k(&self, x: Value, axis: impl Axis, k: usize) -> Result<(Value, Value)> {
        let axis = self.axis("top_k", &[x], axis.number())?;
        let results = self.apply(TopK { axis, k }, &[x])?;
        Ok((results[0], results[1]))
    }
}

impl Gradient for Gather {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, x, indices) = (node.f, node.inputs[0], node.inputs[1]);
        // The sum is wide, since a half type would stop growing after a few hundred terms.
        let sum = f.widened(node.so_far.map_or_else(|| f.filled_like(x, 0.0), Ok)?)?;
        Ok(each([f.scatter_add(sum, self.axis, indices, f.widened(node.gradient())?)?]))
    }

    fn accumulates(&self) -> bool {
        true
    }
}

impl Gradient for ScatterAdd {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (g, indices) = (node.gradient(), node.inputs[1]);
        Ok(vec![Some(g), None, Some(node.f.gather(g, self.axis, indices)?)])
    }
}

/// Each value's gradient goes back to the element that it was, by that element's row-major position.
impl Gradient for TopK {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, x, indices, axis) = (node.f, node.inputs[0], node.outputs[1], self.axis);
        let (shape, count) = (f.shape(x)?, f.size(indices, axis)?);
        let (outer, inner) = (Dim::product(&shape[..axis]), Dim::product(&shape[axis + 1..]));
        let starts = f.reshape(f.mul(f.positions(0, outer)?, shape[axis])?, (outer, 1, 1))?;
        let slices = f.add(starts, f.reshape(indices, (outer, count, inner))?)?;
        let positions = f.add(f.mul(slices, inner)?, f.positions(0, inner)?)?;
        let zeros = f.full([Dim::product(&shape)], f.dtype(x)?, 0.0)?;
        let updates = f.reshape(node.gradient(), (outer, count, inner))?;
        Ok(each([f.reshape(f.scatter_add(zeros, 0, positions, updates)?, shape)?]))
    }
}
