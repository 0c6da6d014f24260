//! Dividing a product between cuBLASLt and our own kernels.
//!
//! cuBLASLt gets only what it computes as the CPU does. Its GELU is the tanh form and its ReLU may
//! lose a NaN, so every activation is ours. It reads no operand when the scale is zero, which would
//! hide a NaN. It may round a half product before it adds a matrix to it. It cannot multiply f32 by a
//! half type, or take a scale that f32 cannot hold.

use tensor_core::{DType, Device, Result};
use tensor_cuda::Cuda;

use super::epilogue;
use super::gemm::{Gemm, MOST_CALLS, Workspace};
use super::library::Library;
use super::product::{self, Matrix, Product, is_half};
use crate::backend::{BATCH_RANK, Problem};
use crate::cpu::scale_fits;

/// cuBLASLt's workspace must be aligned to this, and scratch is only to 64.
const ALIGN: usize = 256;
/// About the most that the f32 sums of a half product take.
const MOST_SUMS: usize = 32 << 20;

/// The parts of the scratch. They depend on sizes and types alone, and never shrink as a size grows.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    workspace: usize,
    sums: usize,
}

impl Needs {
    pub fn of(cuda: &Cuda, problem: &Problem<'_>) -> Needs {
        if !suits_library(problem) {
            return Needs::default();
        }
        let [m, _, n] = problem.sizes;
        let result = (problem.batch.iter().product::<usize>() * m * n)
            .saturating_mul(problem.a.dtype.size().max(size_of::<f32>()));
        // NVIDIA's advice. A small product has no use for more than 16 partial results.
        let advised = if cuda.properties().compute_capability.0 >= 9 { 32 << 20 } else { 4 << 20 };
        let workspace = result.saturating_mul(16).clamp(64 << 10, advised).next_multiple_of(ALIGN);
        let one_row = n.saturating_mul(size_of::<f32>());
        let sums = if sums_apart(problem) { result.min(MOST_SUMS.max(one_row)) } else { 0 };
        Needs { workspace, sums }
    }

    pub fn bytes(self) -> usize {
        if self.workspace == 0 { 0 } else { (ALIGN + self.workspace).saturating_add(self.sums) }
    }
}

fn suits_library(problem: &Problem<'_>) -> bool {
    problem.a.dtype == problem.b.dtype && problem.sizes[1] > 0
}

/// Whether the sums may go to the scratch, because the destination would round them too early.
fn sums_apart(problem: &Problem<'_>) -> bool {
    let Problem { a, bias, activation, residual, accumulate, .. } = problem;
    is_half(a.dtype)
        && (bias.is_some() || activation.is_some() || residual.is_some() || *accumulate)
}

/// Fails if the product needs cuBLASLt and cannot have it.
pub(super) fn check(cuda: &Cuda, problem: &Problem<'_>) -> Result<()> {
    if suits_library(problem) { Library::of(cuda, problem.device).map(drop) } else { Ok(()) }
}

/// Makes the device's handle to cuBLASLt, which the first product would otherwise do.
///
/// # Errors
/// Fails if the device is not a CUDA device, or if the library is missing.
pub fn load_cublaslt(device: &Device) -> Result<()> {
    Library::of(Cuda::of(device)?, device).map(drop)
}

/// Loads every kernel that a product of this type may need. cuBLASLt can refuse
/// any shape, so our own product is always among them.
pub(super) fn prepare(cuda: &Cuda, problem: &Problem<'_>) -> Result<()> {
    product::prepare(cuda, problem.a.dtype)?;
    epilogue::prepare(cuda, problem.c.dtype)
}

/// # Safety
/// As for [`BlasKernels::matmul`](crate::backend::BlasKernels::matmul).
pub(super) unsafe fn multiply(cuda: &Cuda, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
    let product = Product::new(problem);
    if !suits_library(problem)
        || product.scale == 0.0
        || !scale_fits(product.scale, problem.a.dtype)
    {
        // SAFETY: `product` has the problem's own matrices, and our kernels need no scratch.
        return unsafe { product.multiply(cuda) };
    }
    let (needs, library) = (Needs::of(cuda, problem), Library::of(cuda, problem.device)?);
    let start = scratch.map_addr(|address| address.next_multiple_of(ALIGN));
    let workspace = Workspace { ptr: start, bytes: needs.workspace };
    let attempt = |gemm: Option<Gemm>| match gemm {
        // SAFETY: each call's matrices are the problem's or the scratch's, and `Needs::bytes` left
        // room to align the workspace.
        Some(gemm) => unsafe { library.multiply(cuda, problem, &gemm, workspace) },
        None => Ok(false),
    };
    // SAFETY: each part is inside the product, and has no more rows than the scratch has sums for.
    // `finish` comes after the call that wrote its sums, on the same stream.
    unsafe {
        if attempt(Gemm::fused(&product))? {
            return Ok(());
        }
        if sums_apart(problem) && product.count() <= MOST_CALLS {
            let [m, _, n] = product.sizes;
            let (ptr, strides) = (start.wrapping_add(needs.workspace), [n as isize, 1]);
            let sums = Matrix { ptr, dtype: DType::F32, strides, batch_strides: [0; BATCH_RANK] };
            let rows = needs.sums / (n * size_of::<f32>());
            for index in 0..product.count() {
                for first in (0..m).step_by(rows) {
                    let part = product.part(index, first, rows.min(m - first));
                    match attempt(Gemm::plain(&part, sums))? {
                        true => epilogue::finish(cuda, &part, sums)?,
                        false => part.multiply(cuda)?,
                    }
                }
            }
            return Ok(());
        }
        let holds_sums = !is_half(product.c.dtype) && !product.accumulate;
        if holds_sums && attempt(Gemm::plain(&product, product.c))? {
            return epilogue::finish(cuda, &product, product.c);
        }
        product.multiply(cuda)
    }
}

/// # Safety
/// As for [`Product::run_to_f32`](crate::raw::Product::run_to_f32), whose checked problem this is.
pub(crate) unsafe fn sum_in_library(
    problem: &Problem<'_>,
    ptr: *mut u8,
    bytes: usize,
) -> Result<bool> {
    let (cuda, product) = (Cuda::of(problem.device)?, Product::new(problem));
    let Some(gemm) = Gemm::plain(&product, product.c) else { return Ok(false) };
    // SAFETY: the call's matrices are the problem's, and no other caller has a problem of these types.
    unsafe {
        Library::of(cuda, problem.device)?.multiply(cuda, problem, &gemm, Workspace { ptr, bytes })
    }
}
