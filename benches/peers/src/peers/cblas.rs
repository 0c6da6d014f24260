//! Products through the CBLAS interface, which OpenBLAS, MKL and BLIS share.

use std::ffi::c_int;

use anyhow::Result;
use tensor_core::{DType, Element};

use super::library::Library;
use super::{Kernel, Peer, Product};
use crate::cases::Form;

pub const ROW_MAJOR: c_int = 101;
pub const AS_IS: c_int = 111;
pub const TRANSPOSED: c_int = 112;

#[rustfmt::skip]
pub type Gemm<T, C = T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, C, *const T, c_int, *const T, c_int, C, *mut C, c_int,
);
#[rustfmt::skip]
type Gemv<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, T, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);

pub struct Cblas {
    name: &'static str,
    details: String,
    single: (Gemm<f32>, Gemv<f32>),
    double: (Gemm<f64>, Gemv<f64>),
}

impl Cblas {
    /// # Safety
    /// `library` is a CBLAS with 32-bit integers and `prefix` on its names.
    pub unsafe fn new(
        name: &'static str,
        details: String,
        library: Library,
        prefix: &str,
    ) -> Result<Cblas> {
        let symbol = |routine| format!("{prefix}cblas_{routine}");
        // SAFETY: the caller's promise; these are CBLAS's signatures.
        unsafe {
            Ok(Cblas {
                name,
                details,
                single: (library.function(&symbol("sgemm"))?, library.function(&symbol("sgemv"))?),
                double: (library.function(&symbol("dgemm"))?, library.function(&symbol("dgemv"))?),
            })
        }
    }
}

impl Peer for Cblas {
    fn name(&self) -> &'static str {
        self.name
    }

    fn details(&self) -> String {
        self.details.clone()
    }

    unsafe fn matmul(&self, product: Product) -> Result<Option<Kernel<'_>>> {
        // SAFETY: the caller's promise, and the routines are those of the operands' type.
        Ok(unsafe {
            match (product.case.activations, product.case.weights, product.case.form) {
                (_, _, Form::Packed) => None,
                (DType::F32, DType::F32, _) => Some(kernel(self.single, product)),
                (DType::F64, DType::F64, _) => Some(kernel(self.double, product)),
                _ => None,
            }
        })
    }
}

pub fn sizes(product: &Product) -> [c_int; 3] {
    product.case.sizes.map(|size| c_int::try_from(size).expect("the cases are small"))
}

/// # Safety
/// As for [`Peer::matmul`], with operands of type `T`.
unsafe fn kernel<T: Element>(
    (gemm, gemv): (Gemm<T>, Gemv<T>),
    product: Product,
) -> Kernel<'static> {
    let (case, [m, k, n]) = (product.case, sizes(&product));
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
                let (a, b, c) = product.matrices::<T>(i);
                if m == 1 {
                    gemv(ROW_MAJOR, for_gemv, rows, columns, one, b, columns, a, 1, zero, c, 1);
                } else {
                    gemm(ROW_MAJOR, AS_IS, for_gemm, m, n, k, one, a, k, b, columns, zero, c, n);
                }
            }
        }
    })
}
