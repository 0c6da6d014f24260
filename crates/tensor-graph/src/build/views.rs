//! Ops that change a value's shape or the order of its axes. Most cost nothing in a program.

use tensor_core::op::{Shape, Typed};
use tensor_core::{Result, bail};

use super::function::Function;
use crate::ir::{Dim, IntoShape, Kind, Type, Value, View};

impl Function<'_> {
    /// The same elements. Values never change, so a program needs to copy nothing.
    ///
    /// # Errors
    /// Fails if `x` is from an unrelated module.
    pub fn copy(&self, x: Value) -> Result<Value> {
        self.view(View::Same, x, |ty| Ok(ty.shape.clone()))
    }

    /// The same elements, through which no gradient flows.
    ///
    /// # Errors
    /// Fails if `x` is from an unrelated module.
    pub fn detach(&self, x: Value) -> Result<Value> {
        self.view(View::Detached, x, |ty| Ok(ty.shape.clone()))
    }

    /// The same elements in another shape. Unlike a view's, it copies them if it must.
    ///
    /// # Errors
    /// Fails unless the two shapes have the same product, whatever the symbols are.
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

    /// `x` with a new axis of size 1.
    ///
    /// # Errors
    /// Fails if `axis` is past the rank, or the rank is 8.
    pub fn unsqueeze(&self, x: Value, axis: usize) -> Result<Value> {
        let shape = |ty: &Type| match ty.shape.split_at_checked(axis) {
            Some((before, after)) => Ok([before, &[Dim::ONE], after].concat()),
            None => bail!(OutOfBounds, "cannot put axis {axis} into {:?}", ty.shape),
        };
        self.composite("unsqueeze", &[x], &|| self.view(View::Reshape, x, shape))
    }

    /// `x` without an axis of size 1.
    ///
    /// # Errors
    /// Fails if it has another size, or is missing.
    pub fn squeeze(&self, x: Value, axis: usize) -> Result<Value> {
        let shape = |ty: &Type| match ty.size(axis)? {
            size if size == Dim::ONE => Ok([&ty.shape[..axis], &ty.shape[axis + 1..]].concat()),
            _ => bail!(Shape, "axis {axis} of {:?} does not have size 1", ty.shape),
        };
        self.composite("squeeze", &[x], &|| self.view(View::Reshape, x, shape))
    }

    /// The axes in another order.
    ///
    /// # Errors
    /// Fails unless each axis is named once.
    pub fn permute(&self, x: Value, axes: impl AsRef<[usize]>) -> Result<Value> {
        let axes = axes.as_ref();
        self.view(View::Permute(axes.into()), x, |ty| {
            if axes.len() != ty.shape.len() || (0..axes.len()).any(|axis| !axes.contains(&axis)) {
                bail!(Shape, "{axes:?} does not name each axis once");
            }
            Ok(axes.iter().map(|&axis| ty.shape[axis]).collect())
        })
    }

    /// The last two axes swapped, if there are two.
    ///
    /// # Errors
    /// Fails if `x` is from an unrelated module.
    pub fn t(&self, x: Value) -> Result<Value> {
        let mut axes = Vec::from_iter(0..self.ty("t", x)?.shape.len());
        let rank = axes.len();
        axes[rank.saturating_sub(2)..].reverse();
        self.permute(x, axes)
    }

    /// `x` repeated to fill `shape`, by NumPy's rules.
    ///
    /// # Errors
    /// Fails unless each size is 1 or the same expression as its new one.
    pub fn broadcast_to(&self, x: Value, shape: impl IntoShape) -> Result<Value> {
        let shape = shape.into_shape();
        if self.ty("broadcast_to", x)?.shape == shape {
            return Ok(x);
        }
        self.view(View::Broadcast, x, |ty| {
            if !Shape::broadcasts_to(&ty.shape, &shape) {
                bail!(Shape, "cannot broadcast {:?} to {shape:?}", ty.shape);
            }
            Ok(shape.clone())
        })
    }

    /// Adds a view of `x`, whose shape `shape` works out from the type of `x`.
    fn view(
        &self,
        view: View,
        x: Value,
        shape: impl Fn(&Type) -> Result<Vec<Dim>>,
    ) -> Result<Value> {
        let added = self.add_node(Kind::View(view), &[x], &|inputs, results| {
            results.push(inputs[0].dtype, &[&shape(inputs[0])?])
        });
        Ok(added?[0])
    }
}
