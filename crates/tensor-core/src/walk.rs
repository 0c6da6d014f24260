//! Visiting strided operands in step, one evenly spaced run at a time.

use std::ops::Range;

use crate::MAX_RANK;

/// A shape with the strides of `N` operands. Axes that continue one another in every operand are
/// merged, so that runs are as long as they can be.
#[derive(Clone, Copy, Debug)]
pub struct Walk<const N: usize> {
    /// Sizes and strides, the fastest axis first.
    axes: [(usize, [isize; N]); MAX_RANK],
    rank: usize,
    len: usize,
}

/// Elements that are [`Walk::steps`] apart.
#[derive(Clone, Copy, Debug)]
pub struct Run<const N: usize> {
    /// The position of the first in the walk.
    pub index: usize,
    /// Where the first lies in each operand, in elements.
    pub offsets: [isize; N],
    /// How many there are; never zero.
    pub len: usize,
}

impl<const N: usize> Walk<N> {
    /// A walk in row-major order. The shape and strides come from layouts.
    #[inline]
    pub fn new(shape: &[usize], strides: [&[isize]; N]) -> Self {
        Self::from_axes((0..shape.len()).rev().map(|axis| (shape[axis], strides.map(|s| s[axis]))))
    }

    /// A walk in the order that the first operand has in memory.
    pub fn unordered(shape: &[usize], strides: [&[isize]; N]) -> Self {
        let mut order: [usize; MAX_RANK] = std::array::from_fn(|axis| axis);
        let order = &mut order[..shape.len()];
        order.sort_unstable_by_key(|&axis| strides[0][axis].unsigned_abs());
        Self::from_axes(order.iter().map(|&axis| (shape[axis], strides.map(|s| s[axis]))))
    }

    /// A walk over sizes and strides, the fastest axis first.
    #[inline]
    pub(crate) fn from_axes(axes: impl Iterator<Item = (usize, [isize; N])>) -> Self {
        let mut walk = Walk { axes: [(1, [1; N]); MAX_RANK], rank: 0, len: 1 };
        for (size, strides) in axes.filter(|&(size, _)| size != 1) {
            walk.len *= size;
            match walk.axes[..walk.rank].last_mut() {
                Some((run, steps)) if steps.map(|s| s.wrapping_mul(*run as isize)) == strides => {
                    *run *= size;
                }
                _ => {
                    walk.axes[walk.rank] = (size, strides);
                    walk.rank += 1;
                }
            }
        }
        walk.rank = walk.rank.max(1);
        walk
    }

    /// The merged axes, the fastest first. There is at least one.
    #[inline]
    pub fn axes(&self) -> &[(usize, [isize; N])] {
        &self.axes[..self.rank]
    }

    /// The number of elements.
    #[inline]
    pub fn count(&self) -> usize {
        self.len
    }

    /// The distance between a run's elements in each operand.
    #[inline]
    pub fn steps(&self) -> [isize; N] {
        self.axes[0].1
    }

    /// Where the element at `index`, which is below the count, lies in each operand.
    #[inline]
    pub fn offsets(&self, index: usize) -> [isize; N] {
        self.locate(index).1
    }

    #[inline]
    fn locate(&self, mut index: usize) -> ([usize; MAX_RANK], [isize; N]) {
        let (mut position, mut offsets) = ([0; MAX_RANK], [0; N]);
        for (at, (size, strides)) in position.iter_mut().zip(self.axes()) {
            (index, *at) = if index < *size { (0, index) } else { (index / size, index % size) };
            advance(&mut offsets, strides, *at as isize);
        }
        (position, offsets)
    }

    /// The runs that cover the elements in `range`, which ends at the count or before.
    #[inline]
    pub fn runs(&self, range: Range<usize>) -> Runs<N> {
        let (position, offsets) =
            if range.is_empty() { ([0; MAX_RANK], [0; N]) } else { self.locate(range.start) };
        Runs { walk: *self, position, offsets, range }
    }
}

#[inline(always)]
fn advance<const N: usize>(offsets: &mut [isize; N], strides: &[isize; N], by: isize) {
    for (offset, stride) in offsets.iter_mut().zip(strides) {
        *offset += stride * by;
    }
}

/// The iterator of [`Walk::runs`].
#[derive(Clone, Debug)]
pub struct Runs<const N: usize> {
    walk: Walk<N>,
    position: [usize; MAX_RANK],
    offsets: [isize; N],
    range: Range<usize>,
}

impl<const N: usize> Iterator for Runs<N> {
    type Item = Run<N>;

    #[inline(always)]
    fn next(&mut self) -> Option<Run<N>> {
        if self.range.is_empty() {
            return None;
        }
        let len = (self.walk.axes[0].0 - self.position[0]).min(self.range.len());
        let run = Run { index: self.range.start, offsets: self.offsets, len };
        self.range.start += len;
        for (axis, (at, (size, strides))) in
            self.position.iter_mut().zip(self.walk.axes()).enumerate()
        {
            if axis > 0 && *at + 1 < *size {
                *at += 1;
                advance(&mut self.offsets, strides, 1);
                break;
            }
            advance(&mut self.offsets, strides, -(*at as isize));
            *at = 0;
        }
        Some(run)
    }
}
