//! The ops that only a graph has. Those of `tensor-ops` need no code here.

#[cfg(feature = "conv")]
mod conv;
mod copy;
mod literal;
mod matmul;
mod packed_rows;
mod positions;
mod size_value;
mod unchecked;
mod write_slice;

#[cfg(feature = "conv")]
pub(crate) use conv::{Conv, Resample};
pub(crate) use copy::Materialize;
pub(crate) use literal::Literal;
pub(crate) use matmul::Matmul;
pub(crate) use packed_rows::PackedRows;
pub(crate) use positions::Positions;
pub(crate) use size_value::SizeValue;
pub(crate) use unchecked::Unchecked;
pub(crate) use write_slice::WriteSlice;
