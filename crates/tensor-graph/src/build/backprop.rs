//! What a gradient rule is given.

use tensor_core::{DType, Result};

use super::function::Function;
use crate::ir::{Value, is_half};

/// One node of the forward pass, while its [rule](crate::op::Gradient) adds the nodes of the backward pass.
#[derive(Debug)]
#[non_exhaustive]
pub struct Backprop<'a, 'm> {
    /// The function that the rule adds to.
    pub f: &'a Function<'m>,
    /// The node's operands.
    pub inputs: Vec<Value>,
    /// The node's results.
    pub outputs: Vec<Value>,
    /// The gradient with respect to each result. It is zeros for a result that none reaches.
    pub gradients: Vec<Value>,
    /// What the gradient of the first operand has been given so far, by the nodes after this one.
    pub so_far: Option<Value>,
}

impl Backprop<'_, '_> {
    /// The first result.
    pub fn output(&self) -> Value {
        self.outputs[0]
    }

    /// The gradient with respect to the first result.
    pub fn gradient(&self) -> Value {
        self.gradients[0]
    }

    /// The same node with half types as f32, so that a rule of many steps rounds once.
    ///
    /// # Errors
    /// Fails for a value from an unrelated module.
    pub fn widened(&self) -> Result<Self> {
        let widen = |all: &[Value]| all.iter().map(|&x| self.f.widened(x)).collect::<Result<_>>();
        Ok(Backprop {
            inputs: widen(&self.inputs)?,
            outputs: widen(&self.outputs)?,
            gradients: widen(&self.gradients)?,
            ..*self
        })
    }

    /// `share`, but 0 where that is NaN only because a gradient `g` of 0 met a slope that is not finite.
    /// So it is for an element that `if_else` or a slice leaves out.
    pub(crate) fn if_used(&self, g: Value, share: Value) -> Result<Value> {
        let f = self.f;
        f.if_else(f.or(f.ne(g, 0.0)?, f.eq(share, share)?)?, share, 0.0)
    }
}

/// What gradient rules share.
impl Function<'_> {
    /// `x`, as f32 if it is of a half type.
    pub(crate) fn widened(&self, x: Value) -> Result<Value> {
        if is_half(self.dtype(x)?) { self.cast(x, DType::F32) } else { Ok(x) }
    }

    /// `value` in the type and shape of `x`.
    pub(crate) fn filled_like(&self, x: Value, value: f64) -> Result<Value> {
        self.full(self.shape(x)?, self.dtype(x)?, value)
    }
}
