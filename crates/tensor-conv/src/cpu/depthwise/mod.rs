//! Depthwise convolution, in which each lane of a vector is a channel with a filter of its own.

mod rows;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tensor_blas::serial::{Matrix, pieces};
use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Result};
use tensor_simd::dispatch;

use self::rows::Rows;
use super::filters::Chunk;
use super::finish::{Finisher, limits};
use super::job::Job;
use super::scratch::{Parts, Regions, in_rows, places};

/// The most channels, pixels of a row, and pixels in all, that are computed together.
const CHANNELS: usize = 256;
const WIDTH: usize = 32;
const TOGETHER: usize = 64;
/// The most pixels of the input that are staged at a time, which is the most taps too.
const STAGED: usize = 768;

/// The pixels of the input that this many rows of results read.
fn staged(job: &Job<'_>, rows: usize, width: usize) -> usize {
    let [depth, height, along] = &job.problem.slides;
    depth.span(1).saturating_mul(height.span(rows)).saturating_mul(along.span(width))
}

pub(super) fn suits(job: &Job<'_>) -> bool {
    job.problem.is_depthwise() && job.problem.taps() > 0 && staged(job, 1, 1) <= STAGED
}

/// The filters, the bias, a box of the input, and the sums.
fn regions(job: &Job<'_>) -> Regions<4> {
    let (channels, [_, _, height, width]) =
        (job.problem.groups.min(CHANNELS).next_multiple_of(16), job.problem.y.size);
    let pixels = [
        job.problem.taps().min(STAGED),
        1,
        staged(job, height, width.min(WIDTH)).min(STAGED),
        height.saturating_mul(width).min(TOGETHER),
    ];
    Regions(job.tiles.real(), pixels.map(|pixels| pixels * channels))
}

/// A thread's scratch, for this problem or a smaller one.
pub(super) fn bytes(job: &Job<'_>) -> usize {
    if job.problem.is_depthwise() { regions(job).bytes() } else { 0 }
}

/// Writes the result, and says whether it is right, which it is if every sum was finite.
///
/// # Safety
/// As for [`ConvKernels::convolve`](crate::backend::ConvKernels::convolve), and the job [suits].
pub(super) unsafe fn run(job: &Job<'_>, cpu: &Cpu, mut work: Work<'_>) -> Result<bool> {
    let (team, [images, depth, height, _]) =
        (work.take_team(cpu, job.threads, bytes(job))?, job.problem.y.size);
    let channels = Parts::new(job.problem.groups, job.tiles.width(), 1, CHANNELS);
    let wanted = if team.width() == 1 { 1 } else { team.width().div_ceil(images * depth) };
    // Threads share the rows, unless those are few and the blocks of channels come out even.
    let rows = Parts::new(
        height,
        1,
        if channels.count.is_multiple_of(wanted) && height < 4 * wanted { 1 } else { wanted },
        usize::MAX,
    );
    let (counts, finisher, is_finite) =
        ([images, depth, rows.count, channels.count], Finisher::new(job), AtomicBool::new(true));
    team.run(counts.iter().product(), |task, scratch| {
        let [image, layer, part, block] = places(task, counts);
        let task = Task {
            job,
            finisher,
            image,
            layer,
            channels: channels.get(block),
            regions: regions(job).within(scratch),
        };
        // SAFETY: the tasks divide the result, and each has its own scratch.
        if is_finite.load(Relaxed) && !unsafe { task.run(rows.get(part)) } {
            is_finite.store(false, Relaxed);
        }
    });
    Ok(is_finite.into_inner())
}

/// Some channels of one layer of an image, and a thread's scratch.
struct Task<'a> {
    job: &'a Job<'a>,
    finisher: Finisher<'a>,
    image: usize,
    layer: usize,
    channels: Range<usize>,
    regions: [Matrix; 4],
}

impl Task<'_> {
    /// # Safety
    /// The problem's operands are written. These rows of the task's channels are exclusive, and so is its scratch.
    unsafe fn run(&self, rows: Range<usize>) -> bool {
        let (job, problem, channels) = (self.job, self.job.problem, self.channels.clone());
        let padded = channels.len().next_multiple_of(job.tiles.lanes());
        let [copy, bias, stage, sums] = self.regions.map(|region| in_rows(region, padded));
        let is_native = |images| job.is_native(images) && padded == channels.len();
        let fused = limits(problem.activation)
            .filter(|_| problem.residual.is_none() && is_native(&problem.y));
        let (all, panel) = (Chunk { taps: 0..problem.taps(), channels: 0..1 }, job.tiles.width());
        let in_place = job.panels_in_place(&all, &channels);
        let (filters, panels) = in_place
            .map_or((copy, (panel, panel as isize)), |(first, apart)| (first, (panel, apart)));
        // SAFETY: the regions have a row for each tap, and one for the bias.
        unsafe {
            if in_place.is_none() {
                job.copy_filters(&all, channels.clone(), copy);
            }
            match problem.bias.filter(|_| fused.is_some()) {
                Some(given) => job.tiles.widen(
                    given.matrix([0; 4], channels.start, 0),
                    [1, channels.len()],
                    bias,
                ),
                None => bias.ptr.write_bytes(0, padded * bias.dtype.size()),
            }
        }
        let kernel: unsafe fn(&Rows) -> bool = match job.tiles.real() {
            DType::F64 => dispatch!(job.isa, S => rows::sum::<S, f64>),
            _ => dispatch!(job.isa, S => rows::sum::<S, f32>),
        };
        let most = |limit: usize, fits: &dyn Fn(usize) -> bool| {
            (1..=limit).rev().find(|&count| fits(count)).unwrap_or(1)
        };
        let width = most(WIDTH.min(problem.y.size[3]), &|width| staged(job, 1, width) <= STAGED);
        let height = if is_native(&problem.x) {
            rows.len()
        } else {
            most(WIDTH, &|height| staged(job, height, width) <= STAGED)
        };
        let (across, mut is_finite) = (Parts::new(problem.y.size[3], 1, 1, width), true);
        for band in Parts::new(rows.len(), 1, 1, height).of(rows) {
            for columns in across.of(0..problem.y.size[3]) {
                let (mut x, mut slides) =
                    (problem.x.offset(self.image as isize * problem.x.strides[0]), problem.slides);
                x = x.offset(channels.start as isize * x.across);
                if !is_native(&problem.x) {
                    let corner =
                        job.source([self.image, self.layer, band.start, columns.start], [0; 3]);
                    let size = [
                        slides[0].span(1),
                        slides[1].span(band.len()),
                        slides[2].span(columns.len()),
                    ];
                    // SAFETY: the band's height and width were chosen for its box to fit.
                    x = unsafe { job.stage(corner, size, channels.clone(), stage) };
                    slides
                        .iter_mut()
                        .zip(corner.1)
                        .for_each(|(slide, start)| slide.before += start);
                }
                for rows in pieces(band.clone(), TOGETHER / width) {
                    let (first, size) = (
                        [self.image, self.layer, rows.start, columns.start],
                        [rows.len(), columns.len(), padded],
                    );
                    let (y, limits) = match fused {
                        Some(limits) => (
                            Matrix {
                                strides: [problem.y.strides[2], problem.y.strides[3]],
                                ..problem.y.matrix(first, channels.start, 0)
                            },
                            limits,
                        ),
                        None => (
                            Matrix {
                                strides: [width * padded, padded].map(|x| x as isize),
                                ..sums
                            },
                            [f64::NEG_INFINITY, f64::INFINITY],
                        ),
                    };
                    // SAFETY: each operand has whole vectors of the sums' type, and `y` is exclusive.
                    unsafe {
                        is_finite &= kernel(&Rows {
                            x,
                            slides,
                            filters,
                            panels,
                            bias,
                            limits,
                            first,
                            size,
                            y,
                        });
                        for (number, row) in rows.enumerate().filter(|_| fused.is_none()) {
                            let first = [self.image, self.layer, row, columns.start];
                            self.finisher.run(
                                first,
                                columns.len(),
                                channels.clone(),
                                sums.at(number * width, 0),
                            );
                        }
                    }
                }
            }
        }
        is_finite
    }
}
