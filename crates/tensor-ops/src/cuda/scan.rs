//! Running sums and products.

use std::ptr::null_mut;

use tensor_core::Result;
use tensor_core::backend::{RawView, Work};
use tensor_cuda::__private::{Axes, Divisor, Param, Source, THREADS};
use tensor_cuda::Cuda;

use super::chunk::{Chunks, Cut, Strip, has_vectors, lanes};
use super::team::{MULTIPROCESSORS, Teams, WARP, side_by_side};
use super::typed::{ForElements, typed};
use crate::backend::{CudaKernel, ScanArgs, starts};

const KERNEL: &str = "scan";
static SUMS: ForElements = typed!(elements "cumsum", "scan.cuh", "#define MULTIPLIES false");
static PRODUCTS: ForElements = typed!(elements "cumprod", "scan.cuh", "#define MULTIPLIES true");

/// The blocks that keep a large card busy. Rows are cut into parts until there are this many.
const BLOCKS: usize = 8 * MULTIPROCESSORS;
/// The fewest elements in a part, and the most parts of all rows together. These bound the work memory.
const LEAST_PART: usize = 2048;
const MOST_PARTS: usize = 1 << 12;
/// Room for the total of a part.
const PART_BYTES: usize = 16;

/// Mirrors the struct of this name in `scan.cuh`.
#[repr(C)]
struct Scan {
    x: Strip,
    out: Strip,
    cut: Cut,
    teams: Teams,
    parts: usize,
    part_len: usize,
    by_parts: Divisor,
    partial: *mut u8,
    writes: u32,
    starts: Axes<2>,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for Scan {}

/// The most parts that each of `rows` of `len` is cut into. A second launch is worth no fewer than four.
fn most_parts(rows: usize, len: usize) -> usize {
    let parts = (len / LEAST_PART).min(MOST_PARTS / rows.max(1));
    if parts < 4 { 1 } else { parts }
}

impl ScanArgs<'_> {
    /// The op's name, and its kernel's source.
    fn source(&self) -> (&'static str, &'static Source) {
        let (op, typed) = if self.multiplies { ("cumprod", &PRODUCTS) } else { ("cumsum", &SUMS) };
        (op, typed.of(self.x.dtype()))
    }
}

impl CudaKernel for ScanArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        SUMS.0.iter().chain(&PRODUCTS.0).collect()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let (op, source) = self.source();
        cuda.prepare(op, source, KERNEL)?;
        let is_cut = most_parts(1, self.x.shape()[self.axis]) > 1;
        let parts = if is_cut { self.x.layout().len() / LEAST_PART } else { 0 };
        Ok(parts.min(MOST_PARTS) * PART_BYTES)
    }

    /// With too few rows to keep a card busy, a first launch finds the total of each of their parts.
    unsafe fn run(&self, cuda: &Cuda, mut work: Work<'_>) -> Result<()> {
        let (ScanArgs { x, axis, out, .. }, (op, source)) = (*self, self.source());
        let (dtype, len, starts) = (x.dtype(), x.shape()[axis], starts([x, out], axis));
        let chunks = Chunks::new(dtype, len, true);
        let strip = |view: RawView<'_>| {
            let others =
                view.shape().iter().copied().zip(view.strides().iter().copied()).enumerate();
            let others = others.filter(|&(i, _)| i != axis).map(|(_, other)| other);
            let step = view.strides()[axis];
            chunks.strip(view, step).aligned_if(has_vectors(dtype, step, others))
        };

        let (rows, (neighbours, [across, _])) = (starts.count(), starts.axes()[0]);
        // As in `scan.cuh`.
        let held = if lanes(dtype) > 4 { 2 } else { 4 };
        let one_tile = chunks.cut.chunks.div_ceil(held);
        let wanted = BLOCKS * THREADS / rows;
        let (spacing, least) = match side_by_side((neighbours, across), x.strides()[axis]) {
            true => (
                neighbours
                    .min(if rows < WARP * BLOCKS { WARP / 2 } else { WARP })
                    .next_power_of_two(),
                1,
            ),
            false => (1, WARP),
        };
        let teams =
            Teams::new(rows, wanted.max(least).min(THREADS / spacing).min(one_tile), spacing);
        let parts = (wanted / teams.size()).min(BLOCKS).min(most_parts(rows, len));
        let parts = if parts < 8 { 1 } else { parts };
        let part_len = chunks.cut.chunks.div_ceil(parts).next_multiple_of(held * teams.size());
        let parts = chunks.cut.chunks.div_ceil(part_len);

        let lease = (parts > 1).then(|| work.take(rows * parts * PART_BYTES)).transpose()?;
        let mut scan = Scan {
            x: strip(x),
            out: strip(out),
            cut: chunks.cut,
            teams,
            parts,
            part_len,
            by_parts: Divisor::new(parts),
            partial: lease.as_ref().map_or(null_mut(), |lease| lease.ptr()),
            writes: 0,
            starts: Axes::of(&starts),
        };
        for writes in u32::from(parts == 1)..2 {
            scan.writes = writes;
            // SAFETY: a `Scan` is the kernel's one parameter, and it walks this call's two views. The lease has
            // room for every part of every row, and the first launch writes them all.
            unsafe { cuda.launch_grid(op, source, KERNEL, teams.grid(parts), [&scan]) }?;
        }
        Ok(())
    }
}
