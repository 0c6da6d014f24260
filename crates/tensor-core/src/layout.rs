//! Shapes and strides, and the arithmetic behind every view method.

use std::fmt;
use std::ops::{Bound, RangeBounds};

use crate::axis::{axis_among, axis_of};
use crate::{DType, Result, bail};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 8;

/// A shape with its strides, held inline. Strides count elements and may be zero or negative.
///
/// The product of the sizes that are not zero fits in an `isize`. The stride of an axis of size 1,
/// and every stride of an empty layout, means nothing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    // Entries past the rank are zero, so that the derived traits are right.
    shape: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
    rank: usize,
}

/// A layout, and how many elements its origin lies past that of the layout that it came from.
pub(crate) type Moved = (Layout, isize);

impl Layout {
    /// The layout of one element with no axes.
    pub(crate) const SCALAR: Layout =
        Layout { shape: [0; MAX_RANK], strides: [0; MAX_RANK], rank: 0 };

    /// The packed row-major layout of `shape`.
    ///
    /// # Errors
    /// Fails if it has too many axes or elements.
    pub fn contiguous(shape: &[usize]) -> Result<Layout> {
        if shape.len() > MAX_RANK {
            bail!(Shape, "shape {shape:?} has {} axes, and the most is {MAX_RANK}", shape.len());
        }
        let mut layout = Layout { rank: shape.len(), ..Layout::SCALAR };
        let mut stride = 1isize;
        for (axis, &size) in shape.iter().enumerate().rev() {
            (layout.shape[axis], layout.strides[axis]) = (size, stride);
            match isize::try_from(size.max(1)).ok().and_then(|size| size.checked_mul(stride)) {
                Some(next) => stride = next,
                None => bail!(Overflow, "shape {shape:?} has more elements than can be addressed"),
            }
        }
        Ok(layout)
    }

    /// `shape` with these strides.
    ///
    /// # Errors
    /// Fails as [`Layout::contiguous`] does, or if their ranks differ.
    pub fn strided(shape: &[usize], strides: &[isize]) -> Result<Layout> {
        let mut layout = Layout::contiguous(shape)?;
        if strides.len() != shape.len() {
            bail!(Shape, "shape {shape:?} and strides {strides:?} differ in rank");
        }
        layout.strides[..shape.len()].copy_from_slice(strides);
        Ok(layout)
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    /// The step along each axis, in elements.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// Whether the elements lie in row-major order with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut packed = 1;
        self.axes().rev().all(|(size, stride)| {
            let fits = size == 1 || stride == packed;
            packed *= size as isize;
            fits
        }) || self.is_empty()
    }

    /// This layout repeated to fill `shape`, by NumPy's rules.
    ///
    /// # Errors
    /// Fails, naming `op`, if it cannot be.
    pub fn broadcast_to(&self, op: &str, shape: &[usize]) -> Result<Layout> {
        let mut wide = Layout::contiguous(shape)?;
        let fits = self.rank <= shape.len()
            && self.shape().iter().rev().zip(shape.iter().rev()).all(|(&a, &b)| a == b || a == 1);
        if !fits {
            bail!(Shape, "{op}: cannot broadcast {:?} to {shape:?}", self.shape());
        }
        wide.strides = [0; MAX_RANK];
        for (axis, (size, stride)) in (shape.len() - self.rank..).zip(self.axes()) {
            wide.strides[axis] = if size == 1 { 0 } else { stride };
        }
        Ok(wide)
    }

    /// The bytes that the elements take when packed.
    #[doc(hidden)]
    pub fn bytes(&self, dtype: DType) -> Result<usize> {
        match self.len().checked_mul(dtype.size()) {
            Some(bytes) if bytes <= isize::MAX as usize => Ok(bytes),
            _ => bail!(Overflow, "{dtype} {:?} has more bytes than can be addressed", self.shape()),
        }
    }

    /// The size of `axis`, or an error that names `op` if there is no such axis.
    #[doc(hidden)]
    pub fn size(&self, op: &str, axis: usize) -> Result<usize> {
        match self.shape().get(axis) {
            Some(&size) => Ok(size),
            None => bail!(OutOfBounds, "{op}: shape {:?} has no axis {axis}", self.shape()),
        }
    }

    /// The place of `axis` counted from the front, or an error that names `op` if there is no such axis.
    #[doc(hidden)]
    #[inline]
    pub fn axis(&self, op: &str, axis: i128) -> Result<usize> {
        axis_of(op, axis, self.shape())
    }

    #[inline]
    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape().iter().copied().zip(self.strides().iter().copied())
    }

    fn from_axes(axes: impl Iterator<Item = (usize, isize)>) -> Layout {
        let mut layout = Layout::SCALAR;
        for (size, stride) in axes {
            (layout.shape[layout.rank], layout.strides[layout.rank]) = (size, stride);
            layout.rank += 1;
        }
        layout
    }

    pub(crate) fn offset(&self, op: &str, index: &[usize]) -> Result<isize> {
        if index.len() != self.rank || index.iter().zip(self.shape()).any(|(i, size)| i >= size) {
            bail!(OutOfBounds, "{op}: index {index:?} is not in shape {:?}", self.shape());
        }
        Ok(index.iter().zip(self.strides()).map(|(&i, stride)| i as isize * stride).sum())
    }

    #[doc(hidden)]
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>, step: isize) -> Result<Moved> {
        let size = self.size("slice", axis)?;
        let (start, end) = range_ends(range);
        let end = end.unwrap_or(size as u128);
        if start > end || end > size as u128 {
            let shape = self.shape();
            bail!(OutOfBounds, "slice: {start}..{end} is not a range in axis {axis} of {shape:?}");
        }
        if step == 0 {
            bail!(
                InvalidArgument,
                "slice_step: the step is 0 on axis {axis} of {:?}",
                self.shape()
            );
        }
        Ok(self.narrow(axis, start as usize, end as usize, step))
    }

    /// [`Layout::slice`] for arguments that are known to be valid.
    pub(crate) fn narrow(&self, axis: usize, start: usize, end: usize, step: isize) -> Moved {
        let mut part = *self;
        part.shape[axis] = (end - start).div_ceil(step.unsigned_abs());
        if part.is_empty() {
            return (part, 0);
        }
        // With two elements or more the new stride spans less than the axis, so it cannot overflow.
        if part.shape[axis] > 1 {
            part.strides[axis] *= step;
        }
        let first = if step > 0 { start } else { end - 1 };
        (part, first as isize * self.strides[axis])
    }

    pub(crate) fn flip(&self, axis: usize) -> Result<Moved> {
        Ok(self.narrow(axis, 0, self.size("flip", axis)?, -1))
    }

    pub(crate) fn split_at(&self, axis: usize, index: usize) -> Result<[Moved; 2]> {
        let size = self.size("split_at", axis)?;
        if index > size {
            bail!(OutOfBounds, "split_at: {index} is past axis {axis} of {:?}", self.shape());
        }
        Ok([self.narrow(axis, 0, index, 1), self.narrow(axis, index, size, 1)])
    }

    pub(crate) fn split(
        &self,
        axis: usize,
        sizes: &[usize],
    ) -> Result<impl Iterator<Item = Moved>> {
        let total: u128 = sizes.iter().map(|&size| size as u128).sum();
        if total != self.shape[axis] as u128 {
            let shape = self.shape();
            bail!(
                Shape,
                "split: the sizes {sizes:?} add up to {total}, and not to axis {axis} of {shape:?}"
            );
        }
        Ok(sizes.iter().scan(0, move |end, size| {
            *end += size;
            Some(self.narrow(axis, *end - size, *end, 1))
        }))
    }

    pub(crate) fn chunks(
        self,
        axis: usize,
        chunk: usize,
    ) -> Result<impl ExactSizeIterator<Item = Moved>> {
        let size = self.size("chunks", axis)?;
        if chunk == 0 {
            bail!(InvalidArgument, "chunks: the size is 0 on axis {axis} of {:?}", self.shape());
        }
        let starts = (0..size).step_by(chunk);
        Ok(starts.map(move |start| self.narrow(axis, start, start + chunk.min(size - start), 1)))
    }

    #[doc(hidden)]
    pub fn select(&self, axis: usize, index: usize) -> Result<Moved> {
        if index >= self.size("select", axis)? {
            bail!(OutOfBounds, "select: index {index} is not in axis {axis} of {:?}", self.shape());
        }
        let (part, offset) = self.narrow(axis, index, index + 1, 1);
        Ok((part.without(axis), offset))
    }

    fn without(&self, axis: usize) -> Layout {
        Layout::from_axes(self.axes().enumerate().filter(|&(i, _)| i != axis).map(|(_, axis)| axis))
    }

    pub(crate) fn squeeze(&self, axis: usize) -> Result<Layout> {
        if self.size("squeeze", axis)? != 1 {
            bail!(Shape, "squeeze: axis {axis} of {:?} does not have size 1", self.shape());
        }
        Ok(self.without(axis))
    }

    pub(crate) fn unsqueeze(&self, axis: i128) -> Result<Layout> {
        let Some(axis) = axis_among(axis, self.rank + 1) else {
            bail!(OutOfBounds, "unsqueeze: cannot put axis {axis} into {:?}", self.shape());
        };
        if self.rank == MAX_RANK {
            bail!(Shape, "unsqueeze: {:?} has {MAX_RANK} axes, which is the most", self.shape());
        }
        Ok(Layout::from_axes(self.axes().take(axis).chain([(1, 1)]).chain(self.axes().skip(axis))))
    }

    #[doc(hidden)]
    pub fn permute(&self, axes: &[usize]) -> Result<Layout> {
        if axes.len() != self.rank || (0..self.rank).any(|axis| !axes.contains(&axis)) {
            bail!(Shape, "permute: {axes:?} does not name each axis of {:?} once", self.shape());
        }
        Ok(Layout::from_axes(axes.iter().map(|&axis| (self.shape[axis], self.strides[axis]))))
    }

    #[inline]
    #[doc(hidden)]
    pub fn transposed(mut self) -> Layout {
        if let Some(rows) = self.rank.checked_sub(2) {
            self.shape.swap(rows, rows + 1);
            self.strides.swap(rows, rows + 1);
        }
        self
    }

    #[doc(hidden)]
    pub fn reshape(&self, shape: &[usize]) -> Result<Layout> {
        let mut new = Layout::contiguous(shape)?;
        if new.len() != self.len() {
            let (from, old, new) = (self.shape(), self.len(), new.len());
            bail!(Shape, "reshape: {from:?} has {old} elements and {shape:?} has {new}");
        }
        if self.is_contiguous() {
            return Ok(new);
        }
        // From the last axis, deal out runs of evenly spaced elements. A new axis may span old
        // axes only where each continues the run of the one after it.
        let mut old = self.axes().rev().filter(|&(size, _)| size != 1);
        let (mut run, mut stride) = (1, 1isize);
        for (axis, &size) in shape.iter().enumerate().rev() {
            while run % size != 0 {
                match old.next() {
                    Some(next) if run == 1 => (run, stride) = next,
                    Some((more, step)) if step == stride.wrapping_mul(run as isize) => run *= more,
                    _ => bail!(
                        Shape,
                        "reshape: {self:?} cannot become {shape:?} without a copy, which `to_tensor` makes"
                    ),
                }
            }
            new.strides[axis] = stride;
            (run, stride) = (run / size, stride.wrapping_mul(size as isize));
        }
        Ok(new)
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with strides {:?}", self.shape(), self.strides())
    }
}

/// The first index of a range and, if it has an end, the one after its last. They are wide enough for
/// `..=usize::MAX`.
pub fn range_ends(range: impl RangeBounds<usize>) -> (u128, Option<u128>) {
    let start = match range.start_bound() {
        Bound::Included(&i) => i as u128,
        Bound::Excluded(&i) => i as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&i) => Some(i as u128 + 1),
        Bound::Excluded(&i) => Some(i as u128),
        Bound::Unbounded => None,
    };
    (start, end)
}
