//! Products of every kind against f64. `general` is for every backend. `paths`, `extremes` and `vectors`
//! aim at the CPU's own kernels, and `system` at a system BLAS. `product` runs and checks one product.

mod extremes;
mod general;
mod paths;
mod product;
mod random;
pub mod system;
mod vectors;

pub use general::operands_of_every_form;
pub use product::Pair;

pub(crate) use general::cases;

/// The cases that only the CPU runs, with each instruction set.
pub(crate) fn cpu_cases() -> Vec<crate::case::Case> {
    [paths::cases, extremes::cases, vectors::cases].into_iter().flat_map(|cases| cases()).collect()
}
