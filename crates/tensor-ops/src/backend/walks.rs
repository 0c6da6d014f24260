//! The shapes and strides that every device derives from a kernel's arguments.

use tensor_core::__private::Walk;
use tensor_core::MAX_RANK;
use tensor_core::backend::RawView;

use super::kernel::{GatherArgs, NormArgs, ReduceArgs, ScatterAddArgs, SoftmaxArgs};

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

impl<'a> ScatterAddArgs<'a> {
    /// The gather that it reverses, whose `x` holds the sums and whose `out` holds the updates.
    pub(crate) fn reversed(&self) -> GatherArgs<'a> {
        GatherArgs { x: self.out, axis: self.axis, indices: self.indices, out: self.updates }
    }
}

impl GatherArgs<'_> {
    /// The steps in `x` and in `indices` along each axis of `out`. Only one of the two moves.
    pub(crate) fn strides(&self) -> [[isize; MAX_RANK]; 2] {
        let (axis, rank) = (self.axis, self.out.shape().len());
        let after = axis + self.indices.shape().len();
        let (mut in_x, mut in_indices) = ([0; MAX_RANK], [0; MAX_RANK]);
        in_x[..axis].copy_from_slice(&self.x.strides()[..axis]);
        in_indices[axis..after].copy_from_slice(self.indices.strides());
        in_x[after..rank].copy_from_slice(&self.x.strides()[axis + 1..]);
        [in_x, in_indices]
    }

    /// Over the indices in row-major order, with the places in `indices` and in `out`.
    pub(crate) fn places(&self) -> Walk<2> {
        Walk::new(self.indices.shape(), [self.indices.strides(), &self.out.strides()[self.axis..]])
    }

    /// Over the slice that one index names, with the places in `x` and in `out`.
    pub(crate) fn columns(&self) -> Walk<2> {
        let (rank, mut shape) = (self.out.shape().len(), [1; MAX_RANK]);
        shape[..rank].copy_from_slice(self.out.shape());
        shape[self.axis..][..self.indices.shape().len()].fill(1);
        Walk::unordered(&shape[..rank], [&self.strides()[0], self.out.strides()])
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
