//! The matrix product, with what a pass has fused into it.

use tensor_blas::Activation;
use tensor_blas::raw::{Packing, Product, result_shape};
use tensor_core::Result;
use tensor_core::backend::{Layout, RawView};
use tensor_core::op::{Queueing, Results, operands};

use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, Operands};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;

/// `activation(scale * a b + bias) + residual`. Its operands are `a`, `b`, and the addends that it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Matmul {
    pub scale: f64,
    pub bias: bool,
    pub activation: Option<Activation>,
    pub residual: bool,
    /// Whether each run packs `b`, so that the result has the bits that it would have with a constant there.
    pub packs_first: bool,
}

impl Matmul {
    /// The product alone.
    pub const PLAIN: Matmul =
        Matmul { scale: 1.0, bias: false, activation: None, residual: false, packs_first: false };

    /// `a` and `b`, then the bias and the residual.
    fn operands<T: Copy>(&self, inputs: &[T]) -> ([T; 2], Option<T>, Option<T>) {
        let bias = self.bias.then(|| inputs[2]);
        ([inputs[0], inputs[1]], bias, self.residual.then(|| inputs[inputs.len() - 1]))
    }

    fn product<'a>(&self, inputs: &[RawView<'a>], packing: Option<Packing>) -> Product<'a> {
        let ([a, b], bias, residual) = self.operands(inputs);
        Product { a, b, packing, scale: self.scale, bias, activation: self.activation, residual }
    }
}

// SAFETY: `Product::run` checks its operands, and writes the whole of the destination.
unsafe impl Operation for Matmul {
    fn name(&self) -> &str {
        "matmul"
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let ([a, b], ..) = self.operands(inputs);
        results.push(a.dtype, &[&result_shape(a, b)?])
    }

    fn writes_any_strides(&self) -> bool {
        true
    }

    fn packs(&self) -> Option<usize> {
        Some(1)
    }

    fn work_bytes(&self, largest: &Operands<'_>) -> Result<usize> {
        let [out] = operands(largest.outputs)?;
        let product = self.product(largest.inputs, largest.packing);
        let layout = Layout::contiguous(product.b.shape())?;
        let (bytes, product) = product
            .packing_first(&layout, out.device())
            .filter(|_| self.packs_first)
            .unwrap_or((0, product));
        Ok(product.scratch_bound(out, largest.varying)?.saturating_add(bytes))
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        let [out] = operands(launch.outputs)?;
        let run = if self.packs_first { Product::run_packing } else { Product::run };
        // SAFETY: a launch's inputs are written, and the op never works in place, so `out` is apart.
        unsafe { run(&self.product(launch.inputs, launch.packing), out, launch.work) }
    }

    fn describe(&self, operands: &[String]) -> String {
        let ([a, b], bias, residual) = self.operands(&Vec::from_iter(operands));
        let mut text = format!("matmul({a}, {b})");
        text.extend((self.scale != 1.0).then(|| format!(" * {}", self.scale)));
        text.extend(bias.map(|bias| format!(" + {bias}")));
        if let Some(function) = self.activation {
            text = format!("{function:?}({text})").to_lowercase();
        }
        text.extend(residual.map(|residual| format!(" + {residual}")));
        text
    }
}
