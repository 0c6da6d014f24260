//! The ops that only a graph has. Those of `tensor-ops` need no code here.

mod copy;
mod matmul;
mod scalars;
mod write_slice;

pub(crate) use copy::Materialize;
pub(crate) use matmul::Matmul;
pub(crate) use scalars::{Literal, Positions, SizeValue};
pub(crate) use write_slice::WriteSlice;
