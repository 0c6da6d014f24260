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
            $($variant($args<'a>),)+
        }

        impl<'a> Kernel<'a> {
            /// The name of every kernel.
            pub const NAMES: &'static [&'static str] = &["map", $($name),+];

            /// Its name.
            pub fn name(&self) -> &'static str {
                match self {
                    Kernel::Map(_) => "map",
                    $(Kernel::$variant(_) => $name,)+
                }
            }

            /// Its first output. Any other has the same shape.
            pub fn output(&self) -> RawView<'a> {
                match self {
                    Kernel::Map(args) => args.outputs[0],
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
                    $(Kernel::$variant(args) => args,)+
                }
            }

            /// Its implementation for CUDA.
            #[cfg(feature = "cuda")]
            pub(crate) fn on_cuda(&self) -> &dyn CudaKernel {
                match self {
                    Kernel::Map(args) => args,
                    $(Kernel::$variant(args) => args,)+
                }
            }

            /// The CUDA sources of all the kernels, each once.
            #[cfg(feature = "cuda")]
            #[doc(hidden)]
            pub fn cuda_sources() -> Vec<&'static Source> {
                let mut all = [MapArgs::sources(), $($args::sources()),+].concat();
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
    Cumsum(CumsumArgs) "cumsum": out, x;
    Softmax(SoftmaxArgs) "softmax": out, x;
    Norm(NormArgs) "norm": out, x, weight, bias;
    Gather(GatherArgs) "gather": out, x, indices;
    ScatterAdd(ScatterAddArgs) "scatter_add": out, indices, updates;
    TopK(TopKArgs) "top_k": values, indices, x;
    Attention(AttentionArgs) "attention": out, q, k, v, mask, bias;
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

/// The running totals along one axis, with the rounding that [`cumsum`](crate::cumsum) documents.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CumsumArgs<'a> {
    /// The operand, of any type. It may be `out` itself, with the same strides.
    pub x: RawView<'a>,
    /// The axis.
    pub axis: usize,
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

/// A copy of the slices that indices name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GatherArgs<'a> {
    /// The operand.
    pub x: RawView<'a>,
    /// The axis that the indices count along.
    pub axis: usize,
    /// Indices of u32, i32 or i64, all in bounds. A negative one counts from the end.
    pub indices: RawView<'a>,
    /// The result, in the shape of `x` with that of the indices in place of the axis.
    pub out: RawView<'a>,
}

/// The addition of each update to the element that a gather from `out` would have taken it from. Updates
/// are added in the indices' row-major order, with the rounding that [`scatter_add`](crate::scatter_add)
/// documents.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ScatterAddArgs<'a> {
    /// The axis that the indices count along.
    pub axis: usize,
    /// Indices as for a [gather](GatherArgs::indices).
    pub indices: RawView<'a>,
    /// Numbers in the shape that the gather would give. There is at least one.
    pub updates: RawView<'a>,
    /// The sums, which are written already.
    pub out: RawView<'a>,
}

impl ScatterAddArgs<'_> {
    /// The repeats of an index whose floats are added without compensation.
    pub const PLAIN_REPEATS: usize = 4096;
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
    /// Whether query `i` also ignores the keys past `i + keys - queries`.
    pub causal: bool,
    /// The factor of the scores, which is finite.
    pub scale: f64,
    /// Whether a call that is being measured may later be run with a smaller `d` or `dv`.
    pub head_size_varies: bool,
    /// The result, `[.., queries, dv]`.
    pub out: RawView<'a>,
}
