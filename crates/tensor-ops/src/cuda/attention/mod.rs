//! Attention. Many queries of a half type go through cuBLASLt's `products`, and all else through the `online` kernel.

mod online;
mod problem;
mod products;

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::Source;
use tensor_cuda::Cuda;

use crate::backend::{AttentionArgs, CudaKernel};
use problem::Sizes;

impl CudaKernel for AttentionArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        online::SOURCES.0.iter().chain(&products::SOURCES.0[2..]).collect()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let sizes = Sizes::of(self);
        Ok(online::prepare(cuda, &sizes)?.max(products::prepare(cuda, self.out.device(), &sizes)?))
    }

    unsafe fn run(&self, cuda: &Cuda, mut work: Work<'_>) -> Result<()> {
        let sizes = Sizes::of(self);
        let lease = work.take(online::most_bytes(&sizes).max(products::most_bytes(&sizes)))?;
        // SAFETY: the views are as the arguments say, and the lease is enough for either way.
        unsafe {
            if !products::run(cuda, self, lease.ptr())? {
                online::run(cuda, self, lease.ptr())?;
            }
        }
        Ok(())
    }
}
