//! Matrix products.

use tensor_core::op::{floats, same_type};
use tensor_core::{Result, bail};
use tensor_ops::__private::einsum::{Plan, Preparation};

use super::backprop::Backprop;
use super::function::Function;
use super::gradient::{Gradient, each};
use crate::ir::{Dim, Kind, Matmul, Value, View};

impl Function<'_> {
    /// The matrix product, by NumPy's rules. A program packs a `b` that is a constant matrix or a view
    /// of one, and does a following scale, bias, activation and residual in the same pass. The result has the type of `a`.
    ///
    /// # Errors
    /// Fails unless the shapes can be multiplied, and both hold one float type or `a` is f32 and
    /// `b` is f16 or bf16.
    pub fn matmul(&self, a: Value, b: Value) -> Result<Value> {
        self.apply_one(Matmul::PLAIN, &[a, b])
    }

    /// `x weight^T + bias`, for a `weight` of `[outputs, inputs]`.
    ///
    /// # Errors
    /// Fails as [`Function::matmul`] and [`Function::add`] do.
    pub fn linear(&self, x: Value, weight: Value, bias: impl Into<Option<Value>>) -> Result<Value> {
        let bias = bias.into();
        self.composite("linear", &Vec::from_iter([x, weight].into_iter().chain(bias)), &|| {
            if let ([.., given], [.., inputs]) = (&self.shape(x)?[..], &self.shape(weight)?[..])
                && given != inputs
            {
                bail!(Shape, "x has {given} inputs, and the weight takes {inputs}");
            }
            let product = self.matmul(x, self.t(weight)?)?;
            bias.map_or(Ok(product), |bias| self.add(product, bias))
        })
    }

    /// Einstein summation of one or two values of floats, in the notation of [`tensor_ops::einsum`].
    ///
    /// # Errors
    /// Fails if the equation is malformed or does not fit the operands, or unless they have one float type.
    pub fn einsum(&self, equation: &str, operands: &[Value]) -> Result<Value> {
        self.composite("einsum", operands, &|| {
            let shapes = operands.iter().map(|&x| self.shape(x)).collect::<Result<Vec<_>>>()?;
            let plan = Plan::new(equation, &Vec::from_iter(shapes.iter().map(Vec::as_slice)))?;
            let (first, last) = (operands[0], operands[operands.len() - 1]);
            floats(same_type(&*self.ty("einsum", first)?, &[&*self.ty("einsum", last)?])?)?;
            // A half type is rounded once.
            let (dtype, wide) =
                (self.dtype(first)?, |x| if plan.sums_first() { self.widened(x) } else { Ok(x) });
            let (first, last) = (wide(first)?, wide(last)?);
            let a = self.prepared(first, &plan.operands[0])?;
            let [of_a, of_b] = &plan.operands[..] else { return Ok(a) };
            let (a, b) = (
                self.reshape(a, of_a.shape)?,
                self.reshape(self.prepared(last, of_b)?, of_b.shape)?,
            );
            // With no batch, a constant is a matrix, which a program packs.
            let b = if of_b.shape[0] == Dim::ONE { self.squeeze(b, 0)? } else { b };
            let product =
                if of_a.shape[2] == Dim::ONE { self.mul(a, b)? } else { self.matmul(a, b)? };
            let product =
                if self.dtype(product)? == dtype { product } else { self.cast(product, dtype)? };
            self.permute(self.reshape(product, &plan.shape[..])?, &plan.order)
        })
    }

    /// An operand of `einsum`, with its axes in order.
    fn prepared(&self, mut x: Value, steps: &Preparation<Dim>) -> Result<Value> {
        for &[first, second] in &steps.diagonals {
            let indices =
                self.positions_along(self.shape(x)?.len(), first, self.size(x, first)?)?;
            x = self.squeeze(self.gather_elements(x, second, indices)?, second)?;
        }
        x = steps.squeezed.iter().try_fold(x, |x, &axis| self.squeeze(x, axis))?;
        if !steps.summed.is_empty() {
            x = self.sum(x, &steps.summed)?;
        }
        self.permute(x, &steps.order)
    }
}

impl Gradient for Matmul {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let (f, [mut a, mut b], mut g) =
            (node.f, [node.inputs[0], node.inputs[1]], node.gradient());
        let (a_shape, b_shape) = (f.shape(a)?, f.shape(b)?);
        let is_transpose = matches!(&f.module.borrow().nodes[b.edge.node].kind, Kind::View(View::Permute(axes)) if axes == &[1, 0]);
        let weight = is_transpose
            .then(|| f.module.borrow().value(f.module.borrow().nodes[b.edge.node].inputs[0]));
        let is_encoded = |x: &Value| matches!(&f.module.borrow().nodes[x.edge.node].kind, Kind::Constant(own) if own.is_encoded());
        // Gathering its rows dequantises a weight for this product alone, where a program would otherwise keep a plain copy.
        if let Some(weight) = weight.filter(is_encoded) {
            b = f.t(f.gather(weight, 0, f.positions(0, b_shape[1])?)?)?;
        }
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
        Ok(each([shaped(for_a, a_shape)?, shaped(for_b, b_shape)?]))
    }
}
