//! Gathering what the results' sums read of the input, as the rows of a matrix.

use std::ops::Range;

use tensor_blas::serial::Matrix;
use tensor_core::with_float;
use tensor_simd::Lanes;

use super::copy::Source;
use super::filters::Chunk;
use super::job::Job;
use super::pixels::{Pixel, within};
use super::scratch::in_rows;
use crate::backend::Problem;

/// With fewer input channels than this, copying a vector for each tap would move mostly padding.
const FEW_CHANNELS: usize = 8;
/// The most parts that a block's patches come in.
pub(super) const MOST_PARTS: usize = 8;

/// How the tiles get at the patches.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    /// They are the input's own pixels, which are this far apart, as for a filter of 1 x 1.
    Pixels(isize),
    /// There are so few channels, as in a network's first layer, that each row of results gets a [strip](Job::strip).
    Strips,
    Gathered,
}

impl Reading {
    /// A strip has at most `deepest` terms.
    pub fn of(job: &Job<'_>, deepest: usize) -> Reading {
        let (Problem { x, y, slides, .. }, inputs, spacing) =
            (job.problem, job.problem.inputs(), job.problem.x.spacing());
        let is_product =
            slides.iter().all(|slide| (slide.taps, slide.stride, slide.before) == (1, 1, 0))
                && x.size == y.size;
        if is_product && job.is_native(x) && spacing.axis == 0 {
            Reading::Pixels(spacing.step)
        } else if inputs < FEW_CHANNELS
            && job.problem.depth() <= deepest
            && slides[2].dilation == 1
            && slides[2].stride < slides[2].taps
        {
            Reading::Strips
        } else {
            Reading::Gathered
        }
    }
}

/// A block's patches, as matrices that each have some of its rows.
pub(super) struct Patches {
    /// The row at which each ends.
    parts: [(usize, Matrix); MOST_PARTS],
    count: usize,
}

impl Patches {
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Range<usize>, Matrix)> {
        self.parts[..self.count]
            .iter()
            .scan(0, |start, &(end, part)| Some((std::mem::replace(start, end)..end, part)))
    }
}

impl Job<'_> {
    /// Where a tap of this result reads.
    #[inline]
    pub fn source(&self, [image, z, y, x]: Pixel, tap: [usize; 3]) -> Source {
        let [depth, height, width] = &self.problem.slides;
        (image, [depth.source(z, tap[0]), height.source(y, tap[1]), width.source(x, tap[2])])
    }

    /// A chunk's terms for each of these results, which lie in at most [`MOST_PARTS`] rows if they are read in strips.
    ///
    /// # Safety
    /// As for [`Job::gather`]. The reading is the job's, and for strips the chunk is all the terms.
    #[inline]
    pub unsafe fn patches(
        &self,
        reading: Reading,
        pixels: Range<usize>,
        group: usize,
        chunk: &Chunk,
        room: Matrix,
    ) -> Patches {
        let (x, channel) = (&self.problem.x, group * self.problem.inputs() + chunk.channels.start);
        let mut patches = Patches { parts: [(pixels.len(), room); _], count: 1 };
        match reading {
            Reading::Pixels(step) => {
                patches.parts[0].1 = x.matrix([0; 4], channel, step).at(pixels.start, 0)
            }
            // SAFETY: the room is what this asks for.
            Reading::Gathered => unsafe { self.gather(pixels, group, chunk, room) },
            Reading::Strips => {
                for (number, run) in self.problem.y.runs(pixels, 3).enumerate() {
                    // SAFETY: each run has the room of its own rows.
                    let strip =
                        unsafe { self.strip(run.first, run.len, group, room.at(run.skipped, 0)) };
                    (patches.parts[number], patches.count) =
                        ((run.skipped + run.len, strip), number + 1);
                }
            }
        }
        patches
    }

    /// The patches of `count` results in one row, as rows that overlap. For each column of the input, the strip has all that
    /// the filters read there, so it is copied once for all the taps along the width.
    ///
    /// # Safety
    /// The input is written, and has strips. `to` is exclusive, with room for `count` whole patches.
    unsafe fn strip(&self, first: Pixel, count: usize, group: usize, to: Matrix) -> Matrix {
        let (x, inputs, [depth, height, width]) =
            (&self.problem.x, self.problem.inputs(), &self.problem.slides);
        let (column, columns, left) =
            (depth.taps * height.taps * inputs, width.span(count), width.source(first[3], 0));
        let (strip, inside) = (in_rows(to, column), within(left, 1, columns, x.size[3]));
        let (layers, rows) =
            (depth.taps_within(first[1], x.size[1]), height.taps_within(first[2], x.size[2]));
        let is_clipped = layers.len() < depth.taps || rows.len() < height.taps;
        for zeros in
            if is_clipped { [0..columns, 0..0] } else { [0..inside.start, inside.end..columns] }
        {
            // SAFETY: the strip is no longer than the patches, since a stride is less than the taps.
            unsafe {
                strip.at(zeros.start, 0).ptr.write_bytes(0, zeros.len() * column * to.dtype.size())
            };
        }
        for (layer, row) in layers
            .flat_map(|layer| rows.clone().map(move |row| (layer, row)))
            .filter(|_| !inside.is_empty())
        {
            let (image, [z, y, _]) = self.source(first, [layer, row, 0]);
            let pixel = [image, z as usize, y as usize, (left + inside.start as isize) as usize];
            let (from, to) = (
                x.matrix(pixel, group * inputs, x.strides[3]),
                strip.at(inside.start, (layer * height.taps + row) * inputs),
            );
            // SAFETY: these pixels are within the input, and their columns within the strip. The next row covers a spill.
            with_float!(x.dtype, T => unsafe { copy_narrow::<T>(from, [inside.len(), inputs], to, row + 1 < rows.end) });
        }
        in_rows(to, width.stride * column)
    }
}

/// Widens a matrix of a few columns, and writes nothing else unless it `spills`, when it may write one more column.
///
/// # Safety
/// `from` is written `T`s, and `to` is exclusive, with adjacent columns.
#[inline(never)]
unsafe fn copy_narrow<T: Lanes>(
    from: Matrix,
    [rows, columns]: [usize; 2],
    to: Matrix,
    spills: bool,
) {
    let ([down, across], step) = (from.strides, to.strides[0]);
    let (from, to) = (from.ptr.cast::<T>(), to.ptr.cast::<T::Real>());
    // SAFETY: each access is to one of the rows and one of the columns.
    unsafe {
        if columns == 3 && across == 1 {
            // All but the last row are moved with a fourth element, if that is the next row's first.
            let quick = if down == 3 && spills { rows as isize - 1 } else { 0 };
            for row in 0..quick {
                to.offset(row * step)
                    .cast::<[T::Real; 4]>()
                    .write(from.offset(row * 3).cast::<[T; 4]>().read().map(T::widen));
            }
            for row in quick..rows as isize {
                to.offset(row * step)
                    .cast::<[T::Real; 3]>()
                    .write(from.offset(row * down).cast::<[T; 3]>().read().map(T::widen));
            }
            return;
        }
        for column in 0..columns as isize {
            for row in 0..rows as isize {
                to.offset(row * step + column)
                    .write(from.offset(row * down + column * across).read().widen());
            }
        }
    }
}
