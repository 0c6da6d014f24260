//! Ops that choose elements by index.

use tensor_core::{Axis, DType, Result};
use tensor_ops::__private::gather::{Gather, Indexing};
use tensor_ops::__private::one_hot::OneHot;
use tensor_ops::__private::scatter::Scatter;
use tensor_ops::__private::sort::Sort;
use tensor_ops::__private::top_k::TopK;
use tensor_ops::Combine;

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
        self.apply_one(Scatter::adding(axis), &[x, indices, updates])
    }

    /// The elements of `x` that `indices` name along an axis, with an index for each element of the result.
    ///
    /// # Errors
    /// Fails as [`tensor_ops::gather_elements`] does. A run fails for an index that is out of bounds.
    pub fn gather_elements(&self, x: Value, axis: impl Axis, indices: Value) -> Result<Value> {
        let axis = self.axis("gather_elements", &[x, indices], axis.number())?;
        self.apply_one(Gather::elements(axis), &[x, indices])
    }

    /// `x`, with each of `updates` combined with the element that [`Function::gather_elements`] would take it from.
    ///
    /// # Errors
    /// Fails as [`tensor_ops::scatter`] does. A run fails for an index that is out of bounds.
    pub fn scatter(
        &self,
        x: Value,
        axis: impl Axis,
        indices: Value,
        updates: Value,
        combine: Combine,
    ) -> Result<Value> {
        let axis = self.axis("scatter", &[x, indices, updates], axis.number())?;
        self.apply_one(Scatter::elements(axis, combine), &[x, indices, updates])
    }

    /// A new last axis of `classes` elements of `dtype`, which is one at each label and zero elsewhere.
    ///
    /// # Errors
    /// Fails if the labels are not integers. A run fails for one that is negative or not below `classes`.
    pub fn one_hot(&self, labels: Value, classes: usize, dtype: DType) -> Result<Value> {
        self.apply_one(OneHot { classes, dtype }, &[labels])
    }

    /// The elements along an axis, from the least up. The sort is stable, and NaN goes last.
    ///
    /// # Errors
    /// Fails if there is no such axis.
    pub fn sort(&self, x: Value, axis: impl Axis) -> Result<Value> {
        let axis = self.axis("sort", &[x], axis.number())?;
        self.apply_one(Sort { axis, gives_indices: false }, &[x])
    }

    /// The i64 index that each element of [`Function::sort`] comes from.
    ///
    /// # Errors
    /// Fails if there is no such axis.
    pub fn argsort(&self, x: Value, axis: impl Axis) -> Result<Value> {
        let axis = self.axis("argsort", &[x], axis.number())?;
        self.apply_one(Sort { axis, gives_indices: true }, &[x])
    }

    /// The numbers from 0 to `count` along `axis`, in a value of `rank` axes whose other sizes are 1.
    pub(super) fn positions_along(&self, rank: usize, axis: usize, count: Dim) -> Result<Value> {
        let shape = Vec::from_iter((0..rank).map(|i| if i == axis { count } else { Dim::ONE }));
        self.reshape(self.positions(0, count)?, shape)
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
        let op = Scatter {
            gather: Gather { indexing: Indexing::Plain, ..*self },
            combine: Combine::Add,
        };
        Ok(each([f.apply_one(op, &[sum, indices, f.widened(node.gradient())?])?]))
    }

    fn accumulates(&self) -> bool {
        true
    }
}

impl Gradient for Scatter {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, g, axis) = (node.f, node.gradient(), self.gather.axis);
        let [x, indices, updates] = [0, 1, 2].map(|i| node.inputs[i]);
        let gather = |x: Value| f.apply_one(self.gather, &[x, indices]);
        let (for_x, for_updates) = match self.combine {
            Combine::Add => (g, gather(g)?),
            // Each element's gradient goes to the last update that was written there, if one was.
            Combine::Replace => {
                let mut shape = f.shape(indices)?;
                let numbers = f.positions_along(shape.len(), axis, shape[axis])?;
                shape[axis] = f.size(x, axis)?;
                let last =
                    f.apply_one(*self, &[f.full(shape, DType::I64, -1)?, indices, numbers])?;
                (
                    f.if_else(f.lt(last, 0)?, g, 0.0)?,
                    f.if_else(f.eq(gather(last)?, numbers)?, gather(g)?, 0.0)?,
                )
            }
            // Ties share the gradient equally.
            _ => {
                let (y, g) = (node.output(), f.widened(g)?);
                let (stays, wins) = (f.eq(x, y)?, f.eq(updates, gather(y)?)?);
                let [own, others] = [stays, wins].map(|chosen| f.cast(chosen, f.dtype(g)?));
                let share = f.div(g, f.scatter(own?, axis, indices, others?, Combine::Add)?)?;
                (f.if_else(stays, share, 0.0)?, f.if_else(wins, gather(share)?, 0.0)?)
            }
        };
        Ok(vec![Some(for_x), None, Some(for_updates)])
    }
}

/// Labels have no gradient.
impl Gradient for OneHot {
    fn gradients(&self, _: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        Ok(Vec::new())
    }
}

impl Gradient for Sort {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        node.put_back(self.axis, node.f.argsort(node.inputs[0], self.axis)?)
    }
}

impl Gradient for TopK {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        node.put_back(self.axis, node.outputs[1])
    }
}

impl Backprop<'_, '_> {
    /// Each value's gradient goes back to the element that it was, which no other value was.
    fn put_back(&self, axis: usize, indices: Value) -> Result<Vec<Option<Value>>> {
        let zeros = self.f.filled_like(self.inputs[0], 0.0)?;
        Ok(each([self.f.scatter(zeros, axis, indices, self.gradient(), Combine::Replace)?]))
    }
}
