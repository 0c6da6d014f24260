//! Scatter-add: a stable sort of the indices, then one thread for all that goes to an element.

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::{Axes, Divisor, Elements, Param, Source, THREADS, blocks_for};
use tensor_cuda::Cuda;

use super::chunk::{Chunks, Cut, Strip, has_vectors};
use super::find;
use super::typed::{ForElements, typed};
use crate::backend::{CudaKernel, ScatterAddArgs};

static SORT: Source = Source::with_headers(
    "scatter_sort.cu",
    include_str!("scatter_sort.cu"),
    super::sources::headers,
);
static ADD: ForElements = typed!(elements "scatter_add", "scatter.cuh", "");

const OP: &str = "scatter_add";
const SORT_TILES: &str = "sort_tiles";
const MERGE: &str = "merge";
const ADD_SHORT_RUNS: &str = "add_short_runs";
const ADD_LONG_RUNS: &str = "add_long_runs";

// The kernels' files explain these constants, and have the same structs.
const WAYS: usize = 8;
const LONG_RUN: usize = 32;

#[repr(C)]
struct List {
    keys: *mut u8,
    offsets: *mut u8,
    count: usize,
}

#[repr(C)]
struct Scatter {
    out: Strip,
    updates: Strip,
    cut: Cut,
    sorted: List,
    stride: isize,
    by_chunks: Divisor,
    chunks: Axes<3>,
    columns: Axes<2>,
}

// SAFETY: `repr(C)` of scalars.
unsafe impl Param for List {}
// SAFETY: `repr(C)` of scalars and parameters.
unsafe impl Param for Scatter {}

/// Two lists, each with a key and an offset for every index.
fn work_bytes(args: &ScatterAddArgs<'_>) -> usize {
    args.indices.layout().len().saturating_mul(4 * size_of::<i64>())
}

impl Scatter {
    fn new(args: &ScatterAddArgs<'_>, sorted: List) -> Scatter {
        let (ScatterAddArgs { out, axis, updates, .. }, gather) = (*args, args.reversed());
        let (dtype, places, columns) = (out.dtype(), gather.places(), gather.columns());
        let ((run, steps), outer) = (columns.axes()[0], &columns.axes()[1..]);
        let stride = out.strides()[axis];
        let of_out =
            outer.iter().map(|&(size, [out, _])| (size, out)).chain([(out.shape()[axis], stride)]);
        let of_updates =
            outer.iter().chain(places.axes()).map(|&(size, [_, updates])| (size, updates));
        let vectors =
            has_vectors(dtype, steps[0], of_out) && has_vectors(dtype, steps[1], of_updates);
        let cut = Chunks::new(dtype, run, vectors);
        let first = (cut.cut.chunks, [steps[0] * cut.pitch, steps[1] * cut.pitch, 1]);
        let outer = outer.iter().map(|&(size, [out, updates])| (size, [out, updates, 0]));
        let chunks = Axes::new([first].into_iter().chain(outer));
        Scatter {
            out: cut.strip(out, steps[0]),
            updates: cut.strip(updates, steps[1]),
            cut: cut.cut,
            sorted,
            stride,
            by_chunks: Divisor::new(chunks.count()),
            chunks,
            columns: Axes::of(&columns),
        }
    }
}

impl CudaKernel for ScatterAddArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        ADD.0.iter().chain([&SORT]).collect()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        find::prepare(cuda, OP)?;
        let add = ADD.of(self.out.dtype());
        for (source, name) in
            [(&SORT, SORT_TILES), (&SORT, MERGE), (add, ADD_SHORT_RUNS), (add, ADD_LONG_RUNS)]
        {
            cuda.prepare(OP, source, name)?;
        }
        Ok(work_bytes(self))
    }

    unsafe fn run(&self, cuda: &Cuda, mut work: Work<'_>) -> Result<()> {
        let ScatterAddArgs { out, axis, indices, .. } = *self;
        let (count, places) = (indices.layout().len(), Axes::of(&self.reversed().places()));

        let lease = work.take(work_bytes(self))?;
        let array = |index: usize| lease.ptr().wrapping_add(index * count * size_of::<i64>());
        let [mut sorted, mut spare] =
            [0, 2].map(|first| List { keys: array(first), offsets: array(first + 1), count });
        let (size, indices, add) = (out.shape()[axis], Elements::of(indices), ADD.of(out.dtype()));
        // SAFETY: the parameters are those of these kernels, which keep every index
        // within the axis. The lease holds both lists, and each pass of the sort writes the
        // whole of one before the next reads it.
        unsafe {
            let blocks = blocks_for(count);
            cuda.launch(OP, &SORT, SORT_TILES, blocks, [&sorted, &indices, &places, &size])?;
            let mut len = THREADS;
            while len < count {
                cuda.launch(OP, &SORT, MERGE, blocks, [&spare, &sorted, &len])?;
                (sorted, spare, len) = (spare, sorted, len * WAYS);
            }
            let scatter = Scatter::new(self, sorted);
            if count >= LONG_RUN {
                let blocks = blocks_for(count.div_ceil(LONG_RUN) * scatter.columns.count());
                cuda.launch(OP, add, ADD_LONG_RUNS, blocks, [&scatter])?;
            }
            let blocks = blocks_for(count * scatter.chunks.count());
            cuda.launch(OP, add, ADD_SHORT_RUNS, blocks, [&scatter])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_have_the_same_constants() {
        let kernels = concat!(include_str!("scatter_sort.cu"), include_str!("scatter.cuh"));
        let plain = ("PLAIN_REPEATS", ScatterAddArgs::PLAIN_REPEATS);
        for (name, value) in [("WAYS", WAYS), ("LONG_RUN", LONG_RUN), plain] {
            assert!(kernels.contains(&format!("int {name} = {value};")));
        }
    }
}
