//! Variances, vector norms and the other reductions that take several passes.

use tensor_core::Result;
use tensor_ops::__private::Selection;
use tensor_ops::__private::statistics::{Measure, Statistic};
use tensor_ops::Axes;
use tensor_ops::backend::Reduction::{Mean, Sum};

use super::backprop::Backprop;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::{Dim, Value};

macro_rules! statistics {
    ($($(#[$doc:meta])+ $name:ident($($setting:ident: $type:ty)?): $measure:expr;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// Fails if an axis is missing or repeated, or if the op does not take the element type.
        pub fn $name(&self, x: Value, axes: impl Axes $(, $setting: $type)?) -> Result<Value> {
            self.statistic($measure, x, &axes.selection())
        }
    )+};
}

impl Function<'_> {
    statistics! {
        /// The variance over some axes, whose divisor is the number of elements less `correction`.
        var(correction: usize): Measure::Variance(correction);
        /// The standard deviation, which is the root of [`Function::var`].
        std(correction: usize): Measure::Deviation(correction);
        /// The vector norm of this order over some axes.
        norm(order: f64): Measure::Norm(order);
        /// `log(sum(exp(x)))` over some axes.
        logsumexp(): Measure::LogSumExp;
        /// Whether any element over some axes is true, or is a number other than zero.
        any(): Measure::Any;
        /// Whether all the elements over some axes are true, or are numbers other than zero.
        all(): Measure::All;
    }

    fn statistic(&self, measure: Measure, x: Value, axes: &Selection) -> Result<Value> {
        self.composite(measure.name(), &[x], &|| {
            let axes = axes.among(measure.name(), &self.shape(x)?)?;
            self.apply_one(Statistic { measure, axes }, &[x])
        })
    }
}

/// Where a deviation or a norm is zero it has no derivative, and the gradient is zero, as in PyTorch.
impl Gradient for Statistic {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (node, axes) = (node.widened()?, self.axes.kept());
        let (f, x) = (node.f, node.inputs[0]);
        let shape = f.shape(x)?;
        let g = f.reshape(node.gradient(), &axes.shape(&shape)?[..])?;
        // The forward result may have been rounded to a half type.
        let y = || f.apply_one(Statistic { axes, ..*self }, &[x]);
        let share = |correction: usize| {
            let reduced =
                Vec::from_iter((0..shape.len()).filter(|&i| axes.has(i)).map(|i| shape[i]));
            let divisor =
                f.sub(f.full((), f.dtype(x)?, Dim::product(&reduced))?, correction as f64)?;
            // Halved, the distance from the mean fits. Centring again takes out the mean's own rounding.
            let centred = |x: Value| f.sub(x, f.reduce_keeping(Mean, x, axes.mask)?);
            let half = centred(centred(f.mul(x, 0.5)?)?)?;
            f.div(half, f.maximum(divisor, 0.0)?)
        };
        let slope = match self.measure {
            Measure::Variance(correction) => f.mul(share(correction)?, 4.0)?,
            Measure::Deviation(correction) => {
                let y = y()?;
                f.if_else(f.eq(y, 0.0)?, 0.0, f.mul(f.div(share(correction)?, y)?, 2.0)?)?
            }
            Measure::Norm(0.0) | Measure::Any | Measure::All => return Ok(Vec::new()),
            Measure::Norm(1.0) => f.sign(x)?,
            // Ties share the gradient equally.
            Measure::Norm(order) if order.is_infinite() => {
                let chosen = f.cast(f.eq(f.abs(x)?, y()?)?, f.dtype(x)?)?;
                f.mul(f.sign(x)?, f.div(chosen, f.reduce_keeping(Sum, chosen, axes.mask)?)?)?
            }
            Measure::Norm(order) => {
                // The slope is the same for any multiple of `x`, and the norm of this one fits.
                let top = f.detach(f.apply_one(
                    Statistic { measure: Measure::Norm(order * f64::INFINITY), axes },
                    &[x],
                )?)?;
                let is_flat = f.eq(top, 0.0)?;
                let x = f.if_else(is_flat, 1.0, f.div(x, f.if_else(is_flat, 1.0, top)?)?)?;
                let ratio = f.div(x, f.apply_one(Statistic { axes, ..*self }, &[x])?)?;
                match order {
                    2.0 => f.if_else(is_flat, 0.0, ratio)?,
                    _ => {
                        let slope = f.mul(f.sign(x)?, f.pow(f.abs(ratio)?, order - 1.0)?)?;
                        f.if_else(f.or(is_flat, f.eq(x, 0.0)?)?, 0.0, slope)?
                    }
                }
            }
            // The powers are divided by their own sum, since a large result has lost the digits that they need.
            Measure::LogSumExp => {
                let powers = f.exp(f.sub(x, f.detach(y()?)?)?)?;
                f.div(powers, f.reduce_keeping(Sum, powers, axes.mask)?)?
            }
        };
        Ok(each([node.if_used(g, f.mul(g, slope)?)?]))
    }
}
