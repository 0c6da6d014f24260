//! The CPU's kernels, which work along the channels, and so are quickest on channels-last memory.
//!
//! `direct` computes any convolution with matmul's tiles, on rows that `patches` gathers. `depthwise` and `winograd` are
//! quicker where they apply, and hand an image back to `direct` if a sum is not finite. The path and the order of each sum depend
//! on the shapes, the strides and the instruction set, and never on how threads share the work.

mod copy;
mod depthwise;
mod direct;
mod filter_gradient;
mod filters;
mod finish;
mod job;
mod patches;
mod pixels;
mod pool;
mod scratch;
mod winograd;

use tensor_core::backend::Work;
use tensor_core::{Cpu, Result};

use self::job::Job;
use crate::backend::{ConvKernels, FilterBank, Images, PoolProblem, Problem};

// SAFETY: each path's tasks cover its destination once, and write their scratch before they read it.
unsafe impl ConvKernels for Cpu {
    fn packed(&self, ptr: *mut u8, width: usize, [k, _]: [usize; 2]) -> FilterBank {
        FilterBank {
            panels: Some((width, (k * width) as isize)),
            ..FilterBank::columns(ptr, [width as isize, 1])
        }
    }

    fn convolve_bytes(&self, largest: &Problem<'_>) -> Result<usize> {
        let job = Job::new(self, largest);
        if job.threads > 1 {
            self.start_threads();
        }
        Ok(job.threads * direct::bytes(&job).max(depthwise::bytes(&job)).max(winograd::bytes(&job)))
    }

    unsafe fn convolve(&self, problem: &Problem<'_>, work: Work<'_>) -> Result<()> {
        let job = Job::new(self, problem);
        let quick = match () {
            () if depthwise::suits(&job) => depthwise::run,
            () if winograd::suits(&job) => winograd::run,
            // SAFETY: the path asks what this method does.
            () => return unsafe { direct::run(&job, self, work) },
        };
        // SAFETY: so do these, of the problem or of a part of it. Each gives up its work memory before the next.
        unsafe {
            if quick(&job, self, work)? {
                return Ok(());
            }
            // Only the images that need it go the plain way, so that one cannot change the bits of another.
            for image in (0..problem.y.size[0]).map(|number| problem.image(number)) {
                let job = Job { problem: &image, ..job };
                if problem.y.size[0] == 1 || !quick(&job, self, work)? {
                    direct::run(&job, self, work)?;
                }
            }
        }
        Ok(())
    }

    fn filter_gradient_bytes(&self, largest: &Problem<'_>) -> Result<usize> {
        let job = Job::new(self, largest);
        if job.threads > 1 {
            self.start_threads();
        }
        Ok(job.threads * filter_gradient::bytes(&job))
    }

    unsafe fn filter_gradient(&self, problem: &Problem<'_>, work: Work<'_>) -> Result<()> {
        // SAFETY: the function asks what this method does.
        unsafe { filter_gradient::run(&Job::new(self, problem), self, work) }
    }

    fn prepare_pool(&self) -> Result<()> {
        self.start_threads();
        Ok(())
    }

    unsafe fn pool(&self, problem: &PoolProblem) -> Result<()> {
        // SAFETY: the function asks what this method does.
        unsafe { pool::forward(self, problem) };
        Ok(())
    }

    unsafe fn pool_gradient(&self, problem: &PoolProblem, winners: Option<Images>) -> Result<()> {
        // SAFETY: the function asks what this method does.
        unsafe { pool::backward(self, problem, winners) };
        Ok(())
    }
}
