//! Reductions and running totals.

use tensor_core::{Axis, DType, Result, bail};
use tensor_ops::__private::reduce::Reduce;
use tensor_ops::__private::scan::Scan;
use tensor_ops::__private::{Reduced, Selection};
use tensor_ops::Axes;
use tensor_ops::Padding;
use tensor_ops::backend::Reduction::{self, Mean, Product, Sum};

use super::backprop::Backprop;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::{Dim, Value};

macro_rules! reductions {
    ($($(#[$doc:meta])+ $name:ident $reduction:ident;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// Fails if an axis is missing or repeated, or if the op does not take the element type.
        pub fn $name(&self, x: Value, axes: impl Axes) -> Result<Value> {
            self.reduce(Reduction::$reduction, x, &axes.selection())
        }
    )+};
}

impl Function<'_> {
    reductions! {
        /// The sum over some axes: one, an array of them, or `..` for all. Like every reduction it removes
        /// them, unless they are wrapped in [`Keep`](crate::Keep). Integers and bools give an i64.
        sum Sum;
        /// The product over some axes. Integers and bools give an i64.
        product Product;
        /// The mean over some axes.
        mean Mean;
        /// The largest over some axes, or NaN. A run fails if one is empty.
        max Max;
        /// The smallest over some axes, or NaN. A run fails if one is empty.
        min Min;
        /// The i64 position of the first largest, or of the first NaN.
        argmax Argmax;
        /// The i64 position of the first smallest, or of the first NaN.
        argmin Argmin;
    }

    /// The running totals along an axis. Integers and bools give an i64.
    ///
    /// # Errors
    /// Fails if there is no such axis.
    pub fn cumsum(&self, x: Value, axis: impl Axis) -> Result<Value> {
        let axis = self.axis("cumsum", &[x], axis.number())?;
        self.apply_one(Scan { axis, multiplies: false }, &[x])
    }

    /// The running products along an axis. Integers and bools give an i64.
    ///
    /// # Errors
    /// Fails if there is no such axis.
    pub fn cumprod(&self, x: Value, axis: impl Axis) -> Result<Value> {
        let axis = self.axis("cumprod", &[x], axis.number())?;
        self.apply_one(Scan { axis, multiplies: true }, &[x])
    }

    fn reduce(&self, reduction: Reduction, x: Value, axes: &Selection) -> Result<Value> {
        self.composite(reduction.name(), &[x], &|| {
            let axes = axes.among(reduction.name(), &self.shape(x)?)?;
            self.apply_one(Reduce { reduction, axes, formula: None }, &[x])
        })
    }

    /// Sums `x` down to `shape`, which undoes a broadcast from that shape.
    pub(crate) fn sum_to(&self, x: Value, shape: &[Dim]) -> Result<Value> {
        let wide = self.shape(x)?;
        if wide == shape {
            return Ok(x);
        }
        let added = wide.len() - shape.len();
        let spread =
            (0..wide.len()).filter(|&axis| axis < added || shape[axis - added] != wide[axis]);
        self.reshape(self.sum(x, &Vec::from_iter(spread)[..])?, shape)
    }

    /// A reduction that leaves its axes, with size 1.
    pub(super) fn reduce_keeping(&self, reduction: Reduction, x: Value, axes: u8) -> Result<Value> {
        self.apply_one(
            Reduce { reduction, axes: Reduced { mask: axes, keep: true }, formula: None },
            &[x],
        )
    }

    /// As [`Function::reduce_keeping`], over the last axis.
    pub(super) fn reduce_last(&self, reduction: Reduction, x: Value) -> Result<Value> {
        self.reduce_keeping(reduction, x, 1 << (self.shape(x)?.len() - 1))
    }
}

/// `shape` with size 1 along `axes`.
fn kept_shape(shape: &[Dim], axes: u8) -> Vec<Dim> {
    shape
        .iter()
        .enumerate()
        .map(|(axis, &size)| if axes >> axis & 1 == 1 { Dim::ONE } else { size })
        .collect()
}

/// An element counts towards every total from its own on.
impl Gradient for Scan {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, axis) = (node.f, self.axis);
        if !self.multiplies {
            return Ok(each([f.flip(f.cumsum(f.flip(node.gradient(), axis)?, axis)?, axis)?]));
        }
        // The gradient of `x[i]` is the product before it, times `s[i] = g[i] + x[i + 1] s[i + 1]`. Doubling solves
        // that with no division, so zeros need no care. In f64, the products of a narrower type stay in range.
        let (x, g) = (f.cast(node.inputs[0], DType::F64)?, f.cast(node.gradient(), DType::F64)?);
        let (rank, len) = (f.shape(x)?.len(), f.size(x, axis)?);
        let shifted = |x: Value, [before, after]: [usize; 2], filler: f64| {
            let widths =
                Vec::from_iter((0..rank).map(|i| if i == axis { [before, after] } else { [0, 0] }));
            f.slice(f.pad(x, &widths, Padding::Constant(filler))?, axis, after, len + after)
        };
        let times = |a: Value, b: Value| node.if_used(a, node.if_used(b, f.mul(a, b)?)?);
        let (mut sums, mut factors, mut step) = (g, shifted(x, [0, 1], 0.0)?, 1);
        while step < len.bound() {
            sums = f.add(sums, times(factors, shifted(sums, [0, step], 0.0)?)?)?;
            (factors, step) = (times(factors, shifted(factors, [0, step], 0.0)?)?, 2 * step);
        }
        Ok(each([times(f.cumprod(shifted(x, [1, 0], 1.0)?, axis)?, sums)?]))
    }
}

impl Gradient for Reduce<'_> {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        Ok(each([node.widened()?.reduction(self.reduction, self.axes.mask)?]))
    }
}

impl Backprop<'_, '_> {
    fn reduction(&self, reduction: Reduction, axes: u8) -> Result<Value> {
        let (f, x) = (self.f, self.inputs[0]);
        let (shape, dtype) = (f.shape(x)?, f.dtype(x)?);
        let kept = |x: Value| f.reshape(x, kept_shape(&shape, axes));
        let (g, total) = (kept(self.gradient())?, |x: Value| f.reduce_keeping(Sum, x, axes));
        match reduction {
            Sum => f.broadcast_to(g, &shape[..]),
            Mean => f.broadcast_to(f.div(g, Dim::product(&kept_shape(&shape, !axes)))?, &shape[..]),
            Product => {
                // The product of the others, without dividing by zero. With one other zero it is that
                // zero times the rest, which a second derivative needs.
                let is_zero = f.eq(x, 0.0)?;
                let (nonzero, zero) = (f.if_else(is_zero, 1.0, x)?, f.if_else(is_zero, x, 0.0)?);
                let others = |x: Value| f.sub(total(x)?, x);
                let zeros = others(f.cast(is_zero, dtype)?)?;
                let factor = f.if_else(
                    f.eq(zeros, 0.0)?,
                    1.0,
                    f.if_else(f.eq(zeros, 1.0)?, others(zero)?, 0.0)?,
                )?;
                let g = f.mul(g, factor)?;
                self.if_used(g, f.mul(g, self.product_of_others(nonzero, axes)?)?)
            }
            // Ties share the gradient equally.
            Reduction::Max | Reduction::Min => {
                let chosen = f.cast(f.eq(x, kept(self.output())?)?, dtype)?;
                f.mul(chosen, self.if_used(g, f.div(g, total(chosen)?)?)?)
            }
            _ => bail!(Unsupported, "it has no rule"),
        }
    }

    /// For each element of `x`, which has no zero, the product of the others along `axes`.
    fn product_of_others(&self, x: Value, axes: u8) -> Result<Value> {
        let (f, all) = (self.f, |x: Value| self.f.reduce_keeping(Product, x, axes));
        let (product, others) = (all(x)?, |x: Value| f.div(all(x)?, x));
        // Where the whole product is out of range, that of the square roots is not, unless the answer is.
        let least = match f.dtype(x)? {
            DType::F64 => f64::MIN_POSITIVE,
            _ => f32::MIN_POSITIVE.into(),
        };
        let (size, root) = (f.abs(product)?, others(f.sqrt(f.abs(x)?)?)?);
        let is_normal = f.and(f.ge(size, least)?, f.lt(size, f64::INFINITY)?)?;
        f.if_else(is_normal, f.div(product, x)?, f.mul(f.mul(others(f.sign(x)?)?, root)?, root)?)
    }
}
