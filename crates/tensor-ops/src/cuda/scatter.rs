//! Scatter: a stable sort of the indices, then one thread for all that goes to an element.

use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::{Axes, Divisor, Elements, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use super::chunk::{Chunks, Cut, Strip, has_vectors};
use super::find;
use super::sort::{self, List, Lists};
use super::typed::{ForElements, typed};
use crate::backend::{Combine, CudaKernel, ScatterArgs};

static SOURCES: ForElements = typed!(elements "scatter", "scatter.cuh", "");

const OP: &str = "scatter";
const LIST: &str = "list_indices";
const ADD_SHORT_RUNS: &str = "add_short_runs";
const ADD_LONG_RUNS: &str = "add_long_runs";
const KEEP_ONE: &str = "keep_one";

/// `scatter.cuh` explains it.
const LONG_RUN: usize = 32;

/// Mirrors the struct of this name in `scatter.cuh`.
#[repr(C)]
struct Scatter {
    out: Strip,
    updates: Strip,
    cut: Cut,
    sorted: List,
    targets: Axes<1>,
    by_chunks: Divisor,
    chunks: Axes<3>,
    columns: Axes<2>,
    combine: u32,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and parameters.
unsafe impl Param for Scatter {}

impl Scatter {
    fn new(args: &ScatterArgs<'_>, sorted: List) -> Scatter {
        let (ScatterArgs { out, updates, combine, .. }, gather) = (*args, args.reversed());
        let (dtype, places, targets, columns) =
            (out.dtype(), gather.places(), gather.targets(), gather.columns());
        let ((run, steps), outer) = (columns.axes()[0], &columns.axes()[1..]);
        let of_targets = targets.axes().iter().map(|&(size, [out])| (size, out));
        let of_places = places.axes().iter().map(|&(size, [_, updates, _])| (size, updates));
        let of = |view: usize| outer.iter().map(move |&(size, strides)| (size, strides[view]));
        let vectors = has_vectors(dtype, steps[0], of(0).chain(of_targets))
            && has_vectors(dtype, steps[1], of(1).chain(of_places));
        let cut = Chunks::new(dtype, run, vectors);
        let first = (cut.cut.chunks, [steps[0] * cut.pitch, steps[1] * cut.pitch, 1]);
        let outer = outer.iter().map(|&(size, [out, updates])| (size, [out, updates, 0]));
        let chunks = Axes::new([first].into_iter().chain(outer));
        Scatter {
            out: cut.strip(out, steps[0]),
            updates: cut.strip(updates, steps[1]),
            cut: cut.cut,
            sorted,
            targets: Axes::of(&targets),
            by_chunks: Divisor::new(chunks.count()),
            chunks,
            columns: Axes::of(&columns),
            combine: combine as u32,
        }
    }
}

impl CudaKernel for ScatterArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        SOURCES.0.iter().collect()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        find::prepare(cuda, OP)?;
        for kernel in [ADD_SHORT_RUNS, ADD_LONG_RUNS, KEEP_ONE] {
            cuda.prepare(OP, SOURCES.of(self.out.dtype()), kernel)?;
        }
        Lists::prepare(cuda, OP, &[LIST], self.indices.layout().len())
    }

    unsafe fn run(&self, cuda: &Cuda, work: Work<'_>) -> Result<()> {
        let ScatterArgs { out, axis, indices, combine, .. } = *self;
        let (count, places) = (indices.layout().len(), Axes::of(&self.reversed().places()));
        let (size, indices, source) =
            (out.shape()[axis], Elements::of(indices), SOURCES.of(out.dtype()));
        let mut lists = Lists::new(work, count, count)?;
        // SAFETY: the parameters are those of these kernels. The first writes the whole list, and keeps every index
        // within the axis, which is not empty.
        unsafe {
            cuda.launch(
                OP,
                &sort::SOURCE,
                LIST,
                blocks_for(count),
                [&lists.current, &indices, &places, &size],
            )?;
            lists.sort(cuda, OP)?;
            let scatter = Scatter::new(self, lists.current);
            let launch =
                |kernel, threads| cuda.launch(OP, source, kernel, blocks_for(threads), [&scatter]);
            if combine != Combine::Add {
                return launch(KEEP_ONE, count * scatter.columns.count());
            }
            if count >= LONG_RUN {
                launch(ADD_LONG_RUNS, count.div_ceil(LONG_RUN) * scatter.columns.count())?;
            }
            launch(ADD_SHORT_RUNS, count * scatter.chunks.count())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_have_the_same_constants() {
        let kernels = include_str!("scatter.cuh");
        let plain = ("PLAIN_REPEATS", ScatterArgs::PLAIN_REPEATS);
        for (name, value) in [("LONG_RUN", LONG_RUN), plain] {
            assert!(kernels.contains(&format!("int {name} = {value};")));
        }
    }
}
