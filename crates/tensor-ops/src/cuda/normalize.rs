//! Ops that rescale each row by what they find in it.

use tensor_core::Result;
use tensor_core::backend::{RawView, Work};
use tensor_cuda::__private::{Elements, Param, Source};
use tensor_cuda::Cuda;

use super::rows::Rows;

use crate::backend::{CudaKernel, NormArgs, SoftmaxArgs};

static SOURCE: Source =
    Source::with_headers("normalize.cu", include_str!("normalize.cu"), super::sources::headers);

/// Mirrors the struct of this name in `normalize.cu`.
#[repr(C)]
struct Norm {
    weight: *mut u8,
    bias: *mut u8,
    weight_step: isize,
    bias_step: isize,
    epsilon: f64,
}

// SAFETY: `repr(C)` of scalars.
unsafe impl Param for Norm {}

/// The name of the op and of its kernel.
fn softmax_name(log: bool) -> &'static str {
    if log { "log_softmax" } else { "softmax" }
}

/// The name of the op and of its kernel.
fn norm_name(args: &NormArgs<'_>) -> &'static str {
    if args.bias.is_some() { "layer_norm" } else { "rms_norm" }
}

impl CudaKernel for SoftmaxArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        vec![&SOURCE]
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let name = softmax_name(self.log);
        cuda.prepare(name, &SOURCE, name).map(|()| 0)
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let (rows, [out, x]) = (Rows::mapped(&self.rows()), [self.out, self.x].map(Elements::of));
        let name = softmax_name(self.log);
        // SAFETY: the parameters are those of the softmaxes in `normalize.cu`, and the rows walk this
        // call's `x` and `out`.
        unsafe { cuda.launch(name, &SOURCE, name, rows.groups(), [&out, &x, &rows]) }
    }
}

impl CudaKernel for NormArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        vec![&SOURCE]
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let name = norm_name(self);
        cuda.prepare(name, &SOURCE, name).map(|()| 0)
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let NormArgs { x, weight, bias, epsilon, out } = *self;
        let rows = Rows::mapped(&self.rows());
        // An RMS norm does not read the bias.
        let vectors = [weight, bias.unwrap_or(weight)];
        let [weight_step, bias_step] = vectors.map(|view| view.strides()[0]);
        let [weight, bias] = vectors.map(RawView::ptr);
        let (norm, name) =
            (Norm { weight, bias, weight_step, bias_step, epsilon }, norm_name(self));
        let params: [&dyn Param; _] = [&Elements::of(out), &Elements::of(x), &rows, &norm];
        // SAFETY: the parameters are those of the norms in `normalize.cu`. The rows walk this call's `x`
        // and `out`, and the weight and the bias are as long as a row.
        unsafe { cuda.launch(name, &SOURCE, name, rows.groups(), params) }
    }
}
