//! Ops that pad, repeat or mask a value.

use tensor_core::{Axis, Result};
use tensor_ops::__private::pad::Pad;
use tensor_ops::__private::repeat::Repeat;
use tensor_ops::__private::triangle::Triangle;
use tensor_ops::Padding;

use super::backprop::Backprop;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::{Dim, Value};

impl Function<'_> {
    /// `x` with a border. `widths` has the number of elements before and after each axis.
    ///
    /// # Errors
    /// Fails as [`tensor_ops::pad`] does.
    pub fn pad(&self, x: Value, widths: &[[usize; 2]], padding: Padding) -> Result<Value> {
        self.composite("pad", &[x], &|| self.apply_one(Pad::new(widths, padding)?, &[x]))
    }

    /// Copies of `x`, side by side, with `counts` of them along the last axes.
    ///
    /// # Errors
    /// Fails as [`tensor_ops::tile`] does.
    pub fn tile(&self, x: Value, counts: &[usize]) -> Result<Value> {
        self.composite("tile", &[x], &|| {
            self.apply_one(Repeat::tiling(self.shape(x)?.len(), counts)?, &[x])
        })
    }

    /// Each element, `count` times in a row along an axis.
    ///
    /// # Errors
    /// Fails as [`tensor_ops::repeat`] does.
    pub fn repeat(&self, x: Value, axis: impl Axis, count: usize) -> Result<Value> {
        let axis = axis.number();
        self.composite("repeat", &[x], &|| {
            self.apply_one(Repeat::along(&self.shape(x)?, axis, count)?, &[x])
        })
    }

    /// The matrices of the last two axes, with zeros below `diagonal`. The main diagonal is 0.
    ///
    /// # Errors
    /// Fails if `x` has fewer than two axes.
    pub fn triu(&self, x: Value, diagonal: isize) -> Result<Value> {
        self.apply_one(Triangle { upper: true, diagonal }, &[x])
    }

    /// As [`Function::triu`], with zeros above `diagonal`.
    ///
    /// # Errors
    /// Fails as that does.
    pub fn tril(&self, x: Value, diagonal: isize) -> Result<Value> {
        self.apply_one(Triangle { upper: false, diagonal }, &[x])
    }
}

/// The border of each axis gives its gradient to the elements that it copied.
impl Gradient for Pad {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, mut g, padding) = (node.f, node.gradient(), self.padding());
        for (axis, &widths @ [before, _]) in
            self.widths().iter().enumerate().filter(|(_, widths)| **widths != [0, 0])
        {
            let size = f.size(node.inputs[0], axis)?;
            let inside = f.slice(g, axis, before, size + before)?;
            g = match padding {
                Padding::Constant(_) => inside,
                _ => {
                    let sources = f.pad(f.positions(0, size)?, &[widths], padding)?;
                    f.scatter_add(
                        f.widened(f.filled_like(inside, 0.0)?)?,
                        axis,
                        sources,
                        f.widened(g)?,
                    )?
                }
            };
        }
        Ok(each([g]))
    }
}

impl Gradient for Repeat {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, mut g, own) =
            (node.f, node.f.widened(node.gradient())?, node.f.shape(node.inputs[0])?);
        let sizes = [&vec![Dim::ONE; self.counts().len() - own.len()], &own[..]].concat();
        let mut shape = f.shape(g)?;
        for (axis, &count) in self.counts().iter().enumerate().filter(|(_, count)| **count != 1) {
            shape[axis] = sizes[axis];
            let (outer, inner) = shape.split_at(axis + usize::from(!self.tiles()));
            g = f.sum(f.reshape(g, (Dim::product(outer), count, Dim::product(inner)))?, 1)?;
        }
        Ok(each([f.reshape(g, own)?]))
    }
}

impl Gradient for Triangle {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        Ok(each([node.f.apply_one(*self, &[node.gradient()])?]))
    }
}
