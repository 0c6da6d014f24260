//! A [`Call`] with its views named, and the strides that every device derives from them.

use tensor_core::__private::Walk;
use tensor_core::MAX_RANK;
use tensor_core::backend::RawView;

use crate::backend::{Call, Formula, Kernel, Reduction};

/// Each variant's views are as the [`Kernel`] of its name says.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Args<'a> {
    Map(MapArgs<'a>),
    Reduce(ReduceArgs<'a>),
    Softmax {
        args: AxisArgs<'a>,
        log: bool,
    },
    Norm(LayerNormArgs<'a>),
    Gather(GatherArgs<'a>),
    /// The gather that it reverses: `x` is the destination, and `out` holds the updates.
    ScatterAdd(GatherArgs<'a>),
    Attention(AttentionArgs<'a>),
}

impl<'a> Args<'a> {
    #[inline]
    pub(crate) fn of(&Call { kernel, inputs, outputs }: &Call<'a>) -> Self {
        let out = outputs[0];
        match kernel {
            Kernel::Map(formula) => Args::Map(MapArgs { formula, inputs, outputs }),
            Kernel::Reduce { reduction, axes } => {
                Args::Reduce(ReduceArgs { x: inputs[0], reduction, axes, out })
            }
            Kernel::Softmax { axis, log } => {
                Args::Softmax { args: AxisArgs { x: inputs[0], axis, out }, log }
            }
            Kernel::Norm { epsilon } => {
                let (x, weight, bias) = (inputs[0], inputs[1], inputs.get(2).copied());
                Args::Norm(LayerNormArgs { x, weight, bias, epsilon, out })
            }
            Kernel::Gather { axis } => {
                Args::Gather(GatherArgs { x: inputs[0], axis, indices: inputs[1], out })
            }
            Kernel::ScatterAdd { axis } => {
                Args::ScatterAdd(GatherArgs { x: out, axis, indices: inputs[0], out: inputs[1] })
            }
            Kernel::Attention { causal, scale } => {
                let (q, k, v, mask) = (inputs[0], inputs[1], inputs[2], inputs.get(3).copied());
                Args::Attention(AttentionArgs { q, k, v, mask, causal, scale, out })
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct MapArgs<'a> {
    pub(crate) formula: &'a Formula,
    pub(crate) inputs: &'a [RawView<'a>],
    pub(crate) outputs: &'a [RawView<'a>],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ReduceArgs<'a> {
    pub(crate) x: RawView<'a>,
    pub(crate) reduction: Reduction,
    /// Bit `i` is set if axis `i` is reduced.
    pub(crate) axes: u8,
    /// The shape of `x`, with size 1 along the reduced axes.
    pub(crate) out: RawView<'a>,
}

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

#[derive(Clone, Copy, Debug)]
pub(crate) struct AxisArgs<'a> {
    pub(crate) x: RawView<'a>,
    pub(crate) axis: usize,
    pub(crate) out: RawView<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct GatherArgs<'a> {
    pub(crate) x: RawView<'a>,
    pub(crate) axis: usize,
    pub(crate) indices: RawView<'a>,
    /// The shape of `x`, with that of `indices` in place of the axis.
    pub(crate) out: RawView<'a>,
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerNormArgs<'a> {
    pub(crate) x: RawView<'a>,
    pub(crate) weight: RawView<'a>,
    /// With none, it is an RMS norm.
    pub(crate) bias: Option<RawView<'a>>,
    pub(crate) epsilon: f64,
    pub(crate) out: RawView<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct AttentionArgs<'a> {
    pub(crate) q: RawView<'a>,
    pub(crate) k: RawView<'a>,
    pub(crate) v: RawView<'a>,
    /// True where the query attends to the key.
    pub(crate) mask: Option<RawView<'a>>,
    pub(crate) causal: bool,
    pub(crate) scale: f64,
    pub(crate) out: RawView<'a>,
}

/// Visits `x` in row-major order, but a broadcast axis only once, however long it is.
pub(crate) fn distinct(x: RawView<'_>) -> Walk<1> {
    let mut shape = [1; MAX_RANK];
    for (axis, (&size, &stride)) in x.shape().iter().zip(x.strides()).enumerate() {
        shape[axis] = if stride == 0 { 1 } else { size };
    }
    Walk::new(&shape[..x.shape().len()], [x.strides()])
}
