//! The list of kernels, and the named operands of each.

use tensor_core::backend::RawView;
#[cfg(feature = "cuda")]
use tensor_cuda::__private::Source;

use super::formula::Formula;
use super::implementation::CpuKernel;
#[cfg(feature = "cuda")]
use super::implementation::CudaKernel;

/// Defines [`Kernel`] from lines of `Variant(Arguments) "name": output, other views..;`. A kernel that one
/// of this crate's devices does not implement fails to compile here.
macro_rules! kernels {
    ($($variant:ident($args:ident) $name:literal: $output:ident $(, $view:ident)*;)+) => {
        /// One use of a kernel. Unless its arguments say otherwise, all its views have one element type.
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "the arguments of each variant explain it")]
        pub enum Kernel<'a> {
            Map(MapArgs<'a>),
            MapReduce(MapReduceArgs<'a>),
            $($variant($args<'a>),)+
        }

        impl<'a> Kernel<'a> {
            /// The name of every kernel.
            pub const NAMES: &'static [&'static str] = &["map", "map_reduce", $($name),+];

            /// Its name.
            pub fn name(&self) -> &'static str {
                match self {
                    Kernel::Map(_) => "map",
                    Kernel::MapReduce(_) => "map_reduce",
                    $(Kernel::$variant(_) => $name,)+
                }
            }

            /// Its first output. Any other has the same shape.
            pub fn output(&self) -> RawView<'a> {
                match self {
                    Kernel::Map(args) => args.outputs[0],
                    Kernel::MapReduce(args) => args.out,
                    $(Kernel::$variant(args) => args.$output,)+
                }
            }

            /// Calls `then` with the same kernel on the views that `change` makes of this one's. A backend
            /// can translate addresses with it, and pass the call on to the CPU.
            pub fn with_views<R>(
                &self,
                mut change: impl FnMut(RawView<'a>) -> RawView<'a>,
                then: impl FnOnce(&Kernel<'_>) -> R,
            ) -> R {
                match *self {
                    Kernel::Map(MapArgs { formula, inputs, outputs }) => {
                        let mut views = [outputs[0]; Formula::MAX_INPUTS + Formula::MAX_OUTPUTS];
                        let changed = inputs.iter().chain(outputs).map(|&view| change(view));
                        views.iter_mut().zip(changed).for_each(|(to, view)| *to = view);
                        let (inputs, rest) = views.split_at(inputs.len());
                        then(&Kernel::Map(MapArgs { formula, inputs, outputs: &rest[..outputs.len()] }))
                    }
                    Kernel::MapReduce(args) => {
                        let mut views = [change(args.out); Formula::MAX_INPUTS + 1];
                        views[1..].iter_mut().zip(args.inputs).for_each(|(to, &view)| *to = change(view));
                        let (out, inputs) = (views[0], &views[1..][..args.inputs.len()]);
                        then(&Kernel::MapReduce(MapReduceArgs { inputs, out, ..args }))
                    }
                    $(Kernel::$variant(mut args) => {
                        args.$output = change(args.$output);
                        $(args.$view = Views::map(args.$view, &mut change);)*
                        then(&Kernel::$variant(args))
                    })+
                }
            }

            /// Its implementation for the CPU.
            #[inline]
            pub(crate) fn on_cpu(&self) -> &dyn CpuKernel {
                match self {
                    Kernel::Map(args) => args,
                    Kernel::MapReduce(args) => args,
                    $(Kernel::$variant(args) => args,)+
                }
            }

            /// Its implementation for CUDA.
            #[cfg(feature = "cuda")]
            pub(crate) fn on_cuda(&self) -> &dyn CudaKernel {
                match self {
                    Kernel::Map(args) => args,
                    Kernel::MapReduce(args) => args,
                    $(Kernel::$variant(args) => args,)+
                }
            }

            /// The CUDA sources of all the kernels, each once.
            #[cfg(feature = "cuda")]
            #[doc(hidden)]
            pub fn cuda_sources() -> Vec<&'static Source> {
                let mut all = [$($args::sources()),+].concat();
                all.sort_by_key(|source| source.name());
                all.dedup_by_key(|source| source.name());
                all
            }
        }
    };
}

/// A view, or an optional one.
trait Views<'a> {
    fn map(self, change: impl FnOnce(RawView<'a>) -> RawView<'a>) -> Self;
}

impl<'a> Views<'a> for RawView<'a> {
    fn map(self, change: impl FnOnce(RawView<'a>) -> RawView<'a>) -> Self {
        change(self)
    }
}

impl<'a> Views<'a> for Option<RawView<'a>> {
    fn map(self, change: impl FnOnce(RawView<'a>) -> RawView<'a>) -> Self {
        Option::map(self, change)
    }
}

kernels! {
    Reduce(ReduceArgs) "reduce": out, x;
    Scan(ScanArgs) "scan": out, x;
    Softmax(SoftmaxArgs) "softmax": out, x;
    Norm(NormArgs) "norm": out, x, weight, bias;
    Gather(GatherArgs) "gather": out, x, indices;
    Scatter(ScatterArgs) "scatter": out, indices, updates;
    Sort(SortArgs) "sort": out, x;
    TopK(TopKArgs) "top_k": values, indices, x;
    Attention(AttentionArgs) "attention": out, q, k, v, mask, bias, slots, lengths;
}

/// An elementwise formula. No integer divisor is zero.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MapArgs<'a> {
    /// What to compute.
    pub formula: &'a Formula,
    /// The formula's inputs, of its types, broadcast to the outputs' shape. Any may be an output itself,
    /// with the same strides and size of element.
    pub inputs: &'a [RawView<'a>],
    /// The formula's outputs, which have one shape.
    pub outputs: &'a [RawView<'a>],
}

/// A reduction over some axes. Only a sum, a product or a mean has an empty axis to reduce.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ReduceArgs<'a> {
    /// The operand.
    pub x: RawView<'a>,
    /// How elements are combined, which also decides the type of `out`.
    pub reduction: Reduction,
    /// Bit `i` is set if axis `i` is reduced.
    pub axes: u8,
    /// The result, in the shape of `x` with size 1 along the reduced axes.
    pub out: RawView<'a>,
}

/// A reduction of what a formula gives, as if that were the `x` of a [`ReduceArgs`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MapReduceArgs<'a> {
    /// What is reduced. It has one output, and no integer divisor is zero.
    pub formula: &'a Formula,
    /// The formula's inputs, of its types, broadcast to one shape. There is at least one.
    pub inputs: &'a [RawView<'a>],
    /// How elements are combined.
    pub reduction: Reduction,
    /// Bit `i` is set if axis `i` is reduced.
    pub axes: u8,
    /// The result, in the inputs' shape with size 1 along the reduced axes.
    pub out: RawView<'a>,
}

/// How a [`Kernel::Reduce`] combines elements. The op of the same name says what it computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// For every type. The output is i64 unless `x` holds floats.
    Sum,
    /// As `Sum`.
    Product,
    /// For floats.
    Mean,
    /// For every type.
    Max,
    /// For every type.
    Min,
    /// For every type. The output is i64: a row-major position among the reduced axes.
    Argmax,
    /// As `Argmax`.
    Argmin,
}

impl Reduction {
    /// The name of its op.
    pub fn name(self) -> &'static str {
        match self {
            Reduction::Sum => "sum",
            Reduction::Product => "product",
            Reduction::Mean => "mean",
            Reduction::Max => "max",
            Reduction::Min => "min",
            Reduction::Argmax => "argmax",
            Reduction::Argmin => "argmin",
        }
    }
}

/// The running totals along one axis, with the rounding that [`cumsum`](crate::cumsum) and
/// [`cumprod`](crate::cumprod) document.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ScanArgs<'a> {
    /// The operand, of any type. It may be `out` itself, with the same strides.
    pub x: RawView<'a>,
    /// The axis.
    pub axis: usize,
    /// Whether the totals are products. Otherwise they are sums.
    pub multiplies: bool,
    /// The totals, in the shape of `x`. They are i64 unless `x` holds floats.
    pub out: RawView<'a>,
}

/// A softmax of floats along one axis.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SoftmaxArgs<'a> {
    /// The operand. It may be `out` itself, with the same strides.
    pub x: RawView<'a>,
    /// The axis.
    pub axis: usize,
    /// Whether the result is the softmax's logarithm.
    pub log: bool,
    /// The result, in the shape of `x`.
    pub out: RawView<'a>,
}

/// A layer norm or an RMS norm of floats along the last axis.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NormArgs<'a> {
    /// The operand, `[.., n]`. It may be `out` itself, with the same strides.
    pub x: RawView<'a>,
    /// The factors, `[n]`.
    pub weight: RawView<'a>,
    /// The addends, `[n]`. With none, it is an RMS norm.
    pub bias: Option<RawView<'a>>,
    /// What is added to the variance. It is finite and not negative.
    pub epsilon: f64,
    /// The result, in the shape of `x`.
    pub out: RawView<'a>,
}

/// A copy of the slices, or of the elements, that indices name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GatherArgs<'a> {
    /// The operand.
    pub x: RawView<'a>,
    /// The axis that the indices count along.
    pub axis: usize,
    /// Indices of u32, i32 or i64, all in bounds. A negative one counts from the end.
    pub indices: RawView<'a>,
    /// Whether each index names one element. The indices then have the rank of `x`, and along each other
    /// axis either its size or 1.
    pub per_element: bool,
    /// The result, in the shape of `x`. In place of the axis it has the indices' shape, or with
    /// `per_element` their size along that axis.
    pub out: RawView<'a>,
}

/// The combining of each update with the element that a gather from `out` would have taken it from. Updates
/// go in the indices' row-major order, and are added with the rounding that
/// [`scatter_add`](crate::scatter_add) documents.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ScatterArgs<'a> {
    /// The axis that the indices count along.
    pub axis: usize,
    /// Indices as for a [gather](GatherArgs::indices).
    pub indices: RawView<'a>,
    /// As for a [gather](GatherArgs::per_element).
    pub per_element: bool,
    /// Elements in the shape that the gather would give. There is at least one.
    pub updates: RawView<'a>,
    /// What an update does. Bools are never added.
    pub combine: Combine,
    /// The elements that are updated, which are written already.
    pub out: RawView<'a>,
}

impl ScatterArgs<'_> {
    /// The repeats of an index whose floats are added without compensation.
    pub const PLAIN_REPEATS: usize = 4096;
}

/// What [`scatter`](crate::scatter) does with an update and the element that it goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// The update overwrites the element, so among repeats the last one wins.
    Replace,
    /// The update is added, as by [`scatter_add`](crate::scatter_add).
    Add,
    /// The lesser of the two is kept, or NaN if either is.
    Min,
    /// The greater of the two is kept, or NaN if either is.
    Max,
}

/// A stable sort along one axis, in the order that [`sort`](crate::sort) documents.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SortArgs<'a> {
    /// The operand, of any type.
    pub x: RawView<'a>,
    /// The axis.
    pub axis: usize,
    /// Whether the result is each element's index along the axis, as an i64. Otherwise it is the element,
    /// with its very bits.
    pub gives_indices: bool,
    /// The result, in the shape of `x`.
    pub out: RawView<'a>,
}

/// The greatest elements along one axis, in the order that [`top_k`](crate::top_k) documents.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TopKArgs<'a> {
    /// The operand, of any type.
    pub x: RawView<'a>,
    /// The axis.
    pub axis: usize,
    /// The elements, with their very bits. The shape is that of `x`, but may be shorter along the axis.
    pub values: RawView<'a>,
    /// Their indices along the axis, as i64s in the same shape.
    pub indices: RawView<'a>,
}

/// Scaled dot-product attention of floats. All the views are broadcast to the leading axes of `out`.
/// `d` and `keys` may be zero.
///
/// Over a cache, the leading axes are the sequences, the heads of the keys, and the heads that share each. The first
/// axis of `k` and `v` then counts slots in place of sequences, and if `q` is f32, they may be of a half type.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AttentionArgs<'a> {
    /// The queries, `[.., queries, d]`.
    pub q: RawView<'a>,
    /// The keys, `[.., keys, d]`.
    pub k: RawView<'a>,
    /// The values, `[.., keys, dv]`.
    pub v: RawView<'a>,
    /// Bools of `[.., queries, keys]`, which are true where the query attends to the key.
    pub mask: Option<RawView<'a>>,
    /// What is added to the scaled scores, `[.., queries, keys]`.
    pub bias: Option<RawView<'a>>,
    /// Over a cache, each sequence's slot: `[sequences]` of u32, i32 or i64, all in bounds and none negative.
    pub slots: Option<RawView<'a>>,
    /// Over a cache, how many keys each sequence has, from 0 to `keys`. The type may differ from that of the slots.
    pub lengths: Option<RawView<'a>>,
    /// Whether query `i` also ignores the keys past `i + keys - queries`, where a length takes the place of `keys`.
    pub causal: bool,
    /// The factor of the scores, which is finite.
    pub scale: f64,
    /// The result, `[.., queries, dv]`.
    pub out: RawView<'a>,
}
