//! Products through the CBLAS interface, which OpenBLAS, MKL and BLIS share.

use std::ffi::c_int;

use anyhow::{Context, Result};
use libloading::Library;
use tensor_core::{DType, Element};

use super::{Kernel, Product};
use crate::cases::Form;

const ROW_MAJOR: c_int = 101;
const AS_IS: c_int = 111;
const TRANSPOSED: c_int = 112;

#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);
#[rustfmt::skip]
type Gemv<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);

pub struct Cblas {
    single: (Gemm<f32>, Gemv<f32>),
    double: (Gemm<f64>, Gemv<f64>),
}

/// # Safety
/// `F` is the type of the function `name`, which is not called after `library` is dropped.
pub unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller's promise.
    Ok(*unsafe { library.get::<F>(name) }.with_context(|| format!("it has no {name}"))?)
}

impl Cblas {
    /// # Safety
    /// `library` is a CBLAS with 32-bit integers and `prefix` on its names, and outlives the result.
    pub unsafe fn new(library: &Library, prefix: &str) -> Result<Cblas> {
        let name = |routine| format!("{prefix}cblas_{routine}");
        // SAFETY: the caller's promise; these are CBLAS's signatures.
        unsafe {
            Ok(Cblas {
                single: (function(library, &name("sgemm"))?, function(library, &name("sgemv"))?),
                double: (function(library, &name("dgemm"))?, function(library, &name("dgemv"))?),
            })
        }
    }

    /// # Safety
    /// As for [`Peer::matmul`](super::Peer::matmul).
    pub unsafe fn matmul(&self, product: Product) -> Option<Kernel<'_>> {
        // SAFETY: the caller's promise, and the routines are those of the operands' type.
        unsafe {
            match (product.case.activations, product.case.weights, product.case.form) {
                (_, _, Form::Packed) => None,
                (DType::F32, DType::F32, _) => Some(kernel(self.single, product)),
                (DType::F64, DType::F64, _) => Some(kernel(self.double, product)),
                _ => None,
            }
        }
    }
}

/// # Safety
/// As for [`Cblas::matmul`], with operands of type `T`.
unsafe fn kernel<T: Element>(
    (gemm, gemv): (Gemm<T>, Gemv<T>),
    product: Product,
) -> Kernel<'static> {
    let Product { case, a, b, c } = product;
    let [m, k, n] = case.sizes.map(|size| c_int::try_from(size).expect("the cases are small"));
    let (one, zero) = (1.cast::<T>(), 0.cast::<T>());
    // One row of C is B's transpose times a vector, so gemv takes B the other way round.
    let (for_gemm, for_gemv, rows, columns) = match case.form {
        Form::Transposed => (TRANSPOSED, AS_IS, n, k),
        _ => (AS_IS, TRANSPOSED, k, n),
    };
    Box::new(move || {
        for i in 0..case.batch {
            // SAFETY: the caller's promise; each operand holds `batch` matrices of these sizes.
            unsafe {
                let a = a.cast::<T>().add(i * (m * k) as usize);
                let b = b.cast::<T>().add(i * (k * n) as usize);
                let c = c.cast::<T>().add(i * (m * n) as usize);
                if m == 1 {
                    gemv(ROW_MAJOR, for_gemv, rows, columns, one, b, columns, a, 1, zero, c, 1);
                } else {
                    gemm(ROW_MAJOR, AS_IS, for_gemm, m, n, k, one, a, k, b, columns, zero, c, n);
                }
            }
        }
    })
}
