//! The gradient of the filters: for each term, the sum over all pixels of the input times the result's gradient.
//!
//! A task has some of the filters, and passes over all the pixels in order. Its sums move to totals in f64 now and then,
//! so that they stay accurate for any number of pixels.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

use std::ops::Range;

use tensor_blas::serial::{Matrix, Pass, Wide, gather, pieces};
use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Result, with_float};
use tensor_simd::{Lanes, MAX_LANES, Simd, Vector, dispatch};

use super::direct::pitch;
use super::filters::{Chunk, Chunks};
use super::job::Job;
use super::pixels::within;
use super::scratch::{Parts, Regions, in_rows, places};

/// The most pixels, terms and output channels in a block.
const PIXELS: usize = 128;
const DEPTH: usize = 256;
const OUTPUTS: usize = 96;
/// The pixels whose sums move to the totals together.
const RUN: usize = 16 * PIXELS;
/// The vectors of channels in a task of a depthwise gradient.
const VECTORS: usize = 4;

/// The patches, the transposed gradient, the sums, and twice as much for the totals.
fn regions(job: &Job<'_>) -> Regions<4> {
    let (pixels, outputs) =
        (job.problem.y.pixels().min(PIXELS), job.problem.outputs().min(OUTPUTS));
    let terms = pitch(job.problem.depth().min(DEPTH));
    Regions(
        job.tiles.real(),
        [pixels * terms, outputs * pitch(pixels), outputs * terms, 2 * outputs * terms],
    )
}

/// A thread's scratch, for this problem or a smaller one.
pub(super) fn bytes(job: &Job<'_>) -> usize {
    if job.problem.is_depthwise() { 0 } else { regions(job).bytes() }
}

/// # Safety
/// As for [`ConvKernels::filter_gradient`](crate::backend::ConvKernels::filter_gradient).
pub(super) unsafe fn run(job: &Job<'_>, cpu: &Cpu, mut work: Work<'_>) -> Result<()> {
    let (team, problem) = (work.take_team(cpu, job.threads, bytes(job))?, job.problem);
    if problem.is_depthwise() {
        let kernel = with_float!(problem.x.dtype, T => dispatch!(job.isa, S => depthwise::<S, T> as unsafe fn(&Job<'_>, _, _)));
        let channels =
            Parts::new(problem.groups, VECTORS * job.tiles.lanes(), 1, VECTORS * job.tiles.lanes());
        let counts = [channels.count, problem.taps()];
        team.run(counts.iter().product(), |task, _| {
            let [part, tap] = places(task, counts);
            // SAFETY: the tasks divide the filters.
            unsafe { kernel(job, channels.get(part), job.tap(tap)) };
        });
        return Ok(());
    }
    let chunks = Chunks::new(job, DEPTH);
    let outputs = Parts::new(
        problem.outputs(),
        6,
        team.width().div_ceil(problem.groups * chunks.count),
        OUTPUTS,
    );
    let counts = [problem.groups, chunks.count, outputs.count];
    team.run(counts.iter().product(), |task, scratch| {
        let [group, chunk, part] = places(task, counts);
        let (first, part) = (group * problem.outputs(), outputs.get(part));
        // SAFETY: the tasks divide the filters, and each has its own scratch.
        unsafe {
            dense(job, group, &chunks.get(chunk), first + part.start..first + part.end, scratch)
        };
    });
    Ok(())
}

/// Writes the gradient of a chunk of the filters of some output channels.
unsafe fn dense(
    job: &Job<'_>,
    group: usize,
    chunk: &Chunk,
    outputs: Range<usize>,
    scratch: *mut u8,
) {
    let ([patches, turned, sums, totals], y, depth) =
        (regions(job).within(scratch), &job.problem.y, chunk.depth());
    let (most, spacing) = (y.pixels().min(PIXELS), y.spacing());
    let (patches, turned, sums) =
        (in_rows(patches, pitch(depth)), in_rows(turned, pitch(most)), in_rows(sums, depth));
    // SAFETY: the regions are exclusive and this large. Tiles read the patches in whole vectors, past what is gathered.
    let totals = unsafe {
        patches.ptr.write_bytes(0, most * pitch(depth) * patches.dtype.size());
        totals.ptr.cast::<f64>().write_bytes(0, outputs.len() * depth);
        std::slice::from_raw_parts_mut(totals.ptr.cast::<f64>(), outputs.len() * depth)
    };
    for run in pieces(0..y.pixels(), RUN) {
        for block in pieces(run.clone(), PIXELS) {
            // SAFETY: the block fits the regions, and the first of a run writes the sums that the others add to.
            unsafe {
                job.gather(block.clone(), group, chunk, patches);
                for part in y.runs(block.clone(), spacing.axis) {
                    let from = y.matrix(part.first, outputs.start, spacing.step).t();
                    job.tiles.widen(from, [outputs.len(), part.len], turned.at(0, part.skipped));
                }
                for terms in pieces(0..depth, job.tiles.width()) {
                    let (operands, adds) = (
                        [turned, patches.at(0, terms.start), sums.at(0, terms.start)],
                        block.start > run.start,
                    );
                    job.tiles.multiply(
                        [outputs.len(), block.len(), terms.len()],
                        operands,
                        Pass { adds, ..Pass::default() },
                    );
                }
            }
        }
        // SAFETY: the run has written a sum for each total, in one of these two types.
        unsafe {
            if sums.dtype == DType::F64 {
                add::<f64>(sums, totals)
            } else {
                add::<f32>(sums, totals)
            }
        };
    }
    for (output, totals) in outputs.zip(totals.chunks(depth)) {
        for (tap, totals) in chunk.taps.clone().zip(totals.chunks(chunk.channels.len())) {
            let to = job.filters_at(job.tap(tap), chunk.channels.start, output).0;
            // SAFETY: these are the task's own filters.
            totals
                .iter()
                .enumerate()
                .for_each(|(input, &total)| unsafe { to.at(input, 0).write(total) });
        }
    }
}

unsafe fn add<R: Copy + Into<f64>>(sums: Matrix, totals: &mut [f64]) {
    // SAFETY: the caller has written that many, one after another.
    let sums = unsafe { std::slice::from_raw_parts(sums.ptr.cast::<R>(), totals.len()) };
    totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total += sum.into());
}

/// Writes the gradient of one tap of a few vectors of channels.
unsafe fn depthwise<S: Simd, T: Lanes>(job: &Job<'_>, channels: Range<usize>, tap: [usize; 3]) {
    let (x, y, stride, lanes) =
        (&job.problem.x, &job.problem.y, job.problem.slides[2].stride, Wide::<T, S>::LANES);
    let mut totals = [[0.0; MAX_LANES]; VECTORS];
    for pixels in pieces(0..y.pixels(), RUN / 8) {
        let sums = S::vectorize(
            #[inline(always)]
            || {
                let mut sums = [Wide::<T, S>::zero(); VECTORS];
                for run in y.runs(pixels, 3) {
                    let (image, [z, row, left]) = job.source(run.first, tap);
                    let is_inside = (z as usize) < x.size[1] && (row as usize) < x.size[2];
                    for place in
                        if is_inside { within(left, stride, run.len, x.size[3]) } else { 0..0 }
                    {
                        let read = x.matrix(
                            [
                                image,
                                z as usize,
                                row as usize,
                                (left + (place * stride) as isize) as usize,
                            ],
                            channels.start,
                            0,
                        );
                        let written =
                            y.matrix(run.first, channels.start, y.strides[3]).at(place, 0);
                        for v in 0..VECTORS {
                            let (first, count) = (
                                (v * lanes) as isize,
                                channels.len().saturating_sub(v * lanes).min(lanes),
                            );
                            if count > 0 {
                                // SAFETY: both pixels are within their images, and have these channels.
                                let [a, b] = unsafe {
                                    let a = gather::<S, T>(
                                        read.ptr.cast::<T>().offset(first * x.across),
                                        x.across,
                                        count,
                                    );
                                    [
                                        a,
                                        gather::<S, T>(
                                            written.ptr.cast::<T>().offset(first * y.across),
                                            y.across,
                                            count,
                                        ),
                                    ]
                                };
                                sums[v] = a.mul_add(b, sums[v]);
                            }
                        }
                    }
                }
                sums.map(Vector::to_array)
            },
        );
        totals
            .as_flattened_mut()
            .iter_mut()
            .zip(sums.as_flattened())
            .for_each(|(total, &sum)| *total += sum.into());
    }
    for (i, channel) in channels.enumerate() {
        // SAFETY: this is one of the task's own filters.
        unsafe { job.filters_at(tap, 0, channel).0.write(totals[i / lanes][i % lanes]) };
    }
}
