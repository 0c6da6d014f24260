//! Copying rows of the input's pixels to scratch, channels-last and in the type of sums, with zeros for the padding.

use std::ops::Range;

use tensor_blas::serial::{Matrix, Wide, gather};
use tensor_core::with_float;
use tensor_simd::{Lanes, Simd, Vector, dispatch, opaque};

use super::filters::Chunk;
use super::job::Job;
use super::pixels::within;
use crate::backend::Images;

/// An image, and a place along the depth, the height and the width that may be out of bounds.
pub(super) type Source = (usize, [isize; 3]);

impl Job<'_> {
    /// Writes a row of a chunk's terms for each of these results.
    ///
    /// # Safety
    /// The input is written, and the pixels, the group and the chunk are the problem's. `to` is exclusive, and each of its
    /// rows has a vector to spare.
    pub unsafe fn gather(&self, pixels: Range<usize>, group: usize, chunk: &Chunk, to: Matrix) {
        // SAFETY: the kernel is that of the input's type, and asks what this method does.
        with_float!(self.problem.x.dtype, T => dispatch!(self.isa, S => unsafe { gather_as::<S, T>(self, pixels, group, chunk, to) }));
    }

    /// Copies a box of one image, and gives it as images whose channels are padded to whole vectors.
    ///
    /// # Safety
    /// The input is written, and has this image and these channels. `to` is exclusive, with room for all that.
    pub unsafe fn stage(
        &self,
        corner: Source,
        [depth, height, width]: [usize; 3],
        channels: Range<usize>,
        to: Matrix,
    ) -> Images {
        let pixel = channels.len().next_multiple_of(self.tiles.lanes());
        let strides =
            [0, height * width * pixel, width * pixel, pixel].map(|stride| stride as isize);
        let staged = Images {
            ptr: to.ptr,
            dtype: to.dtype,
            size: [1, depth, height, width],
            strides,
            channels: pixel,
            across: 1,
        };
        // SAFETY: the kernel is that of the input's type, and asks what this method does.
        with_float!(self.problem.x.dtype, T => dispatch!(self.isa, S => unsafe { stage_as::<S, T>(self, corner, channels, &staged) }));
        staged
    }
}

unsafe fn gather_as<S: Simd, T: Lanes>(
    job: &Job<'_>,
    pixels: Range<usize>,
    group: usize,
    chunk: &Chunk,
    to: Matrix,
) {
    let (first, len) = (group * job.problem.inputs() + chunk.channels.start, chunk.channels.len());
    let ([depth, height, width], start) = (job.problem.slides, job.tap(chunk.taps.start));
    S::vectorize(
        #[inline(always)]
        move || {
            for run in job.problem.y.runs(pixels, 3) {
                let [mut z, mut y, mut x] = start;
                for number in 0..chunk.taps.len() {
                    let (source, to) =
                        (job.source(run.first, [z, y, x]), to.at(run.skipped, number * len));
                    // SAFETY: what spills past this tap's columns lands on the next tap's, or on the spare vector.
                    unsafe {
                        copy_row::<S, T>(
                            job,
                            source,
                            [run.len, width.stride],
                            first..first + len,
                            to,
                        )
                    };
                    (x, z, y) = match (y + 1 < height.taps, z + 1 < depth.taps) {
                        (true, _) => (x, z, y + 1),
                        (_, true) => (x, z + 1, 0),
                        _ => (x + 1, 0, 0),
                    };
                }
            }
        },
    );
}

unsafe fn stage_as<S: Simd, T: Lanes>(
    job: &Job<'_>,
    (image, [z, y, x]): Source,
    channels: Range<usize>,
    to: &Images,
) {
    S::vectorize(
        #[inline(always)]
        move || {
            for layer in 0..to.size[1] {
                for row in 0..to.size[2] {
                    let (source, line) = (
                        (image, [z + layer as isize, y + row as isize, x]),
                        to.matrix([0, layer, row, 0], 0, to.strides[3]),
                    );
                    // SAFETY: this is one row of the box.
                    unsafe {
                        copy_row::<S, T>(job, source, [to.size[3], 1], channels.clone(), line)
                    };
                }
            }
        },
    );
}

/// Copies `count` pixels of a row that are `apart` from each other. Each one's last vector is written whole.
///
/// The columns are opaque, or the compiler would call `memcpy` and `memset` for each pixel.
#[inline(always)]
unsafe fn copy_row<S: Simd, T: Lanes>(
    job: &Job<'_>,
    (image, [z, y, x]): Source,
    [count, apart]: [usize; 2],
    channels: Range<usize>,
    to: Matrix,
) {
    let (images, len, lanes) =
        (&job.problem.x, channels.len() as isize, Wide::<T, S>::LANES as isize);
    let is_inside = (z as usize) < images.size[1] && (y as usize) < images.size[2];
    let inside = if is_inside { within(x, apart, count, images.size[3]) } else { 0..0 };
    let line = |row: usize| to.ptr.cast::<T::Real>().wrapping_offset(row as isize * to.strides[0]);
    // SAFETY: only pixels within the input are read, and `to` has room for whole vectors in each of `count` rows.
    unsafe {
        for rows in [0..inside.start, inside.end..count] {
            for row in rows {
                let mut column = 0;
                while column < len {
                    Wide::<T, S>::zero().store(line(row).offset(column));
                    column = opaque(column + lanes);
                }
            }
        }
        if inside.is_empty() {
            return;
        }
        let pixel = [image, z as usize, y as usize, (x + (inside.start * apart) as isize) as usize];
        let from =
            images.matrix(pixel, channels.start, images.strides[3].wrapping_mul(apart as isize));
        if images.across != 1 {
            return job.tiles.widen(from, [inside.len(), channels.len()], to.at(inside.start, 0));
        }
        let (mut next, whole) = (from.ptr.cast::<T>(), len - len % lanes);
        for row in inside {
            let mut column = 0;
            while column < whole {
                T::load::<S>(next.offset(column)).store(line(row).offset(column));
                column = opaque(column + lanes);
            }
            if whole < len {
                gather::<S, T>(next.offset(whole), 1, (len - whole) as usize)
                    .store(line(row).offset(whole));
            }
            next = next.wrapping_offset(from.strides[0]);
        }
    }
}
