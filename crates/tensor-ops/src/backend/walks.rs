//! The shapes and strides that every device derives from a kernel's arguments.

use std::array::from_fn;
use std::ops::Range;

use arrayvec::ArrayVec;
use tensor_core::__private::Walk;
use tensor_core::MAX_RANK;
use tensor_core::backend::RawView;

use super::kernel::{GatherArgs, NormArgs, ReduceArgs, ScatterArgs, SoftmaxArgs};

impl ReduceArgs<'_> {
    /// The shape of `x` with size 1 along the other axes: that of what makes one result.
    pub(crate) fn reduced_shape(&self) -> [usize; MAX_RANK] {
        let mut shape = [1; MAX_RANK];
        for (axis, &size) in self.x.shape().iter().enumerate() {
            shape[axis] = if self.axes >> axis & 1 == 1 { size } else { 1 };
        }
        shape
    }
}

/// The rows of `x` along an axis, each of which gives a row of `out`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AxisArgs<'a> {
    pub(crate) x: RawView<'a>,
    pub(crate) axis: usize,
    pub(crate) out: RawView<'a>,
}

impl<'a> SoftmaxArgs<'a> {
    pub(crate) fn rows(&self) -> AxisArgs<'a> {
        AxisArgs { x: self.x, axis: self.axis, out: self.out }
    }
}

impl<'a> NormArgs<'a> {
    pub(crate) fn rows(&self) -> AxisArgs<'a> {
        AxisArgs { x: self.x, axis: self.x.shape().len() - 1, out: self.out }
    }
}

/// Where each row along `axis` starts in each of `views`, whose shapes differ only along that axis.
pub(crate) fn starts<const N: usize>(views: [RawView<'_>; N], axis: usize) -> Walk<N> {
    let whole = views[0].shape();
    let shape: [usize; MAX_RANK] =
        from_fn(|i| whole.get(i).filter(|_| i != axis).map_or(1, |&size| size));
    Walk::unordered(&shape[..whole.len()], views.map(RawView::strides))
}

impl<'a> ScatterArgs<'a> {
    /// The gather that it reverses, whose `x` is what is updated and whose `out` holds the updates.
    pub(crate) fn reversed(&self) -> GatherArgs<'a> {
        let ScatterArgs { axis, indices, per_element, updates, out, .. } = *self;
        GatherArgs { x: out, axis, indices, per_element, out: updates }
    }
}

impl GatherArgs<'_> {
    /// The axes of `out` that are those of the indices.
    fn indexed_axes(&self) -> Range<usize> {
        let first = if self.per_element { 0 } else { self.axis };
        first..first + self.indices.shape().len()
    }

    /// The shape of `out`, with size 1 wherever the index stays the same.
    fn shape_of_indices(&self) -> [usize; MAX_RANK] {
        let mut shape = [1; MAX_RANK];
        shape[self.indexed_axes()].copy_from_slice(self.indices.shape());
        shape
    }

    /// The steps in `x` and in `indices` along each axis of `out`. Those in `x` leave out what the index adds.
    pub(crate) fn strides(&self) -> [[isize; MAX_RANK]; 2] {
        let (axis, rank, sizes) = (self.axis, self.out.shape().len(), self.shape_of_indices());
        let (mut in_x, mut in_indices) = ([0; MAX_RANK], [0; MAX_RANK]);
        let after = &self.x.strides()[axis + 1..];
        in_x[..axis].copy_from_slice(&self.x.strides()[..axis]);
        in_x[rank - after.len()..rank].copy_from_slice(after);
        in_indices[self.indexed_axes()].copy_from_slice(self.indices.strides());
        [in_x, from_fn(|i| if sizes[i] == 1 { 0 } else { in_indices[i] })]
    }

    /// The shape of `x` along the axes that an index and its place choose, the indexed axis last, with their
    /// strides. Each element of it is a *target*, and has a row-major number.
    fn shape_of_targets(&self) -> (ArrayVec<usize, MAX_RANK>, ArrayVec<isize, MAX_RANK>) {
        let (GatherArgs { x, axis, indices, .. }, rank) = (*self, self.x.shape().len());
        let size = |i: usize| match i == axis {
            true => x.shape()[i],
            false if self.per_element => indices.shape()[i],
            false => 1,
        };
        (0..rank).filter(|&i| i != axis).chain([axis]).map(|i| (size(i), x.strides()[i])).unzip()
    }

    /// From the number of a target to its place in `x`.
    pub(crate) fn targets(&self) -> Walk<1> {
        let (shape, strides) = self.shape_of_targets();
        Walk::new(&shape, [&strides])
    }

    /// Over the indices in row-major order, with the places in `indices` and in `out`, and the number of the
    /// target that index 0 would name.
    pub(crate) fn places(&self) -> Walk<3> {
        let (shape, rank) = (self.shape_of_indices(), self.out.shape().len());
        let (mut numbers, mut next) = ([0; MAX_RANK], self.x.shape()[self.axis] as isize);
        for i in (0..rank).rev().filter(|&i| self.per_element && i != self.axis) {
            (numbers[i], next) = (next, next * shape[i] as isize);
        }
        Walk::new(&shape[..rank], [&self.strides()[1], self.out.strides(), &numbers])
    }

    /// Over the elements that share one index, with the places in `x` and in `out`.
    pub(crate) fn columns(&self) -> Walk<2> {
        let (whole, mut shape) = (self.out.shape(), self.shape_of_indices());
        shape
            .iter_mut()
            .zip(whole)
            .for_each(|(size, &all)| *size = if *size == 1 { all } else { 1 });
        Walk::unordered(&shape[..whole.len()], [&self.strides()[0], self.out.strides()])
    }

    /// Over `out` in its order in memory, with the places in `out`, `x` and `indices`.
    pub(crate) fn walk(&self) -> Walk<3> {
        let [in_x, in_indices] = self.strides();
        Walk::unordered(self.out.shape(), [self.out.strides(), &in_x, &in_indices])
    }
}

/// Visits `x` in row-major order, but a broadcast axis only once, however long it is.
pub(crate) fn distinct(x: RawView<'_>) -> Walk<1> {
    let mut shape = [1; MAX_RANK];
    for (axis, (&size, &stride)) in x.shape().iter().zip(x.strides()).enumerate() {
        shape[axis] = if stride == 0 { 1 } else { size };
    }
    Walk::new(&shape[..x.shape().len()], [x.strides()])
}
