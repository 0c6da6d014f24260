//! Scatter-add: a stable sort of the indices, then one thread for all that goes to an element.

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::{Axes, Elements, Param, Source, THREADS, blocks_for};
use tensor_cuda::Cuda;

use super::find;
use crate::backend::{CudaKernel, ScatterAddArgs};

pub(super) static SOURCE: Source =
    Source::with_headers("scatter.cu", include_str!("scatter.cu"), super::sources::headers);

const OP: &str = "scatter_add";
const SORT_TILES: &str = "sort_tiles";
const MERGE: &str = "merge";
const ADD_SHORT_RUNS: &str = "add_short_runs";
const ADD_LONG_RUNS: &str = "add_long_runs";

// `scatter.cu` explains these constants, and has the same structs.
const WAYS: usize = 8;
const LONG_RUN: usize = 32;
const COLUMNS: usize = 4;

#[repr(C)]
struct List {
    keys: *mut u8,
    offsets: *mut u8,
    count: usize,
}

#[repr(C)]
struct Scatter {
    out: Elements,
    updates: Elements,
    sorted: List,
    columns: Axes<2>,
    stride: isize,
}

// SAFETY: `repr(C)` of scalars.
unsafe impl Param for List {}
// SAFETY: `repr(C)` of scalars and parameters.
unsafe impl Param for Scatter {}

/// Two lists, each with a key and an offset for every index.
fn work_bytes(args: &ScatterAddArgs<'_>) -> usize {
    args.indices.layout().len().saturating_mul(4 * size_of::<i64>())
}

impl CudaKernel for ScatterAddArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        vec![&SOURCE]
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        find::prepare(cuda, OP)?;
        for name in [SORT_TILES, MERGE, ADD_SHORT_RUNS, ADD_LONG_RUNS] {
            cuda.prepare(OP, &SOURCE, name)?;
        }
        Ok(work_bytes(self))
    }

    unsafe fn run(&self, cuda: &Cuda, mut work: Work<'_>) -> Result<()> {
        let (ScatterAddArgs { out, axis, indices, updates }, gather) = (*self, self.reversed());
        let count = indices.layout().len();
        let (places, columns) = (Axes::of(&gather.places()), Axes::of(&gather.columns()));

        let lease = work.take(work_bytes(self))?;
        let array = |index: usize| lease.ptr().wrapping_add(index * count * size_of::<i64>());
        let [mut sorted, mut spare] =
            [0, 2].map(|first| List { keys: array(first), offsets: array(first + 1), count });
        let (size, stride) = (out.shape()[axis], out.strides()[axis]);
        let [out, updates, indices] = [out, updates, indices].map(Elements::of);
        // SAFETY: the parameters are those of the kernels in `scatter.cu`, which keep every index
        // within the axis. The lease holds both lists, and each pass of the sort writes the
        // whole of one before the next reads it.
        unsafe {
            let blocks = blocks_for(count);
            cuda.launch(OP, &SOURCE, SORT_TILES, blocks, [&sorted, &indices, &places, &size])?;
            let mut len = THREADS;
            while len < count {
                cuda.launch(OP, &SOURCE, MERGE, blocks, [&spare, &sorted, &len])?;
                (sorted, spare, len) = (spare, sorted, len * WAYS);
            }
            let scatter = Scatter { out, updates, sorted, columns, stride };
            if count >= LONG_RUN {
                let blocks = blocks_for(count.div_ceil(LONG_RUN) * columns.count());
                cuda.launch(OP, &SOURCE, ADD_LONG_RUNS, blocks, [&scatter])?;
            }
            let blocks = blocks_for(count * columns.count().div_ceil(COLUMNS));
            cuda.launch(OP, &SOURCE, ADD_SHORT_RUNS, blocks, [&scatter])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_have_the_same_constants() {
        let plain = ("PLAIN_REPEATS", ScatterAddArgs::PLAIN_REPEATS);
        for (name, value) in [("WAYS", WAYS), ("LONG_RUN", LONG_RUN), ("COLUMNS", COLUMNS), plain] {
            assert!(include_str!("scatter.cu").contains(&format!("int {name} = {value};")));
        }
    }
}
