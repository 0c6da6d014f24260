//! Rotary position embedding.

use tensor_core::Result;
use tensor_ops::__private::rotary::Rotary;
use tensor_ops::Pairing;

use super::backprop::Backprop;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::{Dim, Slice, Value};

impl Function<'_> {
    /// Turns each pair of the last axis by the angles whose `cos` and `sin` are `[.., pairs]`.
    ///
    /// # Errors
    /// Fails if those do not fit `x` or each other.
    pub fn rotary(&self, x: Value, cos: Value, sin: Value, pairing: Pairing) -> Result<Value> {
        let [dtype, tables] = [x, cos].map(|x| self.ty("rotary", x).map(|ty| ty.dtype));
        self.apply_one(Rotary::new(pairing, dtype?, tables?)?, &[x, cos, sin])
    }
}

impl Gradient for Rotary {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (node, interleaved) = (node.widened()?, self.pairing() == Pairing::Interleaved);
        let (f, [x, cos, sin], g) = (node.f, [0, 1, 2].map(|i| node.inputs[i]), node.gradient());
        let (axis, table) = (f.shape(x)?.len() - 1, f.shape(cos)?);
        let (pairs, step) = (table[table.len() - 1], if interleaved { 2 } else { 1 });
        let halves = |x: Value| {
            let half = |first: Dim| f.take_slice(x, Slice { axis, first, step }, pairs);
            Result::<_>::Ok((half(Dim::ZERO)?, half(if interleaved { Dim::ONE } else { pairs })?))
        };
        let ((a, b), (for_a, for_b)) = (halves(x)?, halves(g)?);
        Ok(each([
            f.rotary(g, cos, f.neg(sin)?, self.pairing())?,
            f.add(f.mul(for_a, a)?, f.mul(for_b, b)?)?,
            f.sub(f.mul(for_b, a)?, f.mul(for_a, b)?)?,
        ]))
    }
}
