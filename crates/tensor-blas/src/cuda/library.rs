//! Calls to cuBLASLt. cudarc's safe wrapper is not used: it keeps a workspace that nothing counts,
//! asks for heuristics at every call, and always allows TF32.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, OnceLock, PoisonError};

use tensor_core::{DType, Device, Error, ErrorKind, Result};
use tensor_cuda::__private::InContext;
use tensor_cuda::Cuda;
use tensor_cuda::cudarc::cublaslt::result::{self, CublasError};
use tensor_cuda::cudarc::cublaslt::sys::{
    self, cublasComputeType_t as Compute, cublasLtMatmulDescAttributes_t as Operation,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasLtMatrixLayoutAttribute_t as Shape,
    cublasLtReductionScheme_t as Reduction, cublasStatus_t as Status, cudaDataType,
};

use super::gemm::{Gemm, Side, Workspace};
use super::initcheck;
use super::product::is_half;
use crate::PlanCache;
use crate::backend::Problem;

static CUBLASLT: tensor_cuda::__private::Library = tensor_cuda::__private::Library::new(
    "cuBLASLt",
    &["cublasLt"],
    "cublasLtGetVersion cublasLtCreate cublasLtDestroy cublasLtMatrixLayoutCreate \
     cublasLtMatrixLayoutSetAttribute cublasLtMatrixLayoutDestroy cublasLtMatmulDescCreate \
     cublasLtMatmulDescSetAttribute cublasLtMatmulDescDestroy cublasLtMatmulPreferenceCreate \
     cublasLtMatmulPreferenceSetAttribute cublasLtMatmulPreferenceDestroy \
     cublasLtMatmulAlgoGetHeuristic cublasLtMatmul",
    "It comes with the CUDA toolkit, and with pip's nvidia-cublas (for CUDA 12, nvidia-cublas-cu12)",
);

/// One of cuBLASLt's objects, and the function that destroys it.
struct Owned<T>(*mut T, unsafe fn(*mut T) -> Status);

// SAFETY: cuBLASLt's objects belong to no thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: threads may share a handle, and layouts that nothing changes. An operation is locked.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and is not used again.
        unsafe { (self.1)(self.0) };
    }
}

/// A device's handle.
pub(super) struct Library {
    handle: InContext<Owned<sys::cublasLtContext>>,
}

/// The descriptors of one call, and the algorithm that the heuristic chose for it.
struct Plan {
    /// It holds the bias's address, so it is locked from setting that until the call has returned.
    operation: Mutex<Owned<sys::cublasLtMatmulDescOpaque_t>>,
    layouts: [Owned<sys::cublasLtMatrixLayoutOpaque_t>; 4],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

impl Library {
    pub fn of<'a>(cuda: &Cuda, device: &'a Device) -> Result<&'a Library> {
        // In a forked child this fails, so that no lock of the parent's is waited for.
        CUBLASLT.require("matmul")?;
        let slot = device.attachments().get_or_init(OnceLock::<Library>::new);
        if let Some(library) = slot.get() {
            return Ok(library);
        }
        let handle = Owned(call(cuda, |_| result::create_handle())?, sys::cublasLtDestroy);
        let library = Library { handle: cuda.in_context(handle) };
        Ok(slot.get_or_init(|| library))
    }

    /// Queues the product. Returns `false`, having done nothing, if cuBLASLt has no algorithm for it.
    ///
    /// # Safety
    /// `gemm` came from `problem`, and its matrices and the workspace are valid on the device. The
    /// size of the workspace follows from the problem.
    pub unsafe fn multiply(
        &self,
        cuda: &Cuda,
        problem: &Problem<'_>,
        gemm: &Gemm,
        workspace: Workspace,
    ) -> Result<bool> {
        let make = || call(cuda, |_| self.plan(gemm, problem.tf32, workspace.bytes));
        let plan = PlanCache::of(problem.device).get_or_make(problem, gemm.variant(), make)?;
        let Some(plan) = &*plan else { return Ok(false) };
        // SAFETY: the product is about to overwrite the workspace and its result, on this device.
        unsafe { initcheck::fill_outputs(cuda, problem.device, gemm, workspace) }?;

        let doubles = [gemm.scale, if gemm.c.is_some() { 1.0 } else { 0.0 }];
        let singles = doubles.map(|x| x as f32);
        let [alpha, beta]: [*const c_void; 2] = match gemm.a.matrix.dtype {
            DType::F64 => doubles.each_ref().map(|x| ptr::from_ref(x).cast()),
            _ => singles.each_ref().map(|x| ptr::from_ref(x).cast()),
        };
        let operation = plan.operation.lock().unwrap_or_else(PoisonError::into_inner);
        let [a_layout, b_layout, c_layout, d_layout] = plan.layouts.each_ref().map(|x| x.0);
        call(cuda, |stream| {
            set_bias(&operation, gemm)?;
            for first in (0..gemm.batch.iter().product()).step_by(gemm.batch[0]) {
                let [a, b, c, d] = sides(gemm).map(|x| x.matrix.at(&gemm.batch, first).ptr.cast());
                // SAFETY: `first` is inside the batch. The plan is for these layouts and alignments, and
                // for a workspace of this size. The scalars are read before the call returns.
                let outcome = unsafe {
                    result::matmul(
                        self.handle.0,
                        operation.0,
                        alpha,
                        beta,
                        a,
                        a_layout,
                        b,
                        b_layout,
                        c,
                        c_layout,
                        d,
                        d_layout,
                        &plan.algorithm,
                        workspace.ptr.cast(),
                        workspace.bytes,
                        stream,
                    )
                };
                match outcome {
                    Err(error) if first == 0 && is_refusal(error) => return Ok(false),
                    outcome => outcome?,
                }
            }
            Ok(true)
        })
    }

    fn plan(&self, gemm: &Gemm, tf32: bool, workspace: usize) -> Result<Option<Plan>, CublasError> {
        let operation = operation(gemm, tf32)?;
        let [a, b, c, d] = sides(gemm).map(|side| layout(&side, gemm.batch[0]));
        let layouts = [a?, b?, c?, d?];
        let preference = Owned(result::create_matmul_pref()?, sys::cublasLtMatmulPreferenceDestroy);
        let set = sys::cublasLtMatmulPreferenceSetAttribute;
        set_attribute(
            set,
            &preference,
            Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
            workspace as u64,
        )?;
        // Every scheme adds partial sums in a fixed order. All but one keep them in the result's type.
        let scheme = match is_half(gemm.d.matrix.dtype) {
            true => Reduction::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
            false => Reduction::CUBLASLT_REDUCTION_SCHEME_MASK,
        } as u32;
        set_attribute(
            set,
            &preference,
            Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
            scheme,
        )?;
        let alignments = [
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            Preference::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ];
        for (which, side) in alignments.into_iter().zip(sides(gemm)) {
            set_attribute(set, &preference, which, side.alignment())?;
        }
        let [a, b, c, d] = layouts.each_ref().map(|layout| layout.0);
        // SAFETY: each handle is held by an `Owned` that outlives the call.
        let best = unsafe {
            result::get_matmul_algo_heuristic(self.handle.0, operation.0, a, b, c, d, preference.0)
        };
        match best {
            Err(error) if is_refusal(error) => Ok(None),
            best => {
                Ok(Some(Plan { operation: Mutex::new(operation), layouts, algorithm: best?.algo }))
            }
        }
    }
}

/// Whether cuBLASLt has declined a problem, and not failed at it. It may do so even with an algorithm
/// that its heuristic chose.
fn is_refusal(CublasError(status): CublasError) -> bool {
    matches!(status, Status::CUBLAS_STATUS_NOT_SUPPORTED | Status::CUBLAS_STATUS_ARCH_MISMATCH)
}

/// With no addend, `c` is `d`, and is not read.
fn sides(gemm: &Gemm) -> [Side; 4] {
    [gemm.a, gemm.b, gemm.c.unwrap_or(gemm.d), gemm.d]
}

fn operation(
    gemm: &Gemm,
    tf32: bool,
) -> Result<Owned<sys::cublasLtMatmulDescOpaque_t>, CublasError> {
    let (compute, scalars) = match gemm.a.matrix.dtype {
        DType::F64 => (Compute::CUBLAS_COMPUTE_64F, DType::F64),
        DType::F32 if tf32 => (Compute::CUBLAS_COMPUTE_32F_FAST_TF32, DType::F32),
        _ => (Compute::CUBLAS_COMPUTE_32F, DType::F32),
    };
    let operation = result::create_matmul_desc(compute, data_type(scalars))?;
    let operation = Owned(operation, sys::cublasLtMatmulDescDestroy);
    let set = sys::cublasLtMatmulDescSetAttribute;
    // `CUBLAS_OP_N` is 0 and `CUBLAS_OP_T` is 1.
    set_attribute(
        set,
        &operation,
        Operation::CUBLASLT_MATMUL_DESC_TRANSA,
        i32::from(gemm.a.transposed),
    )?;
    set_attribute(
        set,
        &operation,
        Operation::CUBLASLT_MATMUL_DESC_TRANSB,
        i32::from(gemm.b.transposed),
    )?;
    if gemm.bias.is_some() {
        let epilogue = sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS as u32;
        set_attribute(set, &operation, Operation::CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
    }
    // The heuristic looks at its alignment.
    set_bias(&operation, gemm)?;
    Ok(operation)
}

fn set_bias(
    operation: &Owned<sys::cublasLtMatmulDescOpaque_t>,
    gemm: &Gemm,
) -> Result<(), CublasError> {
    let which = Operation::CUBLASLT_MATMUL_DESC_BIAS_POINTER;
    let set = |bias| set_attribute(sys::cublasLtMatmulDescSetAttribute, operation, which, bias);
    gemm.bias.map_or(Ok(()), set)
}

fn layout(
    side: &Side,
    count: usize,
) -> Result<Owned<sys::cublasLtMatrixLayoutOpaque_t>, CublasError> {
    let [rows, columns] = side.stored.map(|size| size as u64);
    let layout = result::create_matrix_layout(
        data_type(side.matrix.dtype),
        rows,
        columns,
        side.leading as i64,
    )?;
    let layout = Owned(layout, sys::cublasLtMatrixLayoutDestroy);
    let (set, step) = (sys::cublasLtMatrixLayoutSetAttribute, side.matrix.batch_strides[0] as i64);
    set_attribute(set, &layout, Shape::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count as i32)?;
    set_attribute(set, &layout, Shape::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, step)?;
    Ok(layout)
}

fn set_attribute<T, Which, Value>(
    set: unsafe fn(*mut T, Which, *const c_void, usize) -> Status,
    object: &Owned<T>,
    which: Which,
    value: Value,
) -> Result<(), CublasError> {
    // SAFETY: the object is live, and cuBLASLt refuses a value that is not the attribute's size.
    unsafe { set(object.0, which, ptr::from_ref(&value).cast(), size_of::<Value>()) }.result()
}

fn data_type(dtype: DType) -> cudaDataType {
    match dtype {
        DType::F64 => cudaDataType::CUDA_R_64F,
        DType::F16 => cudaDataType::CUDA_R_16F,
        DType::Bf16 => cudaDataType::CUDA_R_16BF,
        _ => cudaDataType::CUDA_R_32F,
    }
}

/// Runs calls to cuBLASLt in the device's context.
fn call<R>(
    cuda: &Cuda,
    calls: impl FnOnce(sys::cudaStream_t) -> Result<R, CublasError>,
) -> Result<R> {
    let CublasError(status) = match cuda.enqueue("matmul", |stream| Ok(calls(stream.cast())))? {
        Ok(outcome) => return Ok(outcome),
        Err(error) => error,
    };
    // The status does not say whether an earlier kernel's fault is the cause. The driver does.
    cuda.call("matmul", || cuda.stream().synchronize())?;
    // SAFETY: the library is loaded, since one of its calls failed, and this one takes no argument.
    let version = unsafe { sys::cublasLtGetVersion() };
    let (properties, full) = (cuda.properties(), status == Status::CUBLAS_STATUS_ALLOC_FAILED);
    let (ordinal, (major, minor)) = (properties.ordinal, properties.driver_version);
    let message = format!(
        "matmul: cuBLASLt {}.{} failed with {status:?} on cuda:{ordinal}, whose driver supports CUDA {major}.{minor}",
        version / 10000,
        version / 100 % 100
    );
    Err(Error::new(if full { ErrorKind::OutOfMemory } else { ErrorKind::Backend }, message))
}
