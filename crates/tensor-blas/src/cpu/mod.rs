//! The CPU's matmul.
//!
//! `batch` shares a problem out among threads, and `strategy` chooses a `path` and block sizes. `blocks`
//! holds the loops, and `kernels` everything that depends on the instruction set. `bound` works out the
//! scratch for a range of sizes. `small` is a short cut to the same kernels, and `extremes` the slow path
//! for sums that overflow. Only the kernels are generic; the rest handles bytes.

mod backend;
mod batch;
mod blocks;
mod bound;
mod extremes;
#[cfg(feature = "cblas")]
pub(crate) mod foreign;
mod kernels;
pub(crate) mod packed;
mod path;
mod product;
mod products;
pub mod serial;
mod small;
mod strategy;
mod tiles;
mod vector;

#[cfg(feature = "cuda")]
pub(crate) use extremes::scale_fits;
pub(crate) use small::{Small, is_native};
