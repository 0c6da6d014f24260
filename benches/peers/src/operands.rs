//! The buffers that every contestant of a case works on, and the check of a result.

use std::cell::RefCell;

use anyhow::{Result, bail};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tensor_core::{DType, Device, Element, Float, Tensor, View};

use crate::cases::{Case, Form};
use crate::peers::Product;

/// Random operands, room for their product, and that product in f64. They serve every form of one
/// case. Tensors are 64-byte aligned.
pub struct Operands<A: Float, B: Float> {
    case: Case,
    pub a: Tensor<A>,
    stored: Tensor<B>,
    transposed: Tensor<B>,
    pub c: RefCell<Tensor<A>>,
    /// The result of a peer that writes f32 where ours writes a half type.
    pub wide: RefCell<Tensor<f32>>,
    want: Vec<f64>,
}

#[derive(Debug, PartialEq)]
pub enum Accuracy {
    Full,
    /// The right product, but as if summed in a half type. This tells of the first bad element.
    Rough(String),
}

impl<A: Float, B: Float> Operands<A, B> {
    pub fn new(case: Case) -> Result<Self> {
        assert_eq!((case.activations, case.weights), (A::DTYPE, B::DTYPE));
        let (cpu, [m, k, n]) = (Device::cpu(), case.sizes);
        let shape = |matrix: [usize; 2]| {
            Vec::from_iter((case.batch > 1).then_some(case.batch).into_iter().chain(matrix))
        };
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut random = || rng.random_range(-1.0..1.0f64);
        let a: Tensor<A> = Tensor::from_fn(&cpu, shape([m, k]), |_| random().cast())?;
        let stored: Tensor<B> = Tensor::from_fn(&cpu, shape([k, n]), |_| random().cast())?;
        Ok(Operands {
            case,
            want: reference(case.sizes, a.convert()?.as_slice()?, stored.convert()?.as_slice()?),
            transposed: stored.t().convert()?,
            stored,
            a,
            c: tensor_fill::zeros(&cpu, shape([m, n]))?.into(),
            wide: tensor_fill::zeros(&cpu, shape([m, n]))?.into(),
        })
    }

    /// B as `[k, n]`, however it is stored.
    pub fn b(&self, form: Form) -> View<'_, B> {
        if form == Form::Transposed { self.transposed.t() } else { self.stored.view() }
    }

    /// The addresses, which stay valid while `self` lives.
    pub fn product<C: Float>(&self, form: Form, c: &RefCell<Tensor<C>>) -> Product {
        let b = if form == Form::Transposed { &self.transposed } else { &self.stored };
        Product {
            case: Case { form, ..self.case },
            a: self.a.as_ptr().cast(),
            b: b.as_ptr().cast(),
            c: c.borrow_mut().as_mut_ptr().cast(),
        }
    }

    /// Fills `c` with NaN, calls `multiply`, and compares each element with the reference.
    pub fn check<C: Float>(
        &self,
        c: &RefCell<Tensor<C>>,
        multiply: impl FnOnce() -> Result<()>,
    ) -> Result<Accuracy> {
        c.borrow_mut().as_mut_slice()?.fill(f64::NAN.cast());
        multiply()?;
        let got = c.borrow().convert::<f64>()?;
        let pairs = got.as_slice()?.iter().zip(&self.want);
        // Half types accumulate in f32, then round once.
        let summing = 2.0 * self.case.sizes[1] as f64 * epsilon(self.case.plain().activations);
        let rounding = epsilon(A::DTYPE);
        let bad = pairs.clone().enumerate().find(|(_, (got, want))| {
            got.is_nan() || (*got - *want).abs() > summing + want.abs() * rounding
        });
        let Some((index, (got, want))) = bad else { return Ok(Accuracy::Full) };
        let fault = format!("element {index} of the product is {got}, not {want}");
        let error = pairs.map(|(got, want)| (got - want).powi(2)).sum::<f64>().sqrt();
        let norm = self.want.iter().map(|want| want * want).sum::<f64>().sqrt();
        if size_of::<B>() == 2 && error <= 0.02 * norm {
            return Ok(Accuracy::Rough(fault));
        }
        bail!(fault)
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
    use tensor_core::f16;

    use super::*;

    /// Checks our own product, once `spoil` has changed its last element.
    fn check<T: Float>(spoil: fn(f64) -> f64) -> Result<Accuracy> {
        let (activations, weights, form) = (T::DTYPE, T::DTYPE, Form::Transposed);
        let case =
            Case { activations, weights, batch: 2, sizes: [3, 5, 4], form, against_sgemv: false };
        let operands = Operands::<T, T>::new(case)?;
        assert!(operands.check(&operands.c, || Ok(())).unwrap_err().to_string().contains("is NaN"));
        operands.check(&operands.c, || {
            let mut c = operands.c.borrow_mut();
            tensor_blas::matmul_into(&operands.a, operands.b(form), &mut *c)?;
            c[[1, 2, 3]] = spoil(c[[1, 2, 3]].cast()).cast();
            Ok(())
        })
    }

    #[test]
    fn the_check_takes_the_product_and_refuses_a_wrong_or_unwritten_one() -> Result<()> {
        assert_eq!(check::<f32>(|x| x)?, Accuracy::Full);
        assert!(check::<f32>(|x| x + 1e-5).unwrap_err().to_string().contains("element 23"));
        Ok(())
    }

    #[test]
    fn a_half_product_is_rough_when_a_little_off_and_refused_when_far_off() -> Result<()> {
        assert_eq!(check::<f16>(|x| x)?, Accuracy::Full);
        assert!(matches!(check::<f16>(|x| x + 0.01)?, Accuracy::Rough(_)));
        assert!(check::<f16>(|x| x + 0.5).is_err());
        assert!(check::<f16>(|_| f64::NAN).is_err());
        Ok(())
    }
}
