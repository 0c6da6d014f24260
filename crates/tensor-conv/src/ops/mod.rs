//! The ops, one to a file.

pub mod conv;
pub mod filter_gradient;
pub mod norm;
pub mod pool;
