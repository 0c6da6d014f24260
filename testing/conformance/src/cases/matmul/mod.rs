//! Products of every kind against f64. `general` and `rounding` are for every backend.
//! `paths`, `extremes` and `vectors` aim at the CPU's own kernels, and `system` at a system BLAS.
//! `product` runs and checks one product.

mod extremes;
mod general;
mod paths;
mod product;
mod random;
mod rounding;
pub mod system;
mod vectors;

pub use general::{batches, operands_of_every_form};
pub use product::Pair;
pub use product::{ACTIVATIONS, apply};

/// The cases of every backend.
pub(crate) fn cases() -> Vec<crate::case::Case> {
    [general::cases, rounding::cases].into_iter().flat_map(|cases| cases()).collect()
}

/// The cases that only the CPU runs, with each instruction set.
pub(crate) fn cpu_cases() -> Vec<crate::case::Case> {
    [paths::cases, extremes::cases, vectors::cases].into_iter().flat_map(|cases| cases()).collect()
}
