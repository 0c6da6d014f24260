//! Laying out a thread's scratch, and sharing work among threads.

use std::ops::Range;

use tensor_blas::serial::Matrix;
use tensor_core::DType;

/// A cache line. Each region ends with a spare one, since a row's last vector may be written whole.
pub(super) const LINE: usize = 64;

/// Regions of a thread's scratch, one after another, in elements of one type.
#[derive(Clone, Copy)]
pub(super) struct Regions<const N: usize>(pub DType, pub [usize; N]);

impl<const N: usize> Regions<N> {
    fn sizes(self) -> [usize; N] {
        self.1.map(|elements| (elements * self.0.size()).next_multiple_of(LINE) + LINE)
    }

    pub fn bytes(self) -> usize {
        self.sizes().iter().sum()
    }

    /// The start of each, as a matrix whose row stride is yet to be set.
    pub fn within(self, mut scratch: *mut u8) -> [Matrix; N] {
        self.sizes().map(|bytes| {
            scratch = scratch.wrapping_add(bytes);
            Matrix::rows(scratch.wrapping_sub(bytes), self.0, 0)
        })
    }
}

/// The same memory, as rows that are `stride` elements apart.
#[inline]
pub(super) fn in_rows(region: Matrix, stride: usize) -> Matrix {
    Matrix::rows(region.ptr, region.dtype, stride)
}

/// `0..len` in nearly equal parts, which start at multiples of a unit.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    len: usize,
    unit: usize,
    pub count: usize,
}

impl Parts {
    /// As many as are `wanted` if there are that many units, and more if one would be longer than `longest`, which is a
    /// multiple of the unit.
    pub fn new(len: usize, unit: usize, wanted: usize, longest: usize) -> Parts {
        Parts { len, unit, count: wanted.min(len.div_ceil(unit)).max(len.div_ceil(longest)).max(1) }
    }

    #[inline]
    pub fn get(self, index: usize) -> Range<usize> {
        let units = self.len.div_ceil(self.unit);
        let start = |index: usize| {
            ((units / self.count * index + index.min(units % self.count)) * self.unit).min(self.len)
        };
        start(index)..start(index + 1)
    }

    /// The parts of a range as long as this one's.
    pub fn of(self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        (0..self.count)
            .map(move |index| self.get(index))
            .map(move |part| range.start + part.start..range.start + part.end)
    }
}

/// Splits a task's number into its place along each of these axes, of which the last goes fastest.
#[inline]
pub(super) fn places<const N: usize>(mut task: usize, counts: [usize; N]) -> [usize; N] {
    let mut places = [0; N];
    for axis in (0..N).rev().filter(|&axis| counts[axis] > 1) {
        (places[axis], task) = (task % counts[axis], task / counts[axis]);
    }
    places
}
