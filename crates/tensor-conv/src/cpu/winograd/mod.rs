//! Filters of 3 x 3, or of 3 along one axis, with a stride of 1, in fewer multiplications.
//!
//! A block of tiles is transformed once, and then meets each panel of the filters in a product for each point. The filters
//! are transformed anew for each block. That costs a few per cent, and keeps packed filters at their own size, where the
//! transformed ones are four times as large.

mod transforms;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tensor_blas::serial::{Matrix, Pass, pieces};
use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Result};
use tensor_simd::dispatch;

use self::transforms::{Stack, Transforms};
use super::filters::Chunk;
use super::finish::Finisher;
use super::job::Job;
use super::pixels::Pixel;
use super::scratch::{Parts, Regions, in_rows, places};
use crate::backend::Images;

/// The most tiles in a block, and in a run along a row.
const TILES: usize = 96;
const RUN: usize = 16;
/// The most input channels in a chunk.
const DEPTH: usize = 64;
/// The most bytes of a block's transformed input.
const TRANSFORMED: usize = 2304 << 10;
/// The fewest channels that a group may have on either side, and the most on the input's.
const CHANNELS: Range<usize> = 8..1025;
/// The elements between the matrices of two points, which keep those out of one another's sets of the cache.
const GAP: usize = 16;

/// How tiles cover the result.
#[derive(Clone, Copy)]
struct Tiling {
    is_square: bool,
    /// The tiles, as if they were the pixels of images.
    grid: Images,
    /// The most tiles in a block.
    block: usize,
    /// The input channels of a chunk, and of all the chunks, with their padding.
    depth: usize,
    inputs: usize,
}

impl Tiling {
    fn new(job: &Job<'_>) -> Tiling {
        let (mut grid, is_square) = (job.problem.y, job.problem.slides[1].taps > 1);
        grid.size[2] = grid.size[2].div_ceil(if is_square { 4 } else { 1 });
        grid.size[3] = grid.size[3].div_ceil(4);
        let depth = job.problem.inputs().clamp(1, DEPTH).next_multiple_of(16);
        let inputs = job.problem.inputs().clamp(1, CHANNELS.end - 1).next_multiple_of(depth);
        let block = (TRANSFORMED / (36 * inputs * job.tiles.real().size()) / 6 * 6).min(TILES);
        Tiling { is_square, grid, block, depth, inputs }
    }

    /// The rows of a tile's results, and the points along its height.
    fn heights(&self) -> [usize; 2] {
        if self.is_square { [4, 6] } else { [1, 1] }
    }
}

/// Whether the problem, or one with fewer of its taps, may have the right filters.
fn may_suit(job: &Job<'_>) -> bool {
    let width = &job.problem.slides[2];
    CHANNELS.contains(&job.problem.inputs())
        && job.problem.outputs() >= CHANNELS.start
        && width.taps >= 3
        && width.stride == 1
}

pub(super) fn suits(job: &Job<'_>) -> bool {
    let is_three = |axis: usize| matches!(job.problem.slides[axis], slide if (slide.taps, slide.stride, slide.dilation) == (3, 1, 1));
    let [depth, height, _] = job.problem.slides.map(|slide| slide.taps);
    if !(may_suit(job) && depth == 1 && (height == 1 || is_three(1)) && is_three(2)) {
        return false;
    }
    // Costs are in multiplications. A transform takes about as long as four for each number that it makes.
    let (tiling, [inputs, outputs]) =
        (Tiling::new(job), [job.problem.inputs(), job.problem.outputs()].map(|x| x as f64));
    let (tiles, points) = (tiling.grid.pixels(), (6 * tiling.heights()[1]) as f64);
    let filters = 3.0 * tiles.div_ceil(tiling.block) as f64 * inputs * outputs;
    let cost = points * (tiles as f64 * (inputs * outputs + 5.0 * (inputs + outputs)) + filters);
    cost < 0.85 * job.problem.y.pixels() as f64 * job.problem.depth() as f64 * outputs
}

/// The transformed input, the products, a chunk of a panel, its transform, and the pixels of a run.
fn regions(job: &Job<'_>) -> Regions<5> {
    let (Tiling { is_square, block, depth, inputs, .. }, width) =
        (Tiling::new(job), job.tiles.width());
    // A problem with fewer taps may have tiles of one row, which are more.
    let ([images, layers, rows, columns], points) =
        (job.problem.y.size, if is_square { 36 } else { 6 });
    let tiles = [images, layers, rows]
        .iter()
        .fold(columns.div_ceil(4), |all, &size| all.saturating_mul(size))
        .min(block);
    let input = inputs / depth * points * (tiles * depth + GAP);
    let pixels = points / 6 * (4 * columns.div_ceil(4).min(RUN) + 2) * depth.max(width);
    Regions(
        job.tiles.real(),
        [
            input,
            points * (tiles * width + GAP),
            9 * depth * width,
            6 * (depth * width + GAP),
            pixels,
        ],
    )
}

/// A thread's scratch, for this problem or a smaller one.
pub(super) fn bytes(job: &Job<'_>) -> usize {
    if may_suit(job) { regions(job).bytes() } else { 0 }
}

/// Writes the result, and says whether it is right, which it is if every sum was finite. The transforms would spread
/// anything else over a tile.
///
/// # Safety
/// As for [`ConvKernels::convolve`](crate::backend::ConvKernels::convolve), and the job [suits].
pub(super) unsafe fn run(job: &Job<'_>, cpu: &Cpu, mut work: Work<'_>) -> Result<bool> {
    // The last tiles reach past what the results read, and whatever they met there would be rounded into those.
    let mut cropped = *job.problem;
    for (axis, slide) in (1..).zip(&cropped.slides) {
        let end = slide.source(cropped.y.size[axis] - 1, slide.taps - 1) + 1;
        cropped.x.size[axis] = cropped.x.size[axis].min(end.max(0) as usize);
    }
    let job = &Job { problem: &cropped, ..*job };
    let (team, tiling) = (work.take_team(cpu, job.threads, bytes(job))?, Tiling::new(job));
    let (threads, tiles, outputs, groups) =
        (team.width(), tiling.grid.pixels(), job.problem.outputs(), job.problem.groups);
    // More blocks transform the filters again, and more parts of the output channels transform the input again.
    let (fewest, wanted) = (tiles.div_ceil(tiling.block), threads.div_ceil(groups));
    let by_blocks = fewest >= wanted || outputs < 2 * tiles;
    let blocks = Parts::new(
        tiles,
        6,
        if by_blocks { fewest.next_multiple_of(wanted) } else { 1 },
        tiling.block,
    );
    let columns = Parts::new(outputs, job.tiles.width(), wanted.div_ceil(blocks.count), usize::MAX);
    let transforms = match job.tiles.real() {
        DType::F64 => dispatch!(job.isa, S => Transforms::of::<S, f64>(tiling.is_square)),
        _ => dispatch!(job.isa, S => Transforms::of::<S, f32>(tiling.is_square)),
    };
    let (counts, finisher, is_finite) =
        ([groups, blocks.count, columns.count], Finisher::new(job), AtomicBool::new(true));
    team.run(counts.iter().product(), |task, scratch| {
        let ([group, block, part], regions) = (places(task, counts), regions(job).within(scratch));
        let block =
            Block { job, tiling, transforms, finisher, group, tiles: blocks.get(block), regions };
        let channels =
            group * outputs + columns.get(part).start..group * outputs + columns.get(part).end;
        // SAFETY: the tasks divide the result, and each has its own scratch. Each step writes what the next reads.
        let run = || unsafe {
            block.transform_input();
            pieces(channels, job.tiles.width()).all(|outputs| {
                block.multiply(outputs.clone());
                block.finish(outputs)
            })
        };
        if is_finite.load(Relaxed) && !run() {
            is_finite.store(false, Relaxed);
        }
    });
    Ok(is_finite.into_inner())
}

/// Some tiles of one group, and a thread's scratch.
struct Block<'a> {
    job: &'a Job<'a>,
    tiling: Tiling,
    transforms: Transforms,
    finisher: Finisher<'a>,
    group: usize,
    tiles: Range<usize>,
    regions: [Matrix; 5],
}

impl Block<'_> {
    /// Each run of tiles along a row: the block's rows that it has, and its first result.
    fn runs(&self) -> impl Iterator<Item = (Range<usize>, Pixel)> {
        self.tiling.grid.runs(self.tiles.clone(), 3).flat_map(|run| {
            let [image, z, y, x] = run.first;
            let y = y * self.tiling.heights()[0];
            pieces(run.skipped..run.skipped + run.len, RUN)
                .map(move |rows| (rows.clone(), [image, z, y, 4 * (x + rows.start - run.skipped)]))
        })
    }

    /// Each chunk's input channels, with their transform.
    fn chunks(&self) -> impl Iterator<Item = (Range<usize>, Stack)> {
        let (depth, points) = (self.tiling.depth, 6 * self.tiling.heights()[1]);
        let all =
            Stack { first: in_rows(self.regions[0], depth), apart: self.tiles.len() * depth + GAP };
        pieces(0..self.job.problem.inputs(), depth)
            .zip(0..)
            .map(move |(inputs, i)| (inputs, Stack { first: all.get(i * points), ..all }))
    }

    fn products(&self) -> Stack {
        let width = self.job.tiles.width();
        Stack { first: in_rows(self.regions[1], width), apart: self.tiles.len() * width + GAP }
    }

    unsafe fn transform_input(&self) {
        let (job, first) = (self.job, self.group * self.job.problem.inputs());
        for (rows, pixel) in self.runs() {
            for (inputs, transformed) in self.chunks() {
                let (size, channels) = (
                    [1, self.tiling.heights()[1], 4 * rows.len() + 2],
                    first + inputs.start..first + inputs.end,
                );
                // SAFETY: the regions have room for a run's pixels, and for a row for each of the block's tiles.
                unsafe {
                    let x = job.stage(job.source(pixel, [0; 3]), size, channels, self.regions[4]);
                    let pixels = Stack {
                        first: x.matrix([0; 4], 0, x.strides[3]),
                        apart: x.strides[2] as usize,
                    };
                    (self.transforms.input)(
                        pixels,
                        [rows.len(), inputs.len()],
                        transformed.from(rows.start),
                    );
                }
            }
        }
    }

    /// Writes the products at each point, for a panel of output channels. The tiles take whole vectors of those.
    unsafe fn multiply(&self, outputs: Range<usize>) {
        let (job, width) = (self.job, self.job.tiles.width());
        let (columns, taps) =
            (outputs.len().next_multiple_of(job.tiles.lanes()), job.problem.taps());
        let points = Stack {
            first: in_rows(self.regions[3], width),
            apart: self.tiling.depth * width + GAP,
        };
        let whole = job
            .panels_in_place(&Chunk { taps: 0..taps, channels: 0..job.problem.inputs() }, &outputs);
        for (inputs, transformed) in self.chunks() {
            let (depth, pass) = (inputs.len(), Pass { adds: inputs.start > 0, ..Pass::default() });
            let filters = match whole {
                Some((panel, _)) => Stack {
                    first: panel.at(inputs.start, 0),
                    apart: job.problem.inputs() * panel.strides[0] as usize,
                },
                None => {
                    let first = in_rows(self.regions[2], width);
                    // SAFETY: the region has room for nine taps of a chunk.
                    unsafe {
                        job.copy_filters(
                            &Chunk { taps: 0..taps, channels: inputs },
                            outputs.clone(),
                            first,
                        )
                    };
                    Stack { first, apart: depth * width }
                }
            };
            for y in 0..self.tiling.heights()[1] {
                // SAFETY: the filters have whole vectors, and the first chunk writes the products that the others add to.
                unsafe {
                    (self.transforms.filters)(filters, [depth, columns], points, y);
                    for (x, point) in (6 * y..6 * y + 6).enumerate() {
                        let operands =
                            [transformed.get(point), points.get(x), self.products().get(point)];
                        job.tiles.multiply([self.tiles.len(), depth, columns], operands, pass);
                    }
                }
            }
        }
    }

    /// Writes the results of a panel, and says whether their sums were finite.
    unsafe fn finish(&self, outputs: Range<usize>) -> bool {
        let ([_, _, height, length], width) = (self.job.problem.y.size, self.job.tiles.width());
        self.runs().all(|(rows, [image, z, y, x])| {
            let sums =
                Stack { first: in_rows(self.regions[4], width), apart: 4 * rows.len() * width };
            // SAFETY: the region has room for a run's sums, and only those within the result are finished.
            unsafe {
                let is_finite = (self.transforms.products)(
                    self.products().from(rows.start),
                    [rows.len(), outputs.len()],
                    sums,
                );
                for row in 0..self.tiling.heights()[0].min(height - y) {
                    self.finisher.run(
                        [image, z, y + row, x],
                        (4 * rows.len()).min(length - x),
                        outputs.clone(),
                        sums.get(row),
                    );
                }
                is_finite
            }
        })
    }
}
