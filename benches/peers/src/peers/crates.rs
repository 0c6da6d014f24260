//! The crates `gemm`, `faer` and `matrixmultiply`. None has packed weights.

use anyhow::Result;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};
use rayon::prelude::*;
use tensor_core::DType::{F16, F32, F64};
use tensor_core::{Element, f16};

use super::{Kernel, Peer, Product};
use crate::cases::Form;

pub struct Gemm;
pub struct Faer;
pub struct MatrixMultiply;

/// Multiplies the matrices at one index of the batch, on a number of threads. It is as unsafe as
/// [`Peer::matmul`], and the operands must have the type that it was made for.
type Multiply = unsafe fn(&Product, usize, usize);

impl Product {
    /// The strides of B as `[k, n]`.
    fn b_strides(&self) -> [isize; 2] {
        let [_, k, n] = self.case.sizes.map(|size| size as isize);
        if self.case.form == Form::Transposed { [1, k] } else { [n, 1] }
    }
}

/// The three, by name.
pub fn load(threads: usize) -> [(&'static str, anyhow::Result<Box<dyn Peer>>); 3] {
    let pool = start_rayon(threads);
    let on_rayon = |peer: Box<dyn Peer>| match &pool {
        Ok(()) => Ok(peer),
        Err(error) => Err(anyhow::anyhow!("{error}")),
    };
    [
        ("gemm", on_rayon(Box::new(Gemm))),
        ("faer", on_rayon(Box::new(Faer))),
        ("matrixmultiply", Ok(Box::new(MatrixMultiply))),
    ]
}

/// The caller joins the pool, which spares these crates the slow way into rayon from outside.
fn start_rayon(threads: usize) -> Result<()> {
    Ok(rayon::ThreadPoolBuilder::new().num_threads(threads).use_current_thread().build_global()?)
}

/// A batch is shared out whole products at a time, which is faster than splitting each.
///
/// # Safety
/// As for [`Multiply`].
unsafe fn on_rayon(multiply: Multiply, product: Product) -> Kernel<'static> {
    let threads = rayon::current_num_threads();
    Box::new(move || {
        let (product, batch) = (&product, 0..product.case.batch);
        // SAFETY: the caller's promise, and each index has a C of its own.
        let run = |index, threads| unsafe { multiply(product, index, threads) };
        if threads > 1 && batch.len() >= threads {
            batch.into_par_iter().for_each(|index| run(index, 1));
        } else {
            batch.for_each(|index| run(index, threads));
        }
    })
}

impl Peer for Gemm {
    fn name(&self) -> &'static str {
        "gemm"
    }

    fn details(&self) -> String {
        format!("0.19.0 with x86-v4 and f16, threads: {}", rayon::current_num_threads())
    }

    unsafe fn matmul(&self, product: Product) -> Result<Option<Kernel<'_>>> {
        let multiply: Multiply =
            match (product.case.activations, product.case.weights, product.case.form) {
                (_, _, Form::Packed) => return Ok(None),
                (F32, F32, _) => by_gemm::<f32>,
                (F64, F64, _) => by_gemm::<f64>,
                (F16, F16, _) => by_gemm::<f16>,
                _ => return Ok(None),
            };
        // SAFETY: the caller's promise, and the types agree.
        Ok(Some(unsafe { on_rayon(multiply, product) }))
    }
}

#[rustfmt::skip]
unsafe fn by_gemm<T: Element>(product: &Product, index: usize, threads: usize) {
    let ([m, k, n], (a, b, c)) = (product.case.sizes, product.matrices::<T>(index));
    let [down, across] = product.b_strides();
    let threads =
        if threads > 1 { gemm::Parallelism::Rayon(threads) } else { gemm::Parallelism::None };
    // SAFETY: as for `Multiply`.
    unsafe {
        gemm::gemm(
            m, n, k, c, 1, n as isize, false, a, 1, k as isize, b, across, down,
            0.cast(), 1.cast(), false, false, false, threads,
        );
    }
}

impl Peer for Faer {
    fn name(&self) -> &'static str {
        "faer"
    }

    fn details(&self) -> String {
        format!("0.24.4 with AVX-512, threads: {}", rayon::current_num_threads())
    }

    unsafe fn matmul(&self, product: Product) -> Result<Option<Kernel<'_>>> {
        let multiply: Multiply =
            match (product.case.activations, product.case.weights, product.case.form) {
                (_, _, Form::Packed) => return Ok(None),
                (F32, F32, _) => by_faer::<f32>,
                (F64, F64, _) => by_faer::<f64>,
                _ => return Ok(None),
            };
        // SAFETY: the caller's promise, and the types agree.
        Ok(Some(unsafe { on_rayon(multiply, product) }))
    }
}

/// faer is built for column-major results, so it gets the transpose of the whole product.
unsafe fn by_faer<T: Element + ComplexField>(product: &Product, index: usize, threads: usize) {
    let ([m, k, n], (a, b, c)) = (product.case.sizes, product.matrices::<T>(index));
    let [down, across] = product.b_strides();
    // SAFETY: as for `Multiply`.
    let (a, b, c) = unsafe {
        (
            MatRef::from_raw_parts(a, k, m, 1, k as isize),
            MatRef::from_raw_parts(b, n, k, across, down),
            MatMut::from_raw_parts_mut(c, n, m, 1, n as isize),
        )
    };
    let threads = if threads > 1 { Par::rayon(threads) } else { Par::Seq };
    faer::linalg::matmul::matmul(c, Accum::Replace, b, a, 1.cast::<T>(), threads);
}

impl Peer for MatrixMultiply {
    fn name(&self) -> &'static str {
        "matrixmultiply"
    }

    fn details(&self) -> String {
        let threads = std::env::var("MATMUL_NUM_THREADS").unwrap_or("its default".into());
        format!("0.3.11 with AVX-512, threads: {threads} (it uses at most 4)")
    }

    unsafe fn matmul(&self, product: Product) -> Result<Option<Kernel<'_>>> {
        use matrixmultiply::{dgemm, sgemm};
        // SAFETY: the caller's promise, and the routines are those of the operands' type.
        Ok(unsafe {
            match (product.case.activations, product.case.weights, product.case.form) {
                (_, _, Form::Packed) => None,
                (F32, F32, _) => Some(by_matrixmultiply(sgemm, product)),
                (F64, F64, _) => Some(by_matrixmultiply(dgemm, product)),
                _ => None,
            }
        })
    }
}

#[rustfmt::skip]
type Strided<T> = unsafe fn(
    usize, usize, usize, T, *const T, isize, isize, *const T, isize, isize, T, *mut T, isize, isize,
);

/// # Safety
/// As for [`Peer::matmul`], with operands of type `T`.
unsafe fn by_matrixmultiply<T: Element>(gemm: Strided<T>, product: Product) -> Kernel<'static> {
    let ([m, k, n], [down, across]) = (product.case.sizes, product.b_strides());
    let (one, zero) = (1.cast(), 0.cast());
    Box::new(move || {
        for (a, b, c) in (0..product.case.batch).map(|index| product.matrices(index)) {
            // SAFETY: each of the three matrices has these sizes and strides, and holds `T`s.
            unsafe { gemm(m, k, n, one, a, k as _, 1, b, down, across, zero, c, n as _, 1) };
        }
    })
}
