//! Walking the pixels of images.

use std::ops::Range;

use tensor_blas::serial::Matrix;

use super::scratch::places;
use crate::backend::{Images, Slide};

/// An image, and a place along the depth, the height and the width.
pub(super) type Pixel = [usize; 4];

/// Pixels that follow one another, and are evenly spaced.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// How many pixels of the range come before it.
    pub skipped: usize,
    pub first: Pixel,
    pub len: usize,
}

/// How many pixels in turn are evenly spaced: those along the last few axes.
#[derive(Clone, Copy)]
pub(super) struct Spacing {
    /// The first of those axes.
    pub axis: usize,
    pub step: isize,
}

impl Images {
    pub(super) fn spacing(&self) -> Spacing {
        let (mut spacing, mut len) = (Spacing { axis: 3, step: self.strides[3] }, self.size[3]);
        for axis in (0..3).rev() {
            if len == 1 {
                spacing.step = self.strides[axis];
            } else if self.size[axis] != 1
                && self.strides[axis] != spacing.step.wrapping_mul(len as isize)
            {
                break;
            }
            (spacing.axis, len) = (axis, len.saturating_mul(self.size[axis]));
        }
        spacing
    }

    /// Cuts a range of the pixels' numbers wherever the axes from `axis` on start again.
    #[inline]
    pub(super) fn runs(
        &self,
        range: Range<usize>,
        axis: usize,
    ) -> impl Iterator<Item = Run> + Clone + use<> {
        let (size, mut next) = (self.size, range.start);
        let (whole, mut first): (usize, Pixel) =
            (size[axis..].iter().product(), places(next, size));
        let mut left = whole - next % whole.max(1);
        std::iter::from_fn(move || {
            let run = Run { skipped: next - range.start, first, len: left.min(range.end - next) };
            (next, left) = (next + run.len, whole);
            first[axis..].fill(0);
            for outer in (0..axis).rev() {
                first[outer] += 1;
                if first[outer] < size[outer] {
                    break;
                }
                first[outer] = 0;
            }
            (run.len > 0).then_some(run)
        })
    }

    /// The pixels from this one on as rows that are `step` apart, with the channels from this one on as columns.
    #[inline]
    pub(super) fn matrix(&self, pixel: Pixel, channel: usize, step: isize) -> Matrix {
        Matrix { ptr: self.ptr, dtype: self.dtype, strides: [step, self.across] }
            .offset(self.offset_of(pixel, channel))
    }

    #[inline(always)]
    pub(super) fn offset_of(&self, pixel: Pixel, channel: usize) -> isize {
        (0..4).fold(channel as isize * self.across, |sum, axis| {
            sum + pixel[axis] as isize * self.strides[axis]
        })
    }
}

/// Which of `count` places, from `first` on and `apart` from each other, are within `0..size`.
#[inline]
pub(super) fn within(first: isize, apart: usize, count: usize, size: usize) -> Range<usize> {
    let before = |end: isize| match (end - first).max(0) as usize {
        room if apart == 1 || room == 0 => room.min(count),
        room if room > count.saturating_sub(1) * apart => count,
        room => room.div_ceil(apart),
    };
    before(0)..before(size as isize)
}

impl Slide {
    /// The length of input that this many neighbouring results read.
    pub(super) fn span(&self, results: usize) -> usize {
        results
            .saturating_sub(1)
            .saturating_mul(self.stride)
            .saturating_add(self.taps.saturating_sub(1) * self.dilation + 1)
    }

    /// The taps of the result at `place` that read within `0..size`.
    #[inline]
    pub(super) fn taps_within(&self, place: usize, size: usize) -> Range<usize> {
        within(self.source(place, 0), self.dilation, self.taps, size)
    }
}
