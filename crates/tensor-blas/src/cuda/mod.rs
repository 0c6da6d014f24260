//! Matmul on a CUDA device.
//!
//! `product` puts a problem in the form that the rest use, and `route` decides what cuBLASLt does of
//! it and what is left to `epilogue` or to `matmul.cuh`. `gemm` describes a call to cuBLASLt, and
//! `library` makes it.

mod epilogue;
mod gemm;
mod initcheck;
mod library;
mod product;
mod route;
mod vector;

use tensor_core::__private::Walk;
use tensor_core::backend::{Backend, Layout, RawView};
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Axes, Elements, Param, Source};
use tensor_cuda::Cuda;
use tensor_cuda::cudarc::driver::sys::cuMemsetD8Async;

use crate::backend::{BlasKernels, PackedGather, Problem, Variation};
pub use route::load_cublaslt;
pub(crate) use route::sum_in_library;

/// This crate's kernels.
pub static SOURCES: &[&Source] = &[
    &product::SINGLE,
    &product::DOUBLE,
    &epilogue::F32,
    &epilogue::F64,
    &epilogue::F16,
    &epilogue::BF16,
    &vector::VECTOR,
    &GATHER,
];

static GATHER: Source = Source::new("gather_columns.cu", include_str!("gather_columns.cu"));

/// Packed weights are columns of `k` elements, each padded to the 16 bytes that tensor cores need.
fn packed_column(dtype: DType, k: usize) -> Option<usize> {
    k.checked_next_multiple_of(16 / dtype.size())
}

// SAFETY: each route writes the whole destination, and reads it only to accumulate or after writing
// it. `pack` writes the padding as well as the elements.
unsafe impl BlasKernels for Cuda {
    fn scratch_bytes(&self, problem: &Problem<'_>) -> Result<usize> {
        route::check(self, problem)?;
        Ok(route::Needs::of(self, problem).bytes())
    }

    /// The scratch depends on no stride, and never shrinks as a size grows.
    fn scratch_bound(&self, largest: &Problem<'_>, _: &Variation) -> Result<usize> {
        route::prepare(self, largest)?;
        self.scratch_bytes(largest)
    }

    unsafe fn matmul(&self, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
        // SAFETY: the scratch has what `scratch_bytes` asked for, which are the route's `Needs`.
        unsafe { route::multiply(self, problem, scratch) }
    }

    fn packed_bytes(&self, dtype: DType, [k, n]: [usize; 2]) -> Option<usize> {
        packed_column(dtype, k)?.checked_mul(n)?.checked_mul(dtype.size())
    }

    unsafe fn pack(&self, from: RawView<'_>, to: *mut u8) -> Result<usize> {
        let (dtype, k, n) = (from.dtype(), from.shape()[0], from.shape()[1]);
        let column = packed_column(dtype, k).expect("`packed_bytes` found that it fits");
        if from.layout().is_empty() {
            return Ok(column);
        }
        if column > k {
            // SAFETY: `to` is exclusive, and `packed_bytes` sized it for these `n` padded columns.
            self.enqueue("pack", |stream| unsafe {
                cuMemsetD8Async(to as u64, 0, column * n * dtype.size(), stream).result()
            })?;
        }
        let layout = Layout::strided(&[k, n], &[1, column as isize])?;
        // SAFETY: `from` is written, and the layout stays within the `n` padded columns of `to`.
        unsafe { self.copy(from, RawView::new(to, dtype, &layout, from.device())) }?;
        Ok(column)
    }

    unsafe fn unpack(&self, from: *const u8, column: usize, to: RawView<'_>) -> Result<()> {
        let layout = Layout::strided(to.shape(), &[1, column as isize])?;
        // SAFETY: `pack` wrote a matrix of this shape with this layout, and `to` is exclusive.
        unsafe { self.copy(RawView::new(from.cast_mut(), to.dtype(), &layout, to.device()), to) }
    }

    unsafe fn gather(&self, args: &PackedGather<'_>, column: usize) -> Result<()> {
        let PackedGather { weights, shape: [k, n], indices, out } = *args;
        let (from, along) =
            (Elements::new(weights.cast_mut(), out.dtype()), out.strides()[indices.shape().len()]);
        let places = Axes::of(&Walk::new(indices.shape(), [indices.strides(), out.strides()]));
        let [indices, out] = [indices, out].map(Elements::of);
        let params = [&out as &dyn Param, &along, &from, &column, &k, &n, &indices, &places];
        // SAFETY: these are the kernel's parameters. It writes each element of `out`, and reads only whole columns.
        unsafe { self.launch("gather", &GATHER, "gather_columns", places.count(), params) }
    }

    fn prepare_gather(&self) -> Result<()> {
        self.prepare("gather", &GATHER, "gather_columns")
    }

    unsafe fn dot(&self, a: RawView<'_>, b: RawView<'_>, out: RawView<'_>) -> Result<()> {
        // SAFETY: the trait gives written vectors of one length, and an exclusive `out`, on this card.
        unsafe { vector::dot(self, a, b, out) }
    }

    unsafe fn axpy(&self, scale: f64, x: RawView<'_>, y: RawView<'_>) -> Result<()> {
        // SAFETY: the trait gives written operands of one shape on this card, and an exclusive `y`.
        unsafe { vector::axpy(self, scale, x, y) }
    }
}
