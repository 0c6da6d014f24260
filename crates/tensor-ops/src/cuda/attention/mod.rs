//! Attention. Many queries of a half type go through cuBLASLt's `products`. All else, and any attention over a
//! cache, goes through the `online` kernel.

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
        if self.slots.is_some() {
            return online::prepare(cuda, &sizes);
        }
        Ok(online::prepare(cuda, &sizes)?.max(products::prepare(cuda, self.out.device(), &sizes)?))
    }

    unsafe fn run(&self, cuda: &Cuda, mut work: Work<'_>) -> Result<()> {
        let sizes = Sizes::of(self);
        let is_cached = self.slots.is_some();
        let of_products = if is_cached { 0 } else { products::most_bytes(&sizes) };
        let lease = work.take(online::most_bytes(&sizes).max(of_products))?;
        // SAFETY: the views are as the arguments say, and the lease is enough for either way.
        unsafe {
            if is_cached || !products::run(cuda, self, lease.ptr())? {
                online::run(cuda, self, lease.ptr())?;
            }
        }
        Ok(())
    }
}
