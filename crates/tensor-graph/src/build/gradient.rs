//! Adding an op together with its gradient rule.

use std::any::Any;

use tensor_core::Result;

use super::backprop::Backprop;
use super::function::Function;
use crate::ir::{AnyOp, Operation, Value};

/// An op's rule for reverse-mode gradients. [`Function::apply`] takes no op without one.
pub trait Gradient {
    /// Adds the nodes that compute the gradient with respect to each operand, and returns those, with
    /// `None` for zero. Operands past the end of the list get zero. A gradient may have a wider float
    /// type than its operand, and a shape that the operand broadcasts to: it is then summed and cast.
    ///
    /// # Errors
    /// Fails, saying why, if the op has no derivative that it can build.
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>>;

    /// Whether the first of those gradients includes [`Backprop::so_far`], and so takes its place. An op
    /// that reads only a part of its operand saves memory that way. That gradient must then have the
    /// operand's own shape.
    fn accumulates(&self) -> bool {
        false
    }
}

/// Finds the rule of an op whose type is known only to the function itself.
type FindRule = fn(&dyn Operation) -> Option<&dyn Gradient>;

fn find_rule<O: Operation + Gradient>(op: &dyn Operation) -> Option<&dyn Gradient> {
    Some((op as &dyn Any).downcast_ref::<O>()?)
}

/// The rule that `op` was applied with.
#[cfg(feature = "train")]
pub(crate) fn rule_of(op: &AnyOp) -> Option<&dyn Gradient> {
    op.rule?.downcast_ref::<FindRule>()?(&**op)
}

impl Function<'_> {
    /// Adds a node that runs `op` on up to 16 inputs, and returns each of its results. This is how another
    /// crate adds an op: see [`op`](crate::op).
    ///
    /// # Errors
    /// Fails for more inputs, or where the op's shape rule does.
    pub fn apply<O: Operation + Gradient>(&self, op: O, inputs: &[Value]) -> Result<Vec<Value>> {
        let mut op = AnyOp::new(op);
        op.rule = Some(const { &(find_rule::<O> as FindRule) });
        self.add_op(op, inputs)
    }

    /// [`Function::apply`] for an op of one result.
    pub(crate) fn apply_one(
        &self,
        op: impl Operation + Gradient,
        inputs: &[Value],
    ) -> Result<Value> {
        Ok(self.apply(op, inputs)?[0])
    }

    /// Adds an op of one result that has no operands, and so passes on no gradient.
    pub(crate) fn add_source(&self, op: impl Operation) -> Result<Value> {
        Ok(self.add_op(AnyOp::new(op), &[])?[0])
    }
}

/// A gradient for each of the first operands.
pub(super) fn each(gradients: impl IntoIterator<Item = Value>) -> Vec<Option<Value>> {
    gradients.into_iter().map(Some).collect()
}
