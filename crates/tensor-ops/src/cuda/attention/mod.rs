//! Attention: one launch, and a second that merges the parts if the keys were split among blocks.

mod kernels;
mod plan;
mod problem;

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::Source;
use tensor_cuda::Cuda;

use crate::backend::{AttentionArgs, CudaKernel};
use kernels::Method;
use plan::Sizes;
use problem::Problem;

impl CudaKernel for AttentionArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        kernels::all_sources()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let sizes = Sizes::of(self);
        for method in sizes.methods_within(cuda.properties(), self.head_size_varies) {
            cuda.prepare("attention", method.source(sizes.dtype), method.entry())?;
        }
        Ok(sizes.most_partial_bytes())
    }

    unsafe fn run(&self, cuda: &Cuda, mut work: Work<'_>) -> Result<()> {
        let sizes = Sizes::of(self);
        let mut problem = Problem::new(self, &sizes);
        let plan = sizes.plan(cuda.properties(), problem.group());
        let partials = work.take(plan.partial_bytes)?;
        problem.share_out(&plan, partials.ptr());

        let merge = (plan.splits > 1).then_some((Method::Merge, sizes.all_rows()));
        for (method, blocks) in [(plan.method, plan.tasks)].into_iter().chain(merge) {
            let (source, entry) = (method.source(sizes.dtype), method.entry());
            // SAFETY: a `Problem` is each kernel's one parameter. Its sizes and strides are those of this
            // call's views, and its tasks are cut for this kernel. The lease has room for the partial sums,
            // all of which the first kernel writes.
            unsafe {
                match method {
                    Method::Fused(tiling) => {
                        let grid = tiling.grid(sizes.dtype, blocks);
                        cuda.launch_grid("attention", source, entry, grid, [&problem])
                    }
                    _ => cuda.launch("attention", source, entry, blocks, [&problem]),
                }?;
            }
        }
        Ok(())
    }
}
