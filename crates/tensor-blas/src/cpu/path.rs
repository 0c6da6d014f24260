//! The paths that a product can take, and the limits that each sets on its blocks.

use tensor_core::DType;

use super::kernels::Kernels;

/// The most that a thread's block of sums takes.
pub(super) const MOST_SUMS: usize = 512 << 10;
/// About the most that the sums take on the paths for few rows.
pub(super) const FEW_SUMS: usize = 64 << 10;

/// A way to multiply a block. Each has a file in `blocks`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Path {
    /// A panel of `b` stays in cache while tiles of `a`'s rows pass by it.
    Panels,
    /// As `Panels`, on pairs of bf16 with the processor's dot product.
    Pairs,
    /// `a` has a few tiles of rows at most, and `b` is read where it lies.
    FewRows,
    /// `a` has one tile of rows at most, and `b`'s long rows are read a few at a time, from end to end.
    Streams,
    /// `b`'s columns are packed in memory and `a` has few rows: sums of products of whole vectors.
    Dots,
}

impl Path {
    /// Whether `b` is taken one panel at a time, for any number of rows.
    #[inline]
    pub fn is_by_panels(self) -> bool {
        matches!(self, Path::Panels | Path::Pairs)
    }

    /// The most of `k` that one block takes. `packed` says whether `b` is packed weights.
    #[inline]
    pub fn most_depth(self, kernels: &Kernels, packed: bool) -> usize {
        match self {
            Path::Streams => 960,
            Path::FewRows if packed => 1024,
            Path::Dots => 4096 * 4 / kernels.size,
            Path::Pairs => 512,
            Path::FewRows | Path::Panels => 256,
        }
    }

    /// Where `k` takes several blocks, their depth is a multiple of this.
    #[inline]
    pub fn depth_unit(self) -> usize {
        if self == Path::Streams { 48 } else { 16 }
    }

    /// The blocks of `k` whose sums are added up before they move to totals in f64. Streams add to
    /// their sums every few rows, so theirs move soonest. `FewRows` stands in for streams with
    /// AVX-512, so its runs are about as deep.
    #[inline]
    pub fn blocks_in_run(self) -> usize {
        match self {
            Path::Streams => 32,
            Path::FewRows => 128,
            Path::Panels | Path::Pairs | Path::Dots => 1024,
        }
    }

    /// Whether a product of depth `k` takes several runs of blocks, and so keeps totals.
    #[inline]
    pub fn has_totals(self, kernels: &Kernels, k: usize, packed: bool) -> bool {
        k > self.blocks_in_run() * self.most_depth(kernels, packed)
    }

    /// The type in which the tiles read `a`.
    #[inline]
    pub fn a_dtype(self, kernels: &Kernels) -> DType {
        if self == Path::Pairs { DType::Bf16 } else { kernels.real }
    }

    /// The most columns in a block of `rows` rows whose sums are kept in scratch.
    #[inline]
    pub fn most_columns(self, kernels: &Kernels, rows: usize) -> usize {
        match self.is_by_panels() {
            true => MOST_SUMS / (rows * kernels.size) - 2 * 64 / kernels.size,
            false => FEW_SUMS / (rows * kernels.size),
        }
    }

    /// The scratch for a panel of `b`. `whole_panels` says whether `b` consists of whole panels.
    #[inline]
    pub fn panel_bytes(self, kernels: &Kernels, depth: usize, whole_panels: bool) -> usize {
        let bytes = match self {
            Path::Dots => 0,
            Path::FewRows | Path::Streams if whole_panels => 0,
            // The pairs come first, and then the bf16 that they are made from.
            Path::Pairs => 2 * depth.next_multiple_of(2) * kernels.width() * 2,
            _ => depth * kernels.width() * kernels.size,
        };
        bytes.next_multiple_of(64)
    }
}
