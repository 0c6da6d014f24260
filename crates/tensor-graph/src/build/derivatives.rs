//! The gradient rules of the elementwise functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use tensor_core::{Element, Result, bail};
use tensor_ops::__private::map::Map;
use tensor_ops::backend::Pointwise;

use super::backprop::Backprop;
use super::gradient::{Gradient, each};
use crate::ir::Value;

/// Past this size, the slope of each activation is exactly 0 or 1.
const FLAT: f64 = 1e4;

impl Gradient for Map {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        match self.0.function() {
            Some(function) => node.widened()?.pointwise(function),
            None => bail!(Unsupported, "a formula of several functions has no rule"),
        }
    }
}

impl Backprop<'_, '_> {
    fn pointwise(&self, function: Pointwise) -> Result<Vec<Option<Value>>> {
        let (f, y, g) = (self.f, self.output(), self.gradient());
        let (a, b) = (self.inputs[0], self.inputs[self.inputs.len() - 1]);
        let used = |share: Value| self.if_used(g, share);
        let shares = match function {
            Pointwise::Sign | Pointwise::Floor | Pointwise::Ceil | Pointwise::Round => vec![],
            Pointwise::FloorDiv => vec![],
            Pointwise::Cast(_) => vec![g],
            Pointwise::Neg => vec![f.neg(g)?],
            // From the result, so that the operand need not be kept, and can be fused away.
            Pointwise::Relu => vec![f.if_else(f.gt(y, 0.0)?, g, 0.0)?],
            Pointwise::Log => vec![used(f.div(g, a)?)?],
            Pointwise::Log1p => vec![used(f.div(g, f.add(a, 1.0)?)?)?],
            Pointwise::Add => vec![g, g],
            Pointwise::Sub => vec![g, f.neg(g)?],
            Pointwise::Mul => {
                let times = |x: Value| match self.literal(x) {
                    Some(number) if number.is_finite() => f.mul(g, x),
                    _ => used(f.mul(g, x)?),
                };
                vec![times(b)?, times(a)?]
            }
            Pointwise::Div => vec![used(f.div(g, b)?)?, used(f.neg(self.quotient(g, y, b)?)?)?],
            Pointwise::Rsqrt => vec![used(self.quotient(g, f.mul(y, -0.5)?, a)?)?],
            Pointwise::Pow => {
                // 0^0 is 1 for every base, and 0^b is 0 for every b above 0.
                let is_zero = f.eq(a, 0.0)?;
                let flat = f.and(is_zero, f.eq(b, 0.0)?)?;
                let slope = f.mul(b, f.pow(a, f.if_else(flat, 1.0, f.sub(b, 1.0)?)?)?)?;
                let (mut for_base, base) = (f.mul(g, slope)?, f.if_else(is_zero, 1.0, a)?);
                // A slope can overflow where the power does not, but not for these powers.
                if self.literal(b).is_none_or(|power| !(1.0..=16.0).contains(&power)) {
                    let is_right = f.or(is_zero, f.lt(f.abs(slope)?, f64::INFINITY)?)?;
                    for_base =
                        f.if_else(is_right, for_base, self.quotient(f.mul(g, b)?, y, base)?)?;
                }
                let for_power = f.mul(f.mul(g, f.log(base)?)?, f.if_else(is_zero, 0.0, y)?)?;
                vec![used(for_base)?, used(for_power)?]
            }
            Pointwise::Remainder => vec![g, used(f.neg(f.mul(g, f.floor_div(a, b)?)?)?)?],
            Pointwise::Atan2 => {
                // The point is scaled to a size of 1, so that its squares neither overflow nor vanish.
                let size = f.maximum(f.abs(a)?, f.abs(b)?)?;
                let (rise, run) = (f.div(a, size)?, f.div(b, size)?);
                let squares = f.add(f.mul(rise, rise)?, f.mul(run, run)?)?;
                let is_flat = f.or(f.eq(size, 0.0)?, f.is_inf(size)?)?;
                let share = |side: Value| {
                    used(f.if_else(is_flat, 0.0, self.quotient(g, f.div(side, squares)?, size)?)?)
                };
                vec![share(run)?, share(f.neg(rise)?)?]
            }
            Pointwise::LeakyRelu | Pointwise::Elu => {
                // At and below zero, the result is `b` times a curve of `a`.
                let (curve, slope) = match function {
                    Pointwise::Elu => (f.expm1(a)?, f.mul(b, f.exp(a)?)?),
                    _ => (a, b),
                };
                let above = f.gt(a, 0.0)?;
                let for_x = f.if_else(above, g, used(f.mul(g, slope)?)?)?;
                vec![for_x, f.if_else(above, 0.0, used(f.mul(g, curve)?)?)?]
            }
            Pointwise::Minimum | Pointwise::Maximum => {
                // A tie is shared equally.
                let each = f.if_else(f.eq(a, b)?, f.mul(g, 0.5)?, g)?;
                vec![f.if_else(f.eq(a, y)?, each, 0.0)?, f.if_else(f.eq(b, y)?, each, 0.0)?]
            }
            Pointwise::IfElse => {
                return Ok(vec![None, Some(f.if_else(a, g, 0.0)?), Some(f.if_else(a, 0.0, g)?)]);
            }
            _ => vec![used(f.mul(g, self.slope(function)?)?)?],
        };
        Ok(each(shares))
    }

    /// `g y / divisor`, in the order that overflows only if the result does.
    fn quotient(&self, g: Value, y: Value, divisor: Value) -> Result<Value> {
        let (f, shrinks) = (self.f, self.f.gt(self.f.abs(divisor)?, 1.0)?);
        let (first, last) = (f.if_else(shrinks, divisor, 1.0)?, f.if_else(shrinks, 1.0, divisor)?);
        f.div(f.mul(g, f.div(y, first)?)?, last)
    }

    fn literal(&self, x: Value) -> Option<f64> {
        self.f.module.borrow().nodes[x.edge.node].literal().map(f64::from_scalar)
    }

    /// The derivative of a function of one operand.
    fn slope(&self, function: Pointwise) -> Result<Value> {
        let (f, mut x, y) = (self.f, self.inputs[0], self.output());
        if let Pointwise::Silu | Pointwise::Gelu | Pointwise::GeluTanh = function {
            x = f.clamp(x, -FLAT, FLAT)?;
        }
        let bell = |width: f64| f.exp(f.mul(f.mul(x, x)?, -width)?);
        // The derivative of x sigmoid(u), given x u'.
        let gated = |u: Value, x_slope: Value| {
            let gate = f.sigmoid(u)?;
            f.mul(gate, f.add(f.mul(f.sub(1.0, gate)?, x_slope)?, 1.0)?)
        };
        match function {
            Pointwise::Abs => f.sign(x),
            Pointwise::Sqrt => f.div(0.5, y),
            Pointwise::Exp => Ok(y),
            // One more than the result would have no digits far below zero.
            Pointwise::Expm1 => f.exp(x),
            Pointwise::Tan => f.add(f.mul(y, y)?, 1.0),
            Pointwise::Softplus => f.if_else(f.gt(x, 20.0)?, 1.0, f.sigmoid(x)?),
            Pointwise::HardSigmoid => f.mul(f.cast(f.lt(f.abs(x)?, 3.0)?, f.dtype(x)?)?, 1.0 / 6.0),
            Pointwise::HardSwish => {
                let between = f.add(f.div(x, 3.0)?, 0.5)?;
                f.if_else(f.le(x, -3.0)?, 0.0, f.if_else(f.ge(x, 3.0)?, 1.0, between)?)
            }
            Pointwise::Sin => f.cos(x),
            Pointwise::Cos => f.neg(f.sin(x)?),
            Pointwise::Tanh => f.sub(1.0, f.mul(y, y)?),
            Pointwise::Erf => f.mul(bell(1.0)?, FRAC_2_SQRT_PI),
            Pointwise::Sigmoid => f.mul(y, f.sub(1.0, y)?),
            Pointwise::Silu => gated(x, x),
            Pointwise::Gelu => {
                let twice_density = f.mul(bell(0.5)?, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?;
                let rest = f.add(f.erf(f.mul(x, FRAC_1_SQRT_2)?)?, f.mul(x, twice_density)?)?;
                f.mul(f.add(rest, 1.0)?, 0.5)
            }
            Pointwise::GeluTanh => {
                let linear = f.mul(x, SQRT_2 * FRAC_2_SQRT_PI)?;
                let cubic = f.mul(f.mul(f.mul(x, x)?, linear)?, 0.044715)?;
                gated(f.add(linear, cubic)?, f.add(linear, f.mul(cubic, 3.0)?)?)
            }
            _ => bail!(Unsupported, "it has no rule"),
        }
    }
}
