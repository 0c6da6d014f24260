//! Softmax and the norms, which rescale each row by what they find in it.

use tensor_core::{Axis, DType, Result};
use tensor_ops::__private::norm::Norm;
use tensor_ops::__private::softmax::Softmax;
use tensor_ops::backend::Reduction::{Mean, Sum};

use super::backprop::Backprop;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::Value;

impl Function<'_> {
    /// `exp(x) / sum(exp(x))` along an axis.
    ///
    /// # Errors
    /// Fails unless `x` holds floats and has the axis.
    pub fn softmax(&self, x: Value, axis: impl Axis) -> Result<Value> {
        let axis = self.axis("softmax", &[x], axis.number())?;
        self.apply_one(Softmax { axis, log: false }, &[x])
    }

    /// The logarithm of [`Function::softmax`], without its underflow.
    ///
    /// # Errors
    /// Fails as [`Function::softmax`] does.
    pub fn log_softmax(&self, x: Value, axis: impl Axis) -> Result<Value> {
        let axis = self.axis("log_softmax", &[x], axis.number())?;
        self.apply_one(Softmax { axis, log: true }, &[x])
    }

    /// `(x - mean) / sqrt(variance + epsilon) * weight + bias` along the last axis.
    ///
    /// # Errors
    /// Fails as [`tensor_ops::layer_norm`] does.
    pub fn layer_norm(&self, x: Value, weight: Value, bias: Value, epsilon: f64) -> Result<Value> {
        self.apply_one(Norm { epsilon, centres: true }, &[x, weight, bias])
    }

    /// `x / sqrt(mean(x^2) + epsilon) * weight` along the last axis.
    ///
    /// # Errors
    /// Fails as [`tensor_ops::rms_norm`] does.
    pub fn rms_norm(&self, x: Value, weight: Value, epsilon: f64) -> Result<Value> {
        self.apply_one(Norm { epsilon, centres: false }, &[x, weight])
    }
}

impl Gradient for Softmax {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        Ok(each([node.widened()?.softmax(self.axis, self.log)?]))
    }
}

impl Gradient for Norm {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        node.widened()?.norm(*self).map(each)
    }
}

impl Backprop<'_, '_> {
    fn softmax(&self, axis: usize, log: bool) -> Result<Value> {
        let (f, y, g) = (self.f, self.output(), self.gradient());
        let total = |x: Value| f.reduce_keeping(Sum, x, 1 << axis);
        if log {
            let all = total(g)?;
            f.sub(g, self.if_used(all, f.mul(f.exp(y)?, all)?)?)
        } else {
            // Halved, the difference of two gradients fits.
            let half_mean = f.mul(total(f.mul(g, y)?)?, 0.5)?;
            self.if_used(g, f.mul(f.mul(y, f.sub(f.mul(g, 0.5)?, half_mean)?)?, 2.0)?)
        }
    }

    fn norm(&self, op @ Norm { epsilon, centres }: Norm) -> Result<Vec<Value>> {
        let (f, x, g) = (self.f, self.inputs[0], self.gradient());
        let mean = |x: Value| f.reduce_last(Mean, x);
        // The forward op finds this without a square that overflows.
        let (dtype, width) = (f.dtype(x)?, f.shape(self.inputs[1])?);
        let plain = [x, f.full(&width[..], dtype, 1.0)?, f.full(&width[..], dtype, 0.0)?];
        let unit = f.apply_one(op, &plain[..self.inputs.len()])?;
        // With d for the root of the variance plus epsilon, s = d - epsilon / d. That is solved for d,
        // in units of a size that keeps its squares in range.
        let most = if dtype == DType::F64 { f64::MAX } else { f32::MAX.into() };
        // A term of s may be twice the largest element, times the root of the width.
        let room = 4.0 * (width[0].bound().isqrt() + 1).next_power_of_two() as f64;
        let mut small = f.mul(x, 1.0 / room)?;
        if centres {
            small = f.sub(small, f.mul(mean(x)?, 1.0 / room)?)?;
        }
        let s = f.minimum(f.mul(mean(f.mul(small, unit)?)?, room)?, most)?;
        let size = f.detach(f.maximum(s, epsilon.sqrt())?)?;
        let (s, floor) = (f.div(s, size)?, f.div(2.0 * epsilon.sqrt(), size)?);
        let twice = f.add(s, f.sqrt(f.add(f.mul(s, s)?, f.mul(floor, floor)?)?)?)?;
        let factor = f.div(f.div(2.0, twice)?, size)?;
        let (for_weight, scaled) = (f.mul(g, unit)?, f.mul(g, self.inputs[1])?);
        let along = mean(f.mul(scaled, unit)?)?;
        let centred = if centres { f.sub(scaled, mean(scaled)?)? } else { scaled };
        Ok(vec![f.mul(f.sub(centred, f.mul(unit, along)?)?, factor)?, for_weight, g])
    }
}
