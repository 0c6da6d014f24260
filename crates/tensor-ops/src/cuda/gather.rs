//! Copying the elements that indices name.

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::{Elements, Param, Source, Units};
use tensor_cuda::Cuda;

use super::find;
use crate::backend::{CudaKernel, GatherArgs};

static SOURCE: Source = Source::new("gather.cu", include_str!("gather.cu"));

const OP: &str = "gather";

impl CudaKernel for GatherArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        vec![&SOURCE, &find::SOURCE]
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        find::prepare(cuda, OP)?;
        cuda.prepare(OP, &SOURCE, OP).map(|()| 0)
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let GatherArgs { x, axis, indices, out, .. } = *self;
        let (size, stride) = (x.shape()[axis], x.strides()[axis]);
        let (units, jump) = (
            Units::new(&self.walk(), out, x, stride),
            stride.wrapping_mul(x.dtype().size() as isize),
        );
        let params: [&dyn Param; _] =
            [&out.ptr(), &x.ptr(), &Elements::of(indices), &units.axes, &units.bytes, &size, &jump];
        // SAFETY: the parameters are those of `gather` in `gather.cu`. The units walk this call's views and
        // stay aligned at any index, and the kernel reads nothing for an index that is out of bounds.
        unsafe { cuda.launch(OP, &SOURCE, OP, units.blocks(), params) }
    }
}
