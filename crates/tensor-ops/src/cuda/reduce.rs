//! Ops that turn each row into one element.

use std::iter::once;
use std::ptr::null_mut;

use tensor_core::__private::Walk;
use tensor_core::Result;
use tensor_core::backend::Work;
use tensor_cuda::__private::{Axes, Divisor, Grid, Param, Source, THREADS};
use tensor_cuda::Cuda;

use super::chunk::{Chunks, Cut, Strip, has_vectors, lanes};
use super::team::{MOST_THREADS, MULTIPROCESSORS, Teams, WARP, side_by_side};
use super::typed::{ForElements, typed};
use crate::backend::Reduction::{self, *};
use crate::backend::{CudaKernel, ReduceArgs};

static SUM: ForElements = typed!(elements "sum", "sum_rows.cuh", "");
static MULTIPLY: ForElements = typed!(elements "product", "multiply_rows.cuh", "");
static SEARCH: ForElements = typed!(elements "search", "search_rows.cuh", "");

const ALONG: &str = "reduce_along";
const ACROSS: &str = "reduce_across";
const MERGE: &str = "merge_parts";
pub(super) const KERNELS: [&str; 3] = [ALONG, ACROSS, MERGE];

/// The header that has the kernels of a reduction.
pub(super) fn header(reduction: Reduction) -> &'static str {
    match reduction {
        Sum | Mean => "sum_rows.cuh",
        Product => "multiply_rows.cuh",
        Max | Min | Argmax | Argmin => "search_rows.cuh",
    }
}

/// The chunks that a thread has in flight, and the parts that it merges.
const CHUNKS: usize = 4;
/// A team goes round its loop this often in about the time of a second launch.
const ROUNDS: usize = 4;
/// Room for the result of a part.
const PART_BYTES: usize = 16;
/// The fewest elements in a part, and the most parts of all rows together. These bound the work memory.
const LEAST_PART: usize = 256;
const MOST_PARTS: usize = 1 << 15;

/// Mirrors the struct of this name in `reduction.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Output {
    ptr: *mut u8,
    divisor: f64,
    reciprocal: f64,
    least: u32,
    gives_place: u32,
}

/// Mirrors the struct of this name in `reduce.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Pass {
    pub x: Strip,
    cut: Cut,
    teams: Teams,
    result: Output,
    gap: isize,
    parts: usize,
    part_len: usize,
    by_parts: Divisor,
    partial: *mut u8,
    starts: Axes<3>,
    along: Axes<3>,
}

/// Mirrors the struct of this name in `reduce.cuh`.
#[repr(C)]
struct Merge {
    teams: Teams,
    result: Output,
    parts: usize,
    partial: *mut u8,
    starts: Axes<1>,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for Pass {}
// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for Merge {}

/// How the threads share the rows.
struct Sharing {
    teams: Teams,
    /// The number of parts that each row would best be cut into.
    parts: usize,
}

impl Sharing {
    /// For `rows` that have `steps` chunks each. A block has at most `most` threads.
    fn along(most: usize, rows: usize, steps: usize) -> Sharing {
        let (busy, one_round) = (MULTIPROCESSORS * MOST_THREADS, steps.div_ceil(CHUNKS));
        if one_round > ROUNDS * most && rows * most < busy {
            let size = THREADS;
            let parts = (2 * busy / (rows * size)).min(one_round / (2 * size));
            return Sharing { teams: Teams::new(rows, size, 1), parts };
        }
        let least = (one_round / ROUNDS).clamp(WARP, THREADS);
        let size = (busy / rows).clamp(least, most).min(one_round);
        Sharing { teams: Teams::new(rows, size, 1), parts: 1 }
    }

    /// For `columns` chunks of side by side rows of `len`, where `neighbours` chunks follow one another.
    /// A block has at most `most` threads.
    fn across(most: usize, columns: usize, neighbours: usize, len: usize) -> Sharing {
        let wanted = (MULTIPROCESSORS * most / columns).min(len.div_ceil(CHUNKS)).max(1);
        let mut spacing = neighbours.min(WARP).next_power_of_two();
        while spacing > 4 && spacing * wanted > most {
            spacing /= 2;
        }
        let size = wanted.min(most / spacing);
        let parts = if len > ROUNDS * CHUNKS * size { wanted / size } else { 1 };
        Sharing { teams: Teams::new(columns, size, spacing), parts }
    }
}

/// The axes of `starts`, where the result's strides are those of packed rows if `packed` is set.
fn start_axes(starts: &Walk<2>, packed: bool) -> impl Iterator<Item = (usize, [isize; 3])> {
    starts.axes().iter().scan(1, move |before, &(size, [x, out])| {
        let out = if packed { *before } else { out };
        *before *= size as isize;
        Some((size, [x, 0, out]))
    })
}

/// The axes of `along`, with the strides of an element's place in its row.
fn along_axes(along: &Walk<1>) -> impl Iterator<Item = (usize, [isize; 3])> {
    along.axes().iter().scan(1, |before, &(size, [x])| {
        let place = *before;
        *before *= size as isize;
        Some((size, [x, 0, place]))
    })
}

/// The same axes, where the first counts chunks in place of elements.
fn in_chunks(chunks: &Chunks, mut axes: impl Iterator<Item = (usize, [isize; 3])>) -> Axes<3> {
    let (_, [x, _, other]) = axes.next().unwrap_or_default();
    let [x, other] = [x, other].map(|stride| stride.wrapping_mul(chunks.pitch));
    Axes::new(once((chunks.cut.chunks, [x, 1, other])).chain(axes))
}

impl ReduceArgs<'_> {
    fn source(&self) -> &'static Source {
        let typed = match self.reduction {
            Sum | Mean => &SUM,
            Product => &MULTIPLY,
            Max | Min | Argmax | Argmin => &SEARCH,
        };
        typed.of(self.x.dtype())
    }

    /// `ACROSS_THREADS` of `reduce.cuh`.
    fn across_threads(&self) -> usize {
        match (lanes(self.x.dtype()), self.reduction) {
            (..=4, _) => MOST_THREADS,
            (_, Product) => 512,
            _ => 768,
        }
    }

    fn output(&self, len: usize) -> Output {
        let divisor = if self.reduction == Mean { len as f64 } else { 1.0 };
        Output {
            ptr: self.out.ptr(),
            divisor,
            reciprocal: divisor.recip(),
            least: matches!(self.reduction, Min | Argmin).into(),
            gives_place: matches!(self.reduction, Argmax | Argmin).into(),
        }
    }

    /// The first kernel and its parameter, which lacks only the room for parts.
    fn pass(&self, most: usize, starts: &Walk<2>, along: &Walk<1>) -> (&'static str, Pass) {
        let (dtype, rows, len) = (self.x.dtype(), starts.count(), along.count());
        let ((neighbours, [across, _]), (run, [step])) = (starts.axes()[0], along.axes()[0]);
        let of_x = |(size, [x, ..]): (usize, [isize; 3])| (size, x);
        let (kept, reduced) = (start_axes(starts, false).map(of_x), along_axes(along).map(of_x));
        let is_across = len <= CHUNKS || side_by_side((neighbours, across), step);
        let (chunks, steps, Sharing { teams, parts }) = if is_across {
            // A result's lanes are stored one at a time, which suits vectors only if the rows are long.
            let vectors = len >= 16 && has_vectors(dtype, across, kept.skip(1).chain(reduced));
            let chunks = Chunks::new(dtype, neighbours, vectors);
            let columns = rows / neighbours * chunks.cut.chunks;
            (
                chunks,
                len,
                Sharing::across(self.across_threads().min(most), columns, chunks.cut.chunks, len),
            )
        } else {
            let chunks =
                Chunks::new(dtype, run, has_vectors(dtype, step, reduced.skip(1).chain(kept)));
            let steps = len / run * chunks.cut.chunks;
            (chunks, steps, Sharing::along(most, rows, steps))
        };
        let parts = parts.min(len / LEAST_PART).min(MOST_PARTS / rows).clamp(1, CHUNKS * THREADS);
        let part_len = steps.div_ceil(parts).max(1).next_multiple_of(CHUNKS * teams.size());
        let parts = steps.div_ceil(part_len).max(1);

        let (starts, along) = (|| start_axes(starts, parts > 1), along_axes(along));
        let (kernel, step, gap, starts, along) = if is_across {
            let (_, [.., out]) = starts().next().unwrap_or_default();
            (
                ACROSS,
                across,
                out.wrapping_mul(chunks.gap),
                in_chunks(&chunks, starts()),
                Axes::new(along),
            )
        } else {
            (ALONG, step, chunks.gap, Axes::new(starts()), in_chunks(&chunks, along))
        };
        let (x, cut, result) = (chunks.strip(self.x, step), chunks.cut, self.output(len));
        let (by_parts, partial) = (Divisor::new(parts), null_mut());
        (
            kernel,
            Pass { x, cut, teams, result, gap, parts, part_len, by_parts, partial, starts, along },
        )
    }

    /// The most work memory that `launch` takes.
    pub(super) fn partial_bytes(&self) -> usize {
        let parts = self.reduced_shape().into_iter().fold(1, usize::saturating_mul) / LEAST_PART;
        let rows = if parts < 2 { 0 } else { self.out.layout().len() };
        rows.saturating_mul(parts).min(MOST_PARTS) * PART_BYTES
    }

    /// Calls `queue(kernel, grid, parameter)` for each launch, with `extend` of the pass for the first. With too few
    /// rows to keep a card busy, that reduces parts of each, and a second launch reduces those. `most_threads`
    /// is `ALONG_THREADS` of `reduce.cuh`.
    pub(super) fn launch<P: Param>(
        &self,
        mut work: Work<'_>,
        most_threads: usize,
        extend: impl FnOnce(Pass) -> P,
        queue: impl Fn(&'static str, Grid, &dyn Param) -> Result<()>,
    ) -> Result<()> {
        let ReduceArgs { x, reduction, out, .. } = *self;
        let order = if matches!(reduction, Argmax | Argmin) { Walk::new } else { Walk::unordered };
        let along = order(&self.reduced_shape()[..x.shape().len()], [x.strides()]);
        let starts = Walk::unordered(out.shape(), [x.strides(), out.strides()]);
        let (kernel, pass @ Pass { parts, result, teams, .. }) =
            self.pass(most_threads, &starts, &along);
        let lease =
            (parts > 1).then(|| work.take(starts.count() * parts * PART_BYTES)).transpose()?;
        let partial = lease.as_ref().map_or(null_mut(), |lease| lease.ptr());
        queue(kernel, teams.grid(parts), &extend(Pass { partial, ..pass }))?;
        if parts == 1 {
            return Ok(());
        }
        let teams = Teams::new(starts.count(), parts.div_ceil(CHUNKS), 1);
        let starts = Axes::new(starts.axes().iter().map(|&(size, [_, out])| (size, [out])));
        queue(MERGE, teams.grid(1), &Merge { teams, result, parts, partial, starts })
    }
}

impl CudaKernel for ReduceArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        [&SUM, &MULTIPLY, &SEARCH].into_iter().flat_map(|typed| &typed.0).collect()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        for kernel in KERNELS {
            cuda.prepare(self.reduction.name(), self.source(), kernel)?;
        }
        Ok(self.partial_bytes())
    }

    unsafe fn run(&self, cuda: &Cuda, work: Work<'_>) -> Result<()> {
        let (op, source) = (self.reduction.name(), self.source());
        // SAFETY: each kernel comes with its one parameter, whose axes are those of this call's views. The work memory
        // has room for every part of every row, and the first launch writes them all.
        self.launch(
            work,
            MOST_THREADS,
            |pass| pass,
            |kernel, grid, call| unsafe { cuda.launch_grid(op, source, kernel, grid, [call]) },
        )
    }
}
