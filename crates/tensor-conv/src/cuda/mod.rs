//! The kernels of CUDA devices. `tiles` has the convolutions that go through cuBLASLt, and the rest are kernels of our own.

mod convolution;
mod images;
mod sources;
mod tiles;

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::{Axes, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use self::convolution::{Convolution, direct};
use self::images::Images;
use self::sources::{CONV, POOL};
use self::tiles::Tiling;
use crate::backend::{self, ConvKernels, FilterBank, PoolProblem, Problem, Spread};

/// This crate's kernels.
pub static SOURCES: &[&Source] = &[&CONV, &POOL];

/// `pool.cu` mirrors it.
#[repr(C)]
struct Pool {
    images: [Images; 3],
    spreads: [Spread; 3],
    combination: i64,
    places: Axes<5>,
}

// SAFETY: the struct is `repr(C)` and holds only numbers, addresses and other parameters.
unsafe impl Param for Pool {}

/// # Safety
/// The kernel is one of `pool.cu`'s, and writes `to`. It may be given the problem.
unsafe fn launch_pool(
    cuda: &Cuda,
    kernel: &'static str,
    problem: &PoolProblem,
    to: backend::Images,
    winners: Images,
) -> Result<()> {
    let pool = Pool {
        images: [Images::of(problem.x), Images::of(problem.y), winners],
        spreads: problem.spreads,
        combination: problem.combination as i64,
        places: Images::of(to).places(),
    };
    // SAFETY: both kernels take one `Pool`, whose places are each element of the destination.
    unsafe { cuda.launch("pool", &POOL, kernel, blocks_for(pool.places.count()), [&pool]) }
}

// SAFETY: each kernel writes every element of its destination, and a tile is written before a product reads it.
unsafe impl ConvKernels for Cuda {
    fn packed(&self, ptr: *mut u8, column: usize, _: [usize; 2]) -> FilterBank {
        FilterBank::columns(ptr, [1, column as isize])
    }

    fn convolve_bytes(&self, largest: &Problem<'_>) -> Result<usize> {
        for kernel in [direct(largest.x.dtype), "gather_patches", "gather_filters", "finish"] {
            self.prepare("conv", &CONV, kernel)?;
        }
        Tiling::new(self, largest, false).map_or(Ok(0), |tiling| tiling.bytes())
    }

    unsafe fn convolve(&self, problem: &Problem<'_>, work: Work<'_>) -> Result<()> {
        // SAFETY: both ways ask of the problem what this method does.
        unsafe {
            match Tiling::new(self, problem, false) {
                Some(tiling) if tiling.convolve(work)? => Ok(()),
                _ => Convolution::new(problem).sum_directly(self, problem.x.dtype),
            }
        }
    }

    fn filter_gradient_bytes(&self, largest: &Problem<'_>) -> Result<usize> {
        for kernel in ["direct_gradient", "gather_patches", "gather_results", "accumulate"] {
            self.prepare("conv", &CONV, kernel)?;
        }
        Tiling::new(self, largest, true).map_or(Ok(0), |tiling| tiling.bytes())
    }

    unsafe fn filter_gradient(&self, problem: &Problem<'_>, work: Work<'_>) -> Result<()> {
        // SAFETY: both ways ask of the problem what this method does.
        unsafe {
            match Tiling::new(self, problem, true) {
                Some(tiling) if tiling.filter_gradient(work)? => Ok(()),
                _ => Convolution::new(problem).sum_gradient_directly(self),
            }
        }
    }

    fn prepare_pool(&self) -> Result<()> {
        ["pool", "pool_gradient"]
            .into_iter()
            .try_for_each(|kernel| self.prepare("pool", &POOL, kernel))
    }

    unsafe fn pool(&self, problem: &PoolProblem) -> Result<()> {
        // SAFETY: this kernel reads `x` and writes `y`.
        unsafe { launch_pool(self, "pool", problem, problem.y, Images::NONE) }
    }

    unsafe fn pool_gradient(
        &self,
        problem: &PoolProblem,
        winners: Option<backend::Images>,
    ) -> Result<()> {
        // SAFETY: this kernel reads `y` and the winners, and writes `x`.
        unsafe {
            launch_pool(
                self,
                "pool_gradient",
                problem,
                problem.x,
                winners.map_or(Images::NONE, Images::of),
            )
        }
    }
}
