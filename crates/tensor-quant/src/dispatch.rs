//! Finding a device's kernels, and handing them to `tensor-blas` as those of a format.

use tensor_blas::backend::{PackedGather, Problem};
use tensor_blas::raw::PackedFormat;
use tensor_core::backend::RawView;
use tensor_core::{Device, Result, bail};

use crate::backend::{Dequantize, QuantKernels};
use crate::format::Format;
use crate::panels::Panels;

pub(crate) fn kernels<'a>(op: &str, device: &'a Device) -> Result<&'a dyn QuantKernels> {
    #[cfg(feature = "cuda")]
    if let Some(cuda) = device.backend::<tensor_cuda::Cuda>() {
        return Ok(cuda);
    }
    match device.as_cpu() {
        Some(cpu) => Ok(cpu),
        None => bail!(
            Unsupported,
            "{op}: {device} has no kernels for quantised weights: those run on a CPU, and on CUDA with the \
             feature `cuda` of tensor-quant"
        ),
    }
}

/// A format, as packed weights refer to it.
pub(crate) struct Quantised(Format);

impl Quantised {
    pub fn of(format: Format) -> &'static Quantised {
        use Format::*;
        static ALL: [Quantised; Format::ALL.len()] = [
            Quantised(Q8_0),
            Quantised(Q4_0),
            Quantised(Q4_1),
            Quantised(Q5_0),
            Quantised(Q5_1),
            Quantised(Q4_K),
            Quantised(Q5_K),
            Quantised(Q6_K),
        ];
        &ALL[format as usize]
    }

    /// The panels of weights that exist, and whose shape has therefore been checked.
    fn panels(&self, [k, n]: [usize; 2]) -> Panels {
        Panels { format: self.0, k, n }
    }

    fn weights_of(&self, problem: &Problem<'_>) -> Panels {
        self.panels([problem.sizes[1], problem.sizes[2]])
    }
}

// SAFETY: each device's kernels write the whole of their results, and read a destination only to accumulate.
unsafe impl PackedFormat for Quantised {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn scratch_bytes(&self, problem: &Problem<'_>) -> Result<usize> {
        kernels("matmul", problem.device)?.scratch_bytes(self.weights_of(problem), problem)
    }

    fn prepare(&self, largest: &Problem<'_>) -> Result<()> {
        kernels("matmul", largest.device)?.prepare(self.weights_of(largest), Some(largest))
    }

    unsafe fn matmul(&self, problem: &Problem<'_>, scratch: *mut u8) -> Result<()> {
        // SAFETY: the problem's `b` is this format's panels, of the problem's `k` and `n`.
        unsafe {
            kernels("matmul", problem.device)?.matmul(self.weights_of(problem), problem, scratch)
        }
    }

    fn prepare_gather(&self, largest: &PackedGather<'_>) -> Result<()> {
        kernels("gather", largest.out.device())?.prepare(self.panels(largest.shape), None)
    }

    unsafe fn gather(&self, args: &PackedGather<'_>) -> Result<()> {
        let PackedGather { weights, shape, indices, out, .. } = *args;
        let args = Dequantize { panels: self.panels(shape), weights, indices: Some(indices), out };
        // SAFETY: the fields of the two kinds of arguments mean the same.
        unsafe { kernels("gather", out.device())?.dequantize(&args) }
    }

    unsafe fn unpack(&self, weights: *const u8, to: RawView<'_>) -> Result<()> {
        let (panels, columns) =
            (self.panels([to.shape()[0], to.shape()[1]]), to.layout().permute(&[1, 0])?);
        let args = Dequantize { panels, weights, indices: None, out: to.with_layout(&columns) };
        // SAFETY: the transpose of `to` has a row for each column of the weights.
        unsafe { kernels("dequantize", to.device())?.dequantize(&args) }
    }
}
