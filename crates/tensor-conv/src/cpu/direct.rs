//! Any convolution, as a product of patches and filters. A block of patches is gathered a chunk at a time, and stays in
//! the cache while the panels of the filters pass by.

use std::ops::Range;

use tensor_blas::serial::{Matrix, Pass, pieces, sum_of_products};
use tensor_core::backend::Work;
use tensor_core::{Cpu, Result};

use super::Job;
use super::filters::{Chunk, Chunks};
use super::finish::Finisher;
use super::scratch::{Parts, Regions, in_rows, places};

/// The largest block: its pixels, the terms of a chunk, and its output channels.
const ROWS: usize = 96;
const DEPTH: usize = 256;
const COLUMNS: usize = 512;
/// The rows of the usual tile.
const TILE: usize = 6;
/// Filters of up to this many elements are copied once for a task, if tiles cannot read them where they lie.
const HELD: usize = 1 << 17;
/// Sums of up to this many bytes are still in the first-level cache when they are finished.
const NEAR: usize = 16 << 10;
/// The multiplications that are worth a task, beyond one for each thread.
const TASK: usize = 1 << 23;

/// The patches, the filters and the sums.
fn regions(job: &Job<'_>) -> Regions<3> {
    let (rows, depth, width) =
        (job.problem.y.pixels().min(ROWS), job.problem.depth(), job.tiles.width());
    let columns = job.problem.outputs().min(COLUMNS).next_multiple_of(width);
    Regions(
        job.tiles.real(),
        [rows * pitch(depth.min(DEPTH)), depth.saturating_mul(columns).min(HELD), rows * columns],
    )
}

/// The step between gathered rows, which have a vector to spare.
pub(super) fn pitch(depth: usize) -> usize {
    depth.next_multiple_of(16) + 16
}

/// A thread's scratch, for this problem or a smaller one.
pub(super) fn bytes(job: &Job<'_>) -> usize {
    regions(job).bytes()
}

/// # Safety
/// As for [`ConvKernels::convolve`](crate::backend::ConvKernels::convolve).
pub(super) unsafe fn run(job: &Job<'_>, cpu: &Cpu, mut work: Work<'_>) -> Result<()> {
    let team = work.take_team(cpu, job.threads, bytes(job))?;
    let (problem, threads) = (job.problem, team.width());
    let (pixels, outputs, groups) = (problem.y.pixels(), problem.outputs(), problem.groups);
    let each = (pixels * problem.y.channels).saturating_mul(problem.depth()) / (threads * TASK);
    let wanted = if threads == 1 { 1 } else { (threads * each.clamp(1, 4)).div_ceil(groups) };
    // Each part reads all of the operand that is not divided, so that should be the smaller one.
    let columns =
        Parts::new(outputs, job.tiles.width(), if pixels < outputs { wanted } else { 1 }, COLUMNS);
    let rows = Parts::new(pixels, TILE, wanted.div_ceil(columns.count), usize::MAX);
    let (counts, chunks, finisher) =
        ([groups, rows.count, columns.count], Chunks::new(job, DEPTH), Finisher::new(job));
    team.run(counts.iter().product(), |task, scratch| {
        let ([group, row, column], [patches, filters, sums]) =
            (places(task, counts), regions(job).within(scratch));
        let (first, columns) = (group * outputs, columns.get(column));
        let channels = first + columns.start..first + columns.end;
        // SAFETY: the tasks divide the result, and each has its own scratch.
        unsafe {
            Task { job, chunks, finisher, group, channels, patches, filters, sums }
                .run(rows.get(row))
        };
    });
    Ok(())
}

/// Some output channels of one group, and a thread's scratch.
struct Task<'a> {
    job: &'a Job<'a>,
    chunks: Chunks,
    finisher: Finisher<'a>,
    group: usize,
    channels: Range<usize>,
    patches: Matrix,
    filters: Matrix,
    sums: Matrix,
}

/// Where a block's filters are, if tiles cannot read them where they lie.
#[derive(Clone, Copy, PartialEq)]
enum Copying {
    /// Each panel is copied over the last.
    Each,
    /// The panels are copied one after another, and kept.
    All,
    /// An earlier block has left them all.
    None,
}

impl Task<'_> {
    /// # Safety
    /// The problem's operands are written. These pixels of the task's channels are exclusive, and so is its scratch.
    unsafe fn run(&self, pixels: Range<usize>) {
        let (job, y) = (self.job, &self.job.problem.y);
        let columns = self.channels.len().next_multiple_of(job.tiles.width());
        let mut copying = if job.problem.depth().saturating_mul(columns) <= HELD {
            Copying::All
        } else {
            Copying::Each
        };
        // With few filters, the time goes to the sums.
        let row_bytes = columns * self.sums.dtype.size();
        let most = if job.problem.depth() * row_bytes <= NEAR {
            (NEAR / row_bytes / TILE * TILE).clamp(2 * TILE, ROWS)
        } else {
            ROWS
        };
        let (has_strips, spacing) = (self.chunks.count == 1 && job.has_strips(), y.spacing());
        for run in y.runs(pixels.clone(), if has_strips { 3 } else { 0 }) {
            let first = pixels.start + run.skipped;
            for block in Parts::new(run.len, TILE, 1, most).of(first..first + run.len) {
                let sums = match job.is_native(y) && spacing.axis == 0 {
                    true => y.matrix([0; 4], self.channels.start, spacing.step).at(block.start, 0),
                    false => in_rows(self.sums, columns),
                };
                // SAFETY: the block fits the scratch, and `multiply` writes the sums that the others read.
                unsafe {
                    if self.multiply(block.clone(), sums, has_strips, copying) {
                        self.mend(block.clone(), sums);
                    }
                    self.finisher.pixels(block, self.channels.clone(), sums);
                }
                copying = if copying == Copying::Each { copying } else { Copying::None };
            }
        }
    }

    /// Writes a block's sums, and says whether one may not be finite.
    unsafe fn multiply(
        &self,
        block: Range<usize>,
        sums: Matrix,
        has_strips: bool,
        copying: Copying,
    ) -> bool {
        let (job, width) = (self.job, self.job.tiles.width());
        let (mut copy, mut is_suspect) = (in_rows(self.filters, width), false);
        for row in 0..if self.chunks.count == 0 { block.len() } else { 0 } {
            // SAFETY: this is a row of the sums.
            unsafe { sums.at(row, 0).ptr.write_bytes(0, self.channels.len() * sums.dtype.size()) };
        }
        for index in 0..self.chunks.count {
            let (chunk, is_last) = (self.chunks.get(index), index + 1 == self.chunks.count);
            // SAFETY: the chunk and the block fit the region of the patches.
            let patches = unsafe { self.patches(block.clone(), &chunk, has_strips) };
            let mut panels = pieces(self.channels.clone(), width)
                .map(|outputs| (job.panel_in_place(&chunk, &outputs), outputs))
                .peekable();
            while let Some((in_place, outputs)) = panels.next() {
                let next = match panels.peek() {
                    _ if copying != Copying::Each => None,
                    Some(&(next, _)) => next,
                    None if is_last => None,
                    None => job.panel_in_place(
                        &self.chunks.get(index + 1),
                        &(self.channels.start..self.channels.start + 1),
                    ),
                };
                let pass = Pass { adds: index > 0, watches: is_last, fetches: true, next };
                let (sizes, sums) = (
                    [block.len(), chunk.depth(), outputs.len()],
                    sums.at(0, outputs.start - self.channels.start),
                );
                // SAFETY: the region of the filters has room for a panel, and for all of them unless each replaces the last.
                unsafe {
                    if in_place.is_none() && copying != Copying::None {
                        job.copy_filters(&chunk, outputs, copy);
                    }
                    is_suspect |=
                        job.tiles.multiply(sizes, [patches, in_place.unwrap_or(copy), sums], pass);
                }
                copy = copy.at(if copying == Copying::Each { 0 } else { chunk.depth() }, 0);
            }
        }
        is_suspect
    }

    unsafe fn patches(&self, block: Range<usize>, chunk: &Chunk, has_strips: bool) -> Matrix {
        let (job, gathered) = (self.job, in_rows(self.patches, pitch(chunk.depth())));
        if let Some(all) = job.patches_in_place(self.group) {
            return all.at(block.start, chunk.channels.start);
        }
        // SAFETY: with strips, the block is within a row and the chunk is all the terms.
        unsafe {
            if has_strips {
                return job.strip(
                    places(block.start, job.problem.y.size),
                    block.len(),
                    self.group,
                    self.patches,
                );
            }
            job.gather(block, self.group, chunk, gathered);
        }
        gathered
    }

    /// Computes again, with no overflow on the way, each sum that is not finite although its terms' factors are.
    #[cold]
    unsafe fn mend(&self, block: Range<usize>, sums: Matrix) {
        let (job, x, inputs) = (self.job, &self.job.problem.x, self.job.problem.inputs());
        let terms = || {
            (0..job.problem.taps())
                .map(|tap| job.tap(tap))
                .flat_map(|tap| (0..inputs).map(move |input| (tap, input)))
        };
        let patch = |pixel: usize| {
            let pixel = places(pixel, job.problem.y.size);
            terms().map(move |(tap, input)| {
                let (image, [z, y, column]) = job.source(pixel, tap);
                let at = [image, z as usize, y as usize, column as usize];
                let is_inside = (1..4).all(|axis| at[axis] < x.size[axis]);
                // SAFETY: the pixel and the channel are within the input.
                if is_inside {
                    unsafe { x.matrix(at, self.group * inputs + input, 0).read() }
                } else {
                    0.0
                }
            })
        };
        // SAFETY: the term and the channel are among the filters'.
        let filter = |output: usize| {
            terms().map(move |(tap, input)| unsafe { job.filters_at(tap, input, output).0.read() })
        };
        // Remembering these keeps operands that are full of NaN from costing a sum for each result.
        let mut finite_filters = [None; COLUMNS];
        for (row, pixel) in block.enumerate() {
            let mut finite_patch = None;
            for ((column, output), finite_filter) in
                self.channels.clone().enumerate().zip(&mut finite_filters)
            {
                // SAFETY: the element is one of the block's sums, which are written and exclusive.
                unsafe {
                    if !sums.at(row, column).read().is_finite()
                        && *finite_patch.get_or_insert_with(|| patch(pixel).all(f64::is_finite))
                        && *finite_filter.get_or_insert_with(|| filter(output).all(f64::is_finite))
                    {
                        sums.at(row, column)
                            .write(sum_of_products(patch(pixel).zip(filter(output)), 1.0));
                    }
                }
            }
        }
    }
}
