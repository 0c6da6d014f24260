//! Ops that rescale each row by what they find in it.

use tensor_core::backend::{RawView, Work};
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Param, Source};
use tensor_cuda::Cuda;

use super::chunk::Strip;
use super::tiles::{Form, Rows, Tiling};
use super::typed::{ForFloats, typed};
use crate::backend::{CudaKernel, NormArgs, SoftmaxArgs};

/// An op's sources, in the order of [`Form`].
struct Kernels {
    op: &'static str,
    /// The name of the one kernel in each source.
    kernel: &'static str,
    forms: [ForFloats; 3],
}

macro_rules! kernels {
    ($op:literal, $kernel:literal, $header:literal, $setting:literal) => {
        kernels!($op, $kernel, $header, $setting, "packed" PACKED, "strided" STRIDED, "long" LONG)
    };
    ($op:literal, $kernel:literal, $header:literal, $setting:literal, $($name:literal $form:ident),+) => {
        Kernels {
            op: $op,
            kernel: $kernel,
            forms: [$(typed!(
                floats concat!($op, " ", $name),
                $header,
                concat!("#define ", $setting, "\n#define FORM ", stringify!($form))
            )),+],
        }
    };
}

static SOFTMAX: Kernels = kernels!("softmax", "softmax", "softmax.cuh", "LOG false");
static LOG_SOFTMAX: Kernels = kernels!("log_softmax", "softmax", "softmax.cuh", "LOG true");
static LAYER_NORM: Kernels = kernels!("layer_norm", "normalize", "norm.cuh", "CENTRES true");
static RMS_NORM: Kernels = kernels!("rms_norm", "normalize", "norm.cuh", "CENTRES false");

impl Kernels {
    fn source(&'static self, form: Form, dtype: DType) -> &'static Source {
        self.forms[form as usize].of(dtype)
    }

    fn sources(&'static self) -> impl Iterator<Item = &'static Source> {
        self.forms.iter().flat_map(|typed| &typed.0)
    }

    /// Loads all that rows of up to `len` can need. They take no work memory.
    fn prepare(&'static self, cuda: &Cuda, dtype: DType, len: usize) -> Result<usize> {
        for &form in Form::up_to(dtype, len) {
            cuda.prepare(self.op, self.source(form, dtype), self.kernel)?;
        }
        Ok(0)
    }
}

fn softmax_kernels(args: &SoftmaxArgs<'_>) -> &'static Kernels {
    if args.log { &LOG_SOFTMAX } else { &SOFTMAX }
}

impl CudaKernel for SoftmaxArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        SOFTMAX.sources().chain(LOG_SOFTMAX.sources()).collect()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        softmax_kernels(self).prepare(cuda, self.x.dtype(), self.x.shape()[self.axis])
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let (kernels, Tiling { rows, form, grid, .. }) =
            (softmax_kernels(self), Tiling::new(cuda, &self.rows()));
        let source = kernels.source(form, self.x.dtype());
        // SAFETY: the rows are the kernel's one parameter, and they walk this call's `x` and `out`. The
        // tiling has chosen a form that suits their alignment, and the shared memory for that form.
        unsafe { cuda.launch_grid(kernels.op, source, kernels.kernel, grid, [&rows]) }
    }
}

/// Mirrors the struct of this name in `norm.cuh`.
#[repr(C)]
struct Norm {
    rows: Rows,
    weight: Strip,
    bias: Strip,
    epsilon: f64,
    len: f64,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for Norm {}

fn norm_kernels(args: &NormArgs<'_>) -> &'static Kernels {
    if args.bias.is_some() { &LAYER_NORM } else { &RMS_NORM }
}

impl CudaKernel for NormArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        LAYER_NORM.sources().chain(RMS_NORM.sources()).collect()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        norm_kernels(self).prepare(cuda, self.x.dtype(), self.weight.shape()[0])
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let (kernels, Tiling { rows, chunks, mut form, grid }) =
            (norm_kernels(self), Tiling::new(cuda, &self.rows()));
        let strip = |view: RawView<'_>| chunks.strip(view, view.strides()[0]);
        // An RMS norm does not use the bias.
        let (weight, bias) = (strip(self.weight), strip(self.bias.unwrap_or(self.weight)));
        if form == Form::Packed && !(weight.is_aligned() && bias.is_aligned()) {
            form = Form::Strided;
        }
        let len = self.weight.shape()[0] as f64;
        let norm = Norm { rows, weight, bias, epsilon: self.epsilon, len };
        let source = kernels.source(form, self.x.dtype());
        // SAFETY: a `Norm` is the kernel's one parameter. Its rows walk this call's `x` and `out`, the weight
        // and the bias are as long as a row, and the form is packed only if all four are aligned.
        unsafe { cuda.launch_grid(kernels.op, source, kernels.kernel, grid, [&norm]) }
    }
}
