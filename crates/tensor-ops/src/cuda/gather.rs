//! Copying the elements that indices name.

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::{Axes, Elements, Param, Source, blocks_for};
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
        let (GatherArgs { x, axis, indices, out }, axes) = (*self, Axes::of(&self.walk()));
        let (size, stride) = (x.shape()[axis], x.strides()[axis]);
        let [out, x, indices] = [out, x, indices].map(Elements::of);
        let params: [&dyn Param; _] = [&out, &x, &indices, &axes, &size, &stride];
        // SAFETY: the parameters are those of `gather` in `gather.cu`. The axes walk this call's views,
        // and the op has checked that every index is in bounds.
        unsafe { cuda.launch(OP, &SOURCE, OP, blocks_for(axes.count()), params) }
    }
}
