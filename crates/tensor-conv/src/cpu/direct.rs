//! Any convolution, as a product of patches and filters. A block of patches is gathered a chunk at a time, and stays in
//! the cache while the panels of the filters pass by.

use std::ops::Range;

use tensor_blas::serial::{Clamp, Matrix, Pass, pieces, sum_of_products};
use tensor_core::backend::Work;
use tensor_core::{Cpu, Result};

use super::filters::Chunks;
use super::finish::Finisher;
use super::job::Job;
use super::patches::{MOST_PARTS, Reading};
use super::scratch::{Parts, Regions, in_rows, places};

/// The pixels of a block: as many as keep its patches and its sums to [`BLOCK`] elements, within these limits.
const ROWS: [usize; 2] = [96, 384];
const BLOCK: usize = 48 << 10;
/// The most terms in a chunk, and output channels in a block.
const DEPTH: usize = 256;
const COLUMNS: usize = 512;
/// With no more terms than this, a tile asks for its sums' memory as it starts.
const SHALLOW: usize = 32;
/// The rows of the usual tile.
const TILE: usize = 6;
/// Filters of up to this many elements are copied once for a task, if tiles cannot read them where they lie.
const HELD: usize = 1 << 17;
/// The multiplications that are worth a task, beyond one for each thread.
const TASK: usize = 1 << 27;

/// The patches, the filters and the sums.
fn regions(job: &Job<'_>) -> Regions<3> {
    let (pixels, depth) = (job.problem.y.pixels().min(ROWS[1]), job.problem.depth());
    let columns = job.problem.outputs().min(COLUMNS).next_multiple_of(job.tiles.width());
    let [patches, sums] = [pitch(depth.min(DEPTH)), columns].map(|row| (pixels * row).min(BLOCK));
    Regions(job.tiles.real(), [patches, depth.saturating_mul(columns).min(HELD), sums])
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
    let (problem, threads, reading) = (job.problem, team.width(), Reading::of(job, DEPTH));
    let (pixels, outputs, groups, width) =
        (problem.y.pixels(), problem.outputs(), problem.groups, problem.y.size[3]);
    let each = (pixels * problem.y.channels).saturating_mul(problem.depth()) / (threads * TASK);
    let wanted = if threads == 1 { 1 } else { (threads * each.clamp(1, 4)).div_ceil(groups) };
    let row = pitch(problem.depth().min(DEPTH))
        + outputs.min(COLUMNS).next_multiple_of(job.tiles.width());
    let most = (BLOCK / row / TILE * TILE).clamp(ROWS[0], ROWS[1]);
    // A block of strips has whole rows, if those are short.
    let [unit, most] = match reading {
        Reading::Strips if width <= most => [width, (most / width).min(MOST_PARTS) * width],
        _ => [TILE, most],
    };
    // Each part reads all of the operand that is not divided, so that should be the smaller one.
    let columns =
        Parts::new(outputs, job.tiles.width(), if pixels < outputs { wanted } else { 1 }, COLUMNS);
    let rows = Parts::new(pixels, unit, wanted.div_ceil(columns.count), usize::MAX);
    let (counts, chunks, finisher) =
        ([groups, rows.count, columns.count], Chunks::new(job, DEPTH), Finisher::new(job));
    team.run(counts.iter().product(), |task, scratch| {
        let ([group, row, column], [patches, filters, sums]) =
            (places(task, counts), regions(job).within(scratch));
        let (first, columns, pixels) = (group * outputs, columns.get(column), rows.get(row));
        let channels = first + columns.start..first + columns.end;
        let task = Task { job, reading, chunks, finisher, group, channels, patches, filters, sums };
        // SAFETY: the tasks divide the result, and each has its own scratch.
        unsafe { task.run(Parts::new(pixels.len(), unit, 1, most).of(pixels)) };
    });
    Ok(())
}

/// Some output channels of one group, and a thread's scratch.
struct Task<'a> {
    job: &'a Job<'a>,
    reading: Reading,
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
    /// The problem's operands are written. These blocks of the task's channels are exclusive, and so is its scratch.
    unsafe fn run(&self, blocks: impl Iterator<Item = Range<usize>>) {
        let (job, y, spacing) = (self.job, &self.job.problem.y, self.job.problem.y.spacing());
        let columns = self.channels.len().next_multiple_of(job.tiles.width());
        let mut copying = if job.problem.depth().saturating_mul(columns) <= HELD {
            Copying::All
        } else {
            Copying::Each
        };
        let in_place = (job.is_native(y) && spacing.axis == 0)
            .then(|| y.matrix([0; 4], self.channels.start, spacing.step));
        let clamp = in_place
            .and_then(|_| self.finisher.clamp(&self.channels))
            .filter(|_| self.chunks.count > 0);
        for block in blocks {
            let sums = in_place.map_or(in_rows(self.sums, columns), |all| all.at(block.start, 0));
            // SAFETY: the block fits the scratch, and `multiply` writes the sums that the others read.
            unsafe {
                // A clamp would hide the sums that need mending.
                if clamp.is_none() || self.multiply(block.clone(), sums, copying, clamp) {
                    if self.multiply(block.clone(), sums, copying, None) {
                        self.mend(block.clone(), sums);
                    }
                    self.finisher.pixels(block, self.channels.clone(), sums);
                }
            }
            copying = if copying == Copying::Each { copying } else { Copying::None };
        }
    }

    /// Writes a block's sums, or with a clamp its results, and says whether a sum may not be finite.
    unsafe fn multiply(
        &self,
        block: Range<usize>,
        sums: Matrix,
        copying: Copying,
        mut clamp: Option<Clamp>,
    ) -> bool {
        let (job, width) = (self.job, self.job.tiles.width());
        let (mut copy, mut is_suspect) = (in_rows(self.filters, width), false);
        for row in 0..if self.chunks.count == 0 { block.len() } else { 0 } {
            // SAFETY: this is a row of the sums.
            unsafe { sums.at(row, 0).ptr.write_bytes(0, self.channels.len() * sums.dtype.size()) };
        }
        let with_panels = |chunk| (job.panels_in_place(&chunk, &self.channels), chunk);
        let mut chunks = (0..self.chunks.count)
            .map(|index| with_panels(self.chunks.get(index)))
            .enumerate()
            .peekable();
        while let Some((index, (in_place, chunk))) = chunks.next() {
            let (following, is_last) = (
                chunks.peek().and_then(|(_, (panels, _))| Some(panels.as_ref()?.0)),
                chunks.peek().is_none(),
            );
            // SAFETY: the chunk and the block fit the region of the patches.
            let patches = unsafe {
                job.patches(
                    self.reading,
                    block.clone(),
                    self.group,
                    &chunk,
                    in_rows(self.patches, pitch(chunk.depth())),
                )
            };
            let (apart, widest) =
                in_place.map_or((0, width), |(_, apart)| (apart, job.tiles.widest()));
            for (number, mut outputs) in (0..).zip(pieces(self.channels.clone(), width)) {
                if self.channels.end - outputs.start <= widest {
                    outputs.end = self.channels.end;
                }
                let panel = |number: isize| in_place.map(|(first, _)| first.offset(number * apart));
                let next =
                    if outputs.end < self.channels.end { panel(number + 1) } else { following };
                let mut next = next
                    .filter(|_| copying == Copying::Each)
                    .map(|next| (next, [chunk.depth(), width]));
                // SAFETY: the region of the filters has room for a panel, and for all of them unless each replaces the last.
                unsafe {
                    if in_place.is_none() && copying != Copying::None {
                        job.copy_filters(&chunk, outputs.clone(), copy);
                    }
                    for (rows, patches) in patches.iter() {
                        let operands = [
                            patches,
                            panel(number).unwrap_or(copy),
                            sums.at(rows.start, outputs.start - self.channels.start),
                        ];
                        let clamp = clamp.as_ref().filter(|_| is_last);
                        let pass = Pass {
                            adds: index > 0,
                            watches: is_last,
                            fetches: chunk.depth() <= SHALLOW,
                            next: next.take(),
                            apart,
                            clamp,
                        };
                        is_suspect |= job.tiles.multiply(
                            [rows.len(), chunk.depth(), outputs.len()],
                            operands,
                            pass,
                        );
                    }
                }
                if let Some(clamp) = clamp.as_mut().filter(|clamp| is_last && !clamp.bias.is_null())
                {
                    clamp.bias = clamp.bias.wrapping_add(width * sums.dtype.size());
                }
                copy = copy.at(if copying == Copying::Each { 0 } else { chunk.depth() }, 0);
                if outputs.end == self.channels.end {
                    break;
                }
            }
        }
        is_suspect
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
                if is_inside {
                    // SAFETY: the pixel and the channel are within the input.
                    unsafe { x.matrix(at, self.group * inputs + input, 0).read() }
                } else {
                    0.0
                }
            })
        };
        let filter = |output: usize| {
            // SAFETY: the term and the channel are among the filters'.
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
