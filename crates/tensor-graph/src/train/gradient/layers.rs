//! The rules of products, reductions, norms and rotary embedding.

use tensor_core::{DType, Result, bail};
use tensor_ops::__private::Op;
use tensor_ops::backend::Reduction::{self, Mean, Product, Sum};

use super::{Rule, kept_shape};
use crate::node::{Kind, Slice, View};
use crate::{Dim, Value};

impl Rule<'_, '_> {
    pub(super) fn matmul(&self) -> Result<Vec<Value>> {
        let (f, [mut a, mut b], mut g) = (self.f, [self.inputs[0], self.inputs[1]], self.gradient);
        let (a_shape, b_shape) = (f.shape(a)?, f.shape(b)?);
        let is_transpose = matches!(&f.module.borrow().nodes[b.index].kind, Kind::View(View::Permute(axes)) if axes == &[1, 0]);
        if b_shape.len() == 1 {
            (b, g) = (f.unsqueeze(b, 1)?, f.unsqueeze(g, f.shape(g)?.len())?);
        }
        if a_shape.len() == 1 {
            (a, g) = (f.unsqueeze(a, 0)?, f.unsqueeze(g, f.shape(g)?.len() - 1)?);
        }
        let for_a = f.sum_to(f.matmul(g, f.t(b)?)?, &f.shape(a)?)?;
        // One tall product sums over the batch as it goes.
        if b_shape.len() <= 2 && a_shape.len() > 2 {
            let rows = Dim::product(&a_shape[..a_shape.len() - 1]);
            let flat = |x: Value| f.reshape(x, [rows, f.shape(x)?[a_shape.len() - 1]]);
            (a, g) = (flat(a)?, flat(g)?);
        }
        // The gradient of transposed weights is made in their own order, for the update to read.
        let for_b = if is_transpose { f.t(f.matmul(f.t(g)?, a)?)? } else { f.matmul(f.t(a)?, g)? };
        let for_b = f.sum_to(for_b, &f.shape(b)?)?;
        let shaped =
            |x: Value, shape: Vec<Dim>| if shape.len() == 1 { f.reshape(x, shape) } else { Ok(x) };
        Ok(vec![shaped(for_a, a_shape)?, shaped(for_b, b_shape)?])
    }

    pub(super) fn reduction(&self, reduction: Reduction, axes: u8) -> Result<Value> {
        let (f, x) = (self.f, self.inputs[0]);
        let (shape, dtype) = (f.shape(x)?, f.dtype(x)?);
        let kept = |x: Value| f.reshape(x, kept_shape(&shape, axes));
        let (g, total) = (kept(self.gradient)?, |x: Value| f.reduce_keeping(Sum, x, axes));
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
                let chosen = f.cast(f.eq(x, kept(self.output)?)?, dtype)?;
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

    pub(super) fn softmax(&self, axis: usize, log: bool) -> Result<Value> {
        let Rule { f, output: y, gradient: g, .. } = *self;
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

    pub(super) fn norm(&self, epsilon: f64) -> Result<Vec<Value>> {
        let (f, x, g, centres) = (self.f, self.inputs[0], self.gradient, self.inputs.len() == 3);
        let mean = |x: Value| f.reduce_last(Mean, x);
        // The forward op finds this without a square that overflows.
        let (dtype, width) = (f.dtype(x)?, f.shape(self.inputs[1])?);
        let plain = [x, f.full(&width[..], dtype, 1.0)?, f.full(&width[..], dtype, 0.0)?];
        let unit = f.add_op(Kind::Op(Op::Norm { epsilon }), &plain[..self.inputs.len()])?;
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

    pub(super) fn rotary(&self, interleaved: bool) -> Result<Vec<Value>> {
        let (f, [x, cos, sin], g) = (self.f, [0, 1, 2].map(|i| self.inputs[i]), self.gradient);
        let (axis, table) = (f.shape(x)?.len() - 1, f.shape(cos)?);
        let (pairs, step) = (table[table.len() - 1], if interleaved { 2 } else { 1 });
        let halves = |x: Value| {
            let half = |first: Dim| f.take_slice(x, Slice { axis, first, step }, pairs);
            Result::<_>::Ok((half(Dim::ZERO)?, half(if interleaved { Dim::ONE } else { pairs })?))
        };
        let ((a, b), (for_a, for_b)) = (halves(x)?, halves(g)?);
        Ok(vec![
            f.add_op(Kind::Op(Op::Rotary { interleaved }), &[g, cos, f.neg(sin)?])?,
            f.add(f.mul(for_a, a)?, f.mul(for_b, b)?)?,
            f.sub(f.mul(for_b, a)?, f.mul(for_a, b)?)?,
        ])
    }
}
