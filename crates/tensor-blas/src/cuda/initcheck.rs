//! Letting compute-sanitizer's initcheck see which memory cuBLASLt writes.
//!
//! On sm_90, initcheck reports reads of a result that cuBLASLt has written. The likely cause is that it does not
//! notice stores through tensor maps.

use std::sync::OnceLock;

use tensor_core::backend::{Backend, Layout, RawView};
use tensor_core::{Device, Result};
use tensor_cuda::Cuda;
use tensor_cuda::cudarc::driver::sys::cuMemsetD8Async;

use super::gemm::{Gemm, Workspace};
use super::product::joined;

/// If `TENSOR_CUDA_INITCHECK` is set, fills all that `gemm` will overwrite. The value is NaN, so an
/// element that cuBLASLt skips still shows in the result.
///
/// # Safety
/// The workspace and the result of `gemm` are writable on `device`, whose backend `cuda` is.
pub(super) unsafe fn fill_outputs(
    cuda: &Cuda,
    device: &Device,
    gemm: &Gemm,
    workspace: Workspace,
) -> Result<()> {
    static WANTED: OnceLock<bool> = OnceLock::new();
    if !WANTED.get_or_init(|| std::env::var_os("TENSOR_CUDA_INITCHECK").is_some()) {
        return Ok(());
    }
    // SAFETY: these are the workspace's own bytes.
    cuda.enqueue("matmul", |stream| unsafe {
        cuMemsetD8Async(workspace.ptr as u64, 0xff, workspace.bytes, stream).result()
    })?;
    let d = gemm.d.matrix;
    if gemm.c.is_some_and(|c| c.matrix.ptr == d.ptr) {
        return Ok(());
    }
    let shape = joined(gemm.d.stored, gemm.batch);
    let repeated = Layout::strided(&shape, &shape.map(|_| 0))?;
    let result = Layout::strided(&shape, &joined(d.strides, d.batch_strides))?;
    let view = |ptr, layout| RawView::new(ptr, d.dtype, layout, device);
    // SAFETY: the source is the workspace's first element, which is aligned and has just been written.
    // The other layout reaches exactly the elements of the result, which is apart from the workspace.
    unsafe { cuda.copy(view(workspace.ptr, &repeated), view(d.ptr, &result)) }
}
