//! Intel's MKL: CBLAS, and its extensions for batches, packed weights and half types.

use std::ffi::{c_char, c_int};
use std::path::Path;

use anyhow::Result;
use tensor_core::DType::{Bf16, F16, F32, F64};
use tensor_core::{Device, Element, Scratch};

use super::cblas::{AS_IS, Cblas, Gemm, ROW_MAJOR, TRANSPOSED, sizes};
use super::library::{Library, string};
use super::{Kernel, Peer, Product};
use crate::cases::Form;

pub const NAME: &str = "MKL";

const PACKED: c_int = 151;
const MATRIX_A: c_int = 161;
const MATRIX_B: c_int = 162;

type PackedSize = unsafe extern "C" fn(c_int, c_int, c_int, c_int) -> usize;
type Pack<T> =
    unsafe extern "C" fn(c_int, c_int, c_int, c_int, c_int, c_int, T, *const T, c_int, *mut T);
type PackHalf =
    unsafe extern "C" fn(c_int, c_int, c_int, c_int, c_int, c_int, *const u16, c_int, *mut u16);
#[rustfmt::skip]
type Compute<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, *const T, c_int, *const T, c_int, T, *mut T, c_int,
);
#[rustfmt::skip]
type Batch<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, c_int, c_int, c_int, T, *const T, c_int, c_int, *const T, c_int, c_int,
    T, *mut T, c_int, c_int, c_int,
);

struct Mkl {
    cblas: Cblas,
    library: Library,
}

pub fn load(peers: &Path) -> Result<Box<dyn Peer>> {
    let folder = peers.join("mkl");
    // SAFETY: the files are MKL and its OpenMP runtime, and these are its signatures. The version
    // leaves the buffer's last zero alone.
    unsafe {
        Library::open(&folder, "lib/libiomp5.so")?;
        let library = Library::open(&folder, "lib/libmkl_rt.so.3")?;
        let version: unsafe extern "C" fn(*mut c_char, c_int) =
            library.function("MKL_Get_Version_String")?;
        let threads: unsafe extern "C" fn() -> c_int = library.function("MKL_Get_Max_Threads")?;
        let mut text = [0; 256];
        version(text.as_mut_ptr(), 255);
        let details = format!("{}, threads: {}", string(text.as_ptr()), threads());
        Ok(Box::new(Mkl { cblas: Cblas::new(NAME, details, library, "")?, library }))
    }
}

impl Peer for Mkl {
    fn name(&self) -> &'static str {
        NAME
    }

    fn details(&self) -> String {
        self.cblas.details()
    }

    fn widens_halves(&self) -> bool {
        true
    }

    unsafe fn matmul(&self, product: Product) -> Result<Option<Kernel<'_>>> {
        let case = product.case;
        // SAFETY: the caller's promise, and the routines are those of the operands' type.
        unsafe {
            match (case.activations, case.weights, case.form, case.batch) {
                (F32, F32, Form::Packed, 1) => self.packed::<f32>("cblas_sgemm", product),
                (F64, F64, Form::Packed, 1) => self.packed::<f64>("cblas_dgemm", product),
                (F32, F32, Form::Stored | Form::Transposed, 2..) => self.batch(product),
                (F16, F16, _, 1) => self.half("cblas_gemm_f16f16f32", product),
                (Bf16, Bf16, _, 1) => self.half("cblas_gemm_bf16bf16f32", product),
                _ => return self.cblas.matmul(product),
            }
            .map(Some)
        }
    }
}

/// How gemm is to read B, and B's leading dimension.
fn reading(product: &Product) -> (c_int, c_int) {
    let [_, k, n] = sizes(product);
    if product.case.form == Form::Transposed { (TRANSPOSED, k) } else { (AS_IS, n) }
}

/// Each method is as unsafe as [`Peer::matmul`], and `gemm` names the routine of the operands' type.
impl Mkl {
    /// Room for a packed B, from the allocator that our packed weights come from.
    unsafe fn room(&self, gemm: &str, [m, k, n]: [c_int; 3]) -> Result<Scratch> {
        // SAFETY: this is its signature.
        let bytes = unsafe {
            let size: PackedSize = self.library.function(&format!("{gemm}_pack_get_size"))?;
            // It is not told the layout, and a row-major B is a column-major A.
            size(MATRIX_B, m, n, k).max(size(MATRIX_A, n, m, k))
        };
        Ok(Scratch::new(&Device::cpu(), bytes)?)
    }

    unsafe fn packed<T: Element>(&self, gemm: &str, product: Product) -> Result<Kernel<'static>> {
        let ([m, k, n], (a, b, c)) = (sizes(&product), product.matrices::<T>(0));
        let (one, zero) = (1.cast(), 0.cast());
        // SAFETY: the caller's promise; these are the signatures, and the kernel owns the packed B.
        unsafe {
            let pack: Pack<T> = self.library.function(&format!("{gemm}_pack"))?;
            let compute: Compute<T> = self.library.function(&format!("{gemm}_compute"))?;
            let mut packed = self.room(gemm, [m, k, n])?;
            pack(ROW_MAJOR, MATRIX_B, AS_IS, m, n, k, one, b, n, packed.as_mut_ptr().cast());
            Ok(Box::new(move || {
                let b = packed.as_mut_ptr().cast();
                compute(ROW_MAJOR, AS_IS, PACKED, m, n, k, a, k, b, n, zero, c, n);
            }))
        }
    }

    unsafe fn half(&self, gemm: &str, product: Product) -> Result<Kernel<'static>> {
        let ([m, k, n], (a, b, c)) = (sizes(&product), product.matrices::<u16>(0));
        // SAFETY: the caller's promise, with a C of f32; these are the signatures, and the kernel
        // owns the packed B.
        unsafe {
            if product.case.form != Form::Packed {
                let gemm: Gemm<u16, f32> = self.library.function(gemm)?;
                let (how, stride) = reading(&product);
                return Ok(Box::new(move || {
                    gemm(ROW_MAJOR, AS_IS, how, m, n, k, 1.0, a, k, b, stride, 0.0, c.cast(), n);
                }));
            }
            let pack: PackHalf = self.library.function(&format!("{gemm}_pack"))?;
            let compute: Gemm<u16, f32> = self.library.function(&format!("{gemm}_compute"))?;
            let mut packed = self.room(gemm, [m, k, n])?;
            pack(ROW_MAJOR, MATRIX_B, AS_IS, m, n, k, b, n, packed.as_mut_ptr().cast());
            Ok(Box::new(move || {
                let b = packed.as_mut_ptr().cast();
                compute(ROW_MAJOR, AS_IS, PACKED, m, n, k, 1.0, a, k, b, n, 0.0, c.cast(), n);
            }))
        }
    }

    #[rustfmt::skip]
    unsafe fn batch(&self, product: Product) -> Result<Kernel<'static>> {
        let ([m, k, n], (a, b, c)) = (sizes(&product), product.matrices::<f32>(0));
        let ((how, stride), count) = (reading(&product), product.case.batch.try_into()?);
        // SAFETY: the caller's promise, with operands of f32; this is the signature.
        unsafe {
            let gemm: Batch<f32> = self.library.function("cblas_sgemm_batch_strided")?;
            Ok(Box::new(move || gemm(
                ROW_MAJOR, AS_IS, how, m, n, k, 1.0, a, k, m * k, b, stride, k * n,
                0.0, c, n, m * n, count,
            )))
        }
    }
}
