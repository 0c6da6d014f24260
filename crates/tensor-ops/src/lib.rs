//! Elementwise ops, reductions, norms, indexing and attention for tensors.
//!
//! Operands are tensors or views of any strides. Each `op` allocates its result on the first
//! operand's device, and `op_into` writes a [`Destination`](tensor_core::Destination) and runs on
//! that one's device. [`TensorOps`] has the allocating ops as methods. An axis may be negative, and then
//! counts from the end.
//!
//! Elementwise ops broadcast by NumPy's rules, and after their first operand they also take scalars
//! and [expressions](Eval). Their integer arithmetic wraps.
//!
//! ```
//! use tensor_core::{Device, Tensor};
//! use tensor_ops::{Eval, TensorOps, gather};
//!
//! let cpu = Device::cpu();
//! let table = Tensor::from_slice(&cpu, [3, 2], &[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0])?;
//! let rows = gather(&table, 0, Tensor::from_slice(&cpu, [2], &[2u32, 1])?)?;
//! let shifted = (&rows + table.select(0, 0)? * 2.0).eval()?;
//! assert_eq!(shifted.mean(0)?.as_slice()?, [3.0, 6.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```
//!
//! # Errors
//!
//! Besides what it lists, an op fails if the destination has another shape than the result, if an
//! operand is in another memory space, or if the device has no kernel or is out of memory. An op on
//! an element type that it does not take fails to compile.

mod axes;
pub mod backend;
mod expression;
mod methods;
mod parts;
mod sequence;

/// The ops, one to a file.
mod ops {
    pub mod attention;
    pub mod concat;
    pub mod einsum;
    pub mod elementwise;
    pub mod gather;
    pub mod gather_packed;
    pub mod map;
    pub mod norm;
    pub mod one_hot;
    pub mod pad;
    pub mod reduce;
    pub mod repeat;
    pub mod rotary;
    pub mod scan;
    pub mod scatter;
    pub mod select;
    pub mod softmax;
    pub mod sort;
    pub mod statistics;
    pub mod top_k;
    pub mod triangle;
}

/// The kernels of the CPU. Vector loops take packed elements. Each is chosen once per call, as a function
/// pointer, by a driver that knows strides and threads but no element type.
mod cpu {
    mod attention;
    pub(crate) mod compact;
    mod dispatch;
    mod division;
    mod find;
    mod function;
    mod gather;
    mod key;
    mod line;
    mod loops;
    mod map;
    mod norm;
    mod packed;
    mod reduce;
    mod rows;
    mod scan;
    mod scatter;
    mod softmax;
    mod sort;
    mod top_k;
    mod vectors;
}

/// The kernels of CUDA devices: for each, a `.cu` file and the Rust that launches it. How work is shared
/// among threads depends on shapes and strides alone, and no float goes through an atomic, so a result's
/// bits do not depend on the grid or on timing.
#[cfg(feature = "cuda")]
mod cuda {
    mod attention;
    mod chunk;
    mod dispatch;
    mod find;
    mod formula;
    mod gather;
    mod map;
    pub mod map_reduce;
    mod normalize;
    mod reduce;
    mod scan;
    mod scatter;
    mod sort;
    mod sources;
    mod team;
    mod tiles;
    mod top_k;
    mod typed;
}

pub use axes::{Axes, Keep};
pub use backend::Combine;
pub use expression::Eval;
pub use methods::TensorOps;
pub use ops::attention::Attention;
pub use ops::concat::{concat, concat_into, stack, stack_into};
pub use ops::einsum::einsum;
pub use ops::elementwise::*;
pub use ops::gather::{gather, gather_elements, gather_elements_into, gather_into};
pub use ops::gather_packed::gather_packed;
pub use ops::norm::{layer_norm, layer_norm_into, rms_norm, rms_norm_into};
pub use ops::one_hot::{one_hot, one_hot_into};
pub use ops::pad::{Padding, pad, pad_into};
pub use ops::reduce::{
    argmax, argmax_into, argmin, argmin_into, max, max_into, mean, mean_into, min, min_into,
    product, product_into, sum, sum_into,
};
pub use ops::repeat::{repeat, repeat_into, tile, tile_into};
pub use ops::rotary::{Pairing, rotary, rotary_into, rotary_tables};
pub use ops::scan::{cumprod, cumprod_into, cumsum, cumsum_into};
pub use ops::scatter::{
    scatter, scatter_add, scatter_add_assign, scatter_add_into, scatter_assign, scatter_into,
};
pub use ops::select::{masked_select, nonzero};
pub use ops::softmax::{log_softmax, log_softmax_into, softmax, softmax_into};
pub use ops::sort::{argsort, argsort_into, sort, sort_into};
pub use ops::statistics::{
    all, all_into, any, any_into, logsumexp, logsumexp_into, norm, norm_into, std, std_into, var,
    var_into,
};
pub use ops::top_k::{top_k, top_k_into};
pub use ops::triangle::{tril, tril_into, triu, triu_into};

/// The ops' structs, which `tensor-graph` puts in its nodes. Only this re-export is hidden, since the
/// lints on docs skip whatever is defined in a hidden module.
#[doc(hidden)]
pub mod __private {
    pub use crate::axes::{Reduced, Selection};
    #[cfg(feature = "cuda")]
    pub use crate::cuda::map_reduce::Reducing;
    pub use crate::ops::*;
}
