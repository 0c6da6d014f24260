//! Gathering what the results' sums read of the input, as the rows of a matrix.

use std::ops::Range;

use tensor_blas::serial::Matrix;
use tensor_core::with_float;
use tensor_simd::Lanes;

use super::Job;
use super::filters::Chunk;
use super::pixels::{Pixel, within};
use super::scratch::in_rows;

/// With fewer input channels than this, copying a vector for each tap would move mostly padding.
const FEW_CHANNELS: usize = 8;

impl Job<'_> {
    /// Where a tap of this result reads.
    #[inline]
    pub fn source(&self, [image, z, y, x]: Pixel, tap: [usize; 3]) -> (usize, [isize; 3]) {
        let [depth, height, width] = &self.problem.slides;
        (image, [depth.source(z, tap[0]), height.source(y, tap[1]), width.source(x, tap[2])])
    }

    /// All the patches of a group, if they are the input's own pixels, as for a filter of 1 x 1.
    pub fn patches_in_place(&self, group: usize) -> Option<Matrix> {
        let (x, spacing) = (&self.problem.x, self.problem.x.spacing());
        let is_product = self
            .problem
            .slides
            .iter()
            .all(|slide| (slide.taps, slide.stride, slide.before) == (1, 1, 0));
        (is_product && x.size == self.problem.y.size && self.is_native(x) && spacing.axis == 0)
            .then(|| x.matrix([0; 4], group * self.problem.inputs(), spacing.step))
    }

    /// Writes a row of a chunk's terms for each of these results.
    ///
    /// # Safety
    /// The input is written, and the pixels, the group and the chunk are the problem's. `to` is exclusive, and each of its
    /// rows has a vector to spare.
    pub unsafe fn gather(&self, pixels: Range<usize>, group: usize, chunk: &Chunk, to: Matrix) {
        let (first, stride) =
            (group * self.problem.inputs() + chunk.channels.start, self.problem.slides[2].stride);
        let (channels, runs) =
            (first..first + chunk.channels.len(), self.problem.y.runs(pixels, 3));
        for (number, tap) in chunk.taps.clone().map(|tap| self.tap(tap)).enumerate() {
            for run in runs.clone() {
                let (source, to) =
                    (self.source(run.first, tap), to.at(run.skipped, number * channels.len()));
                // SAFETY: what spills past this tap's columns lands on the next tap's, or on the spare vector.
                unsafe {
                    self.problem.x.copy_row(
                        self.tiles,
                        source,
                        [run.len, stride],
                        channels.clone(),
                        to,
                    )
                };
            }
        }
    }

    /// Whether the input has so few channels, as in a network's first layer, that it is better read in [strips](Job::strip).
    pub fn has_strips(&self) -> bool {
        let width = &self.problem.slides[2];
        self.problem.inputs() < FEW_CHANNELS && width.dilation == 1 && width.stride < width.taps
    }

    /// The patches of `count` results in one row, as rows that overlap. For each column of the input, the strip has all that
    /// the filters read there, so it is copied once for all the taps along the width.
    ///
    /// # Safety
    /// The input is written, and has strips. `to` is exclusive, with room for `count` whole patches.
    pub unsafe fn strip(&self, first: Pixel, count: usize, group: usize, to: Matrix) -> Matrix {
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
            // SAFETY: these pixels are within the input, and their columns within the strip.
            with_float!(x.dtype, T => unsafe { copy_narrow::<T>(from, [inside.len(), inputs], to) });
        }
        in_rows(to, width.stride * column)
    }
}

/// Widens a matrix of a few columns, and writes nothing else.
///
/// # Safety
/// `from` is written `T`s, and `to` is exclusive, with adjacent columns.
#[inline(never)]
unsafe fn copy_narrow<T: Lanes>(from: Matrix, [rows, columns]: [usize; 2], to: Matrix) {
    let ([down, across], step) = (from.strides, to.strides[0]);
    let (from, to) = (from.ptr.cast::<T>(), to.ptr.cast::<T::Real>());
    // SAFETY: each access is to one of the rows and one of the columns.
    unsafe {
        if columns == 3 && across == 1 {
            for row in 0..rows as isize {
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
