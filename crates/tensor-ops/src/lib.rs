//! Elementwise ops, reductions, norms, indexing and attention for tensors.
//!
//! Operands are tensors or views of any strides. Each `op` allocates its result on the first
//! operand's device, and `op_into` writes a [`Destination`](tensor_core::Destination) and runs on
//! that one's device.
//!
//! Elementwise ops broadcast by NumPy's rules, and after their first operand they also take scalars
//! and [expressions](Eval). Their integer arithmetic wraps.
//!
//! ```
//! use tensor_core::{Device, Tensor};
//! use tensor_ops::{Eval, gather, mean};
//!
//! let cpu = Device::cpu();
//! let table = Tensor::from_slice(&cpu, [3, 2], &[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0])?;
//! let rows = gather(&table, 0, Tensor::from_slice(&cpu, [2], &[2u32, 1])?)?;
//! let shifted = (&rows + table.select(0, 0)? * 2.0).eval()?;
//! assert_eq!(mean(&shifted, 0)?.as_slice()?, [3.0, 6.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```
//!
//! # Errors
//!
//! Besides what it lists, an op fails if the destination has another shape than the result, if an
//! operand is in another memory space, or if the device has no kernel or is out of memory. Elementwise
//! arithmetic on bool is an error.

mod args;
mod attention;
pub mod backend;
mod concat;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod eager;
mod elementwise;
mod expression;
mod formula;
mod gather;
mod map;
mod norm;
mod op;
mod operands;
mod reduce;
mod rotary;
mod softmax;

pub use attention::Attention;
pub use concat::{concat, concat_into};
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::SOURCES as CUDA_SOURCES;
pub use elementwise::*;
pub use expression::Eval;
pub use gather::{gather, gather_into, scatter_add, scatter_add_assign, scatter_add_into};
pub use norm::{layer_norm, layer_norm_into, rms_norm, rms_norm_into};
pub use reduce::{
    Axes, argmax, argmax_into, argmin, argmin_into, max, max_into, mean, mean_into, min, min_into,
    product, product_into, sum, sum_into,
};
pub use rotary::{Pairing, rotary, rotary_into, rotary_tables};
pub use softmax::{log_softmax, log_softmax_into, softmax, softmax_into};

/// What the sibling crates need. They pin this crate's exact version; it may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::op::Op;
}
