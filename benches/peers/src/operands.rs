//! The buffers that every contestant of a case works on, and the check of a result.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tensor_core::{DType, Device, Element, Float, Tensor, View};

use crate::cases::{Case, Form};
use crate::peers::Product;

/// Random operands, room for their product, and that product in f64. Tensors are 64-byte aligned.
pub struct Operands<A: Float, B: Float> {
    pub case: Case,
    pub a: Tensor<A>,
    b: Tensor<B>,
    pub c: RefCell<Tensor<A>>,
    want: Vec<f64>,
}

impl<A: Float, B: Float> Operands<A, B> {
    pub fn new(case: Case) -> Result<Self> {
        assert_eq!((case.activations, case.weights), (A::DTYPE, B::DTYPE));
        let (cpu, [m, k, n]) = (Device::cpu(), case.sizes);
        let shape = |matrix: [usize; 2]| {
            Vec::from_iter((case.batch > 1).then_some(case.batch).into_iter().chain(matrix))
        };
        let b_shape = shape(if case.form == Form::Transposed { [n, k] } else { [k, n] });
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut random = || rng.random_range(-1.0..1.0f64);
        let mut operands = Operands {
            case,
            a: Tensor::from_fn(&cpu, shape([m, k]), |_| random().cast())?,
            b: Tensor::from_fn(&cpu, b_shape, |_| random().cast())?,
            c: Tensor::from_fn(&cpu, shape([m, n]), |_| A::default())?.into(),
            want: Vec::new(),
        };
        let (a, b) = (operands.a.convert()?, operands.b().convert()?);
        operands.want = reference(case.sizes, a.as_slice()?, b.as_slice()?);
        Ok(operands)
    }

    /// B as `[k, n]`, however it is stored.
    pub fn b(&self) -> View<'_, B> {
        if self.case.form == Form::Transposed { self.b.t() } else { self.b.view() }
    }

    /// The addresses, which stay valid while `self` lives.
    pub fn product(&self) -> Product {
        let c = self.c.borrow_mut().as_mut_ptr().cast();
        Product { case: self.case, a: self.a.as_ptr().cast(), b: self.b.as_ptr().cast(), c }
    }

    /// Fills C with NaN, calls `multiply`, and compares each element with the reference.
    pub fn check(&self, multiply: impl FnOnce() -> Result<()>) -> Result<()> {
        self.c.borrow_mut().as_mut_slice()?.fill(f64::NAN.cast());
        multiply()?;
        // Half types accumulate in f32, then round once.
        let summing = 2.0 * self.case.sizes[1] as f64 * epsilon(self.case.plain().activations);
        for (index, (got, want)) in self.c.borrow().iter()?.zip(&self.want).enumerate() {
            let tolerance = summing + want.abs() * epsilon(A::DTYPE);
            let close = (got.cast::<f64>() - want).abs() <= tolerance;
            ensure!(close, "element {index} of the product is {got}, not {want}");
        }
        Ok(())
    }
}

fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => f64::EPSILON,
        DType::F16 => tensor_core::f16::EPSILON.into(),
        DType::Bf16 => tensor_core::bf16::EPSILON.into(),
        _ => f32::EPSILON.into(),
    }
}

fn reference([m, k, n]: [usize; 3], a: &[f64], b: &[f64]) -> Vec<f64> {
    let mut c = vec![0.0; a.len() / k * n];
    for (row, (sums, a_row)) in c.chunks_mut(n).zip(a.chunks(k)).enumerate() {
        for (x, b_row) in a_row.iter().zip(b[row / m * k * n..].chunks(n)) {
            sums.iter_mut().zip(b_row).for_each(|(sum, y)| *sum += x * y);
        }
    }
    c
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_takes_the_product_and_refuses_a_wrong_or_unwritten_one() -> Result<()> {
        let (activations, weights) = (DType::F32, DType::F32);
        let case =
            Case { activations, weights, batch: 2, sizes: [3, 5, 4], form: Form::Transposed };
        let operands = Operands::<f32, f32>::new(case)?;
        let multiply = |last_error: f32| {
            let mut c = operands.c.borrow_mut();
            tensor_blas::matmul_into(&operands.a, operands.b(), &mut *c)?;
            c[[1, 2, 3]] += last_error;
            Ok(())
        };
        operands.check(|| multiply(0.0))?;
        assert!(operands.check(|| Ok(())).unwrap_err().to_string().contains("is NaN"));
        assert!(operands.check(|| multiply(1e-5)).unwrap_err().to_string().contains("element 23"));
        Ok(())
    }
}
