//! Ops that change a value's shape or the order of its axes. Most cost nothing in a program.

use tensor_core::__private::{Entry, axis_among, infer_size, permutation};
use tensor_core::op::{Shape, Typed};
use tensor_core::{Axis, AxisList, NewShape, Result, bail};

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

    /// The same elements in another shape, in which one size may be -1 to have it inferred. Unlike a view's
    /// `reshape`, this one copies the elements if it must.
    ///
    /// # Errors
    /// Fails unless the two shapes have the same product, whatever the symbols are.
    pub fn reshape(&self, x: Value, shape: impl NewShape<Dim>) -> Result<Value> {
        self.reshape_as_written(x, &shape.entries())
    }

    fn reshape_as_written(&self, x: Value, shape: &[Entry<Dim>]) -> Result<Value> {
        self.view(View::Reshape, x, |ty| {
            let shape = infer_size(&ty.shape, shape, |count, rest| count / rest)?.to_vec();
            let (old, new) = (Dim::product(&ty.shape), Dim::product(&shape));
            for count in [old, new] {
                count.check_length(format_args!("the number of elements in {shape:?}"))?;
            }
            if old != new {
                bail!(Shape, "{:?} has {old} elements and {shape:?} has {new}", ty.shape);
            }
            Ok(shape)
        })
    }

    /// `x` with a new axis of size 1, which is `axis` of the result. So -1 puts it last.
    ///
    /// # Errors
    /// Fails if the result would have no such axis, or the rank is 8.
    pub fn unsqueeze(&self, x: Value, axis: impl Axis) -> Result<Value> {
        let axis = axis.number();
        let shape = |ty: &Type| match axis_among(axis, ty.shape.len() + 1) {
            Some(axis) => Ok([&ty.shape[..axis], &[Dim::ONE], &ty.shape[axis..]].concat()),
            None => bail!(OutOfBounds, "cannot put axis {axis} into {:?}", ty.shape),
        };
        self.composite("unsqueeze", &[x], &|| self.view(View::Reshape, x, shape))
    }

    /// `x` without an axis of size 1.
    ///
    /// # Errors
    /// Fails if it has another size, or is missing.
    pub fn squeeze(&self, x: Value, axis: impl Axis) -> Result<Value> {
        let axis = self.axis("squeeze", &[x], axis.number())?;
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
    pub fn permute(&self, x: Value, axes: impl AxisList) -> Result<Value> {
        let axes = &*axes.numbers();
        let places = permutation(axes, self.ty("permute", x)?.shape.len());
        let places = places.as_deref();
        self.view(View::Permute(places.unwrap_or_default().into()), x, |ty| match places {
            Some(places) => Ok(places.iter().map(|&axis| ty.shape[axis]).collect()),
            None => bail!(Shape, "{axes:?} does not name each axis once"),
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
