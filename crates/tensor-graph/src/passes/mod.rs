//! The optimisations, one to a file, and the analyses that they share. None depends on the device.

pub(crate) mod aliasing;
pub(crate) mod chains;
pub(crate) mod common;
#[cfg(feature = "conv")]
pub(crate) mod convolutions;
pub(crate) mod dead;
pub(crate) mod epilogues;
pub(crate) mod fold;
mod known;
pub(crate) mod liveness;
pub(crate) mod narrow;
pub(crate) mod pack;
pub(crate) mod patterns;
pub(crate) mod preconditions;
pub(crate) mod recompute;
mod symbolic;
pub(crate) mod views;

/// An optimisation. A [`Compiler`](crate::Compiler) runs them all unless it is told otherwise.
///
/// The choice of passes changes neither which runs fail nor their errors, and changes a result only by
/// how it is rounded. An op on constants that fails is reported as soon as it is folded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// Drops the nodes that no output or assignment needs. Even without it, a program drops those that
    /// could fail, draw random numbers, or need a further binding or size.
    DeadNodes,
    /// Computes once what is written twice.
    CommonSubexpressions,
    /// Computes each value that depends on constants alone when compiling. A value over 4 KiB is folded
    /// only if it takes no more memory than its operands.
    FoldConstants,
    /// Finds attention, layer and RMS norm, GELU, SiLU and hard swish where they are written out in simpler ops. Where an
    /// operand is infinite or NaN, or a step would overflow, the result is that of the one op.
    FusePatterns,
    /// Computes only the rows that a later slice keeps, back through elementwise ops, norms, products and attention.
    NarrowRows,
    /// Computes a large elementwise result or norm again for a distant use, if its operands are kept until
    /// then anyway. It saves memory in a backward pass.
    Recompute,
    /// Does the scale, bias, activation and residual that follow a product or a convolution in its own
    /// pass. A half type is then rounded once. With `FoldConstants`, it folds a batch norm into constant filters.
    FuseEpilogues,
    /// Does a chain of elementwise ops in one pass, with the same bits.
    FuseChains,
    /// Slices, permutes, broadcasts and reshapes without a copy.
    Views,
    /// Keeps the results of convolutions and pools, and of the elementwise ops between them, channels-last.
    ChannelsLast,
    /// Lets an op overwrite an operand that nothing needs afterwards, or a state that it replaces.
    InPlace,
    /// Packs the constant right operands of products for the device, and with `FoldConstants` constant filters.
    PackWeights,
}

impl Pass {
    /// Every pass, in the order that they run.
    pub const ALL: &[Pass] = &[
        Pass::DeadNodes,
        Pass::CommonSubexpressions,
        Pass::FoldConstants,
        Pass::FusePatterns,
        Pass::NarrowRows,
        Pass::Recompute,
        Pass::FuseEpilogues,
        Pass::FuseChains,
        Pass::Views,
        Pass::ChannelsLast,
        Pass::InPlace,
        Pass::PackWeights,
    ];
}
