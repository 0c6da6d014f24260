//! Sizes that are known only when a function runs.
//!
//! A [`Dim`] is a polynomial whose variables are symbols, quotients and minima. Its arithmetic gives
//! equal sizes one form wherever it can, since shapes are compared by form.

mod expression;
mod interval;
mod names;
mod polynomial;
mod print;
mod range;
mod rules;
mod shape;
mod simplify;
mod size;
mod trend;
mod values;

pub(crate) use names::with_distinct_names;
pub(crate) use polynomial::Symbol;
pub use shape::IntoShape;
#[cfg(test)]
pub(crate) use shape::Sealed;
pub use size::Dim;
pub(crate) use values::Sizes;
