//! The ops, one to a file: each checks its arguments and then launches a kernel.

pub(crate) mod arange;
pub(crate) mod eye;
pub(crate) mod fill;
pub(crate) mod linspace;
