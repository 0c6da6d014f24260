//! The greatest elements of each row.

use tensor_core::Result;
use tensor_core::backend::{RawView, Work};
use tensor_cuda::__private::{Axes, Divisor, Grid, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use super::team::{MOST_BLOCKS, MOST_THREADS, MULTIPROCESSORS, WARP};
use super::typed::{ForElements, typed};
use crate::backend::{CudaKernel, TopKArgs, starts};

const OP: &str = "top_k";
const RANK_ALL: &str = "rank_all";
const SELECT_AND_SORT: &str = "select_and_sort";
static SOURCES: ForElements = typed!(elements "top_k", "top_k.cuh", "");

/// The longest row in which every element is compared with every other.
const SHORT_ROW: usize = 48;
/// The elements that are worth a thread where there are rows enough to keep a card busy, and where there are not.
const GRAIN: usize = 32;
const LEAST_GRAIN: usize = 4;

/// Mirrors the struct of this name in `top_k.cuh`.
#[repr(C)]
struct Selection {
    /// The operand, the values and the indices.
    views: [*mut u8; 3],
    len: usize,
    k: usize,
    steps: [isize; 3],
    by_len: Divisor,
    starts: Axes<3>,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for Selection {}

impl CudaKernel for TopKArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        SOURCES.0.iter().collect()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let source = SOURCES.of(self.x.dtype());
        cuda.prepare(OP, source, RANK_ALL)?;
        cuda.prepare(OP, source, SELECT_AND_SORT).map(|()| 0)
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let TopKArgs { x, axis, values, indices } = *self;
        let (views, len, source) = ([x, values, indices], x.shape()[axis], SOURCES.of(x.dtype()));
        let selection = Selection {
            views: views.map(RawView::ptr),
            len,
            k: values.shape()[axis],
            steps: views.map(|view| view.strides()[axis]),
            by_len: Divisor::new(len),
            starts: Axes::of(&starts(views, axis)),
        };
        let rows = selection.starts.count();
        let wanted =
            (MULTIPROCESSORS * MOST_THREADS / rows).min(len / LEAST_GRAIN).max(len / GRAIN);
        let threads = wanted.clamp(1, MOST_THREADS).next_multiple_of(WARP);
        let grid = Grid { blocks: rows.min(MOST_BLOCKS), threads, shared_bytes: 0 };
        // SAFETY: a `Selection` is the one parameter of both kernels, and it walks this call's three views.
        unsafe {
            match len <= SHORT_ROW {
                true => cuda.launch(OP, source, RANK_ALL, blocks_for(rows * len), [&selection]),
                false => cuda.launch_grid(OP, source, SELECT_AND_SORT, grid, [&selection]),
            }
        }
    }
}
