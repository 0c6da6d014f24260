//! Running totals.

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::{Elements, Source};
use tensor_cuda::Cuda;

use super::rows::Rows;
use super::sources::headers;
use crate::backend::{AxisArgs, CudaKernel, CumsumArgs};

static SOURCE: Source = Source::with_headers("cumsum.cu", include_str!("cumsum.cu"), headers);

/// The name of the op and of its kernel.
const OP: &str = "cumsum";

impl CudaKernel for CumsumArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        vec![&SOURCE]
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        cuda.prepare(OP, &SOURCE, OP).map(|()| 0)
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let CumsumArgs { x, axis, out } = *self;
        let (rows, [out, x]) =
            (Rows::mapped(&AxisArgs { x, axis, out }), [out, x].map(Elements::of));
        // SAFETY: these are the kernel's parameters, and the rows reach only the elements of the two views.
        unsafe { cuda.launch(OP, &SOURCE, OP, rows.groups(), [&out, &x, &rows]) }
    }
}
