//! Convolution, pooling and resizing in one, two and three dimensions, and the norms that go with them.
//!
//! Shapes follow PyTorch: images are `[batch, channels, ..]`, with any strides. A convolution needs at most 4 MiB of
//! scratch for each thread of a CPU, whatever the size of the image, and nothing is kept for a shape.
//!
//! ```
//! use tensor_conv::{Activation, Conv, ConvOptions, PackedFilters, Pooling, conv, max_pool};
//! use tensor_core::{Device, Tensor};
//!
//! let cpu = Device::cpu();
//! let x = Tensor::from_slice(&cpu, [1, 1, 5], &[1.0f32, 2.0, 4.0, 8.0, 4.0])?;
//! let w = Tensor::from_slice(&cpu, [1, 1, 2], &[-1.0f32, 1.0])?;
//! assert_eq!(conv(&x, &w, ConvOptions::new())?.to_vec()?, [1.0, 2.0, 4.0, -4.0]);
//!
//! // A layer: filters packed once, with the activation in the same pass.
//! let packed = PackedFilters::new(&w)?;
//! let y = Conv::new(&x, &packed, ConvOptions::new()).activation(Activation::Relu).run()?;
//! assert_eq!(max_pool(&y, Pooling::new(2))?.to_vec()?, [2.0, 4.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

pub mod backend;
mod builder;
mod checked;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod dispatch;
mod ops;
mod options;
mod packed;
mod plan;
mod spread;

pub use builder::{Conv, conv, conv_into, conv_transpose, conv_transpose_into};
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::SOURCES as CUDA_SOURCES;
pub use ops::norm::{batch_norm, group_norm, instance_norm};
pub use ops::pool::{
    adaptive_avg_pool, adaptive_avg_pool_into, adaptive_max_pool, adaptive_max_pool_into, avg_pool,
    avg_pool_into, max_pool, max_pool_indices, max_pool_into, resize, resize_into,
};
pub use options::{ConvOptions, Interpolation, PerAxis, Pooling};
pub use packed::{Filters, PackedFilters};
pub use plan::Plan;
pub use tensor_blas::Activation;

/// The ops' structs, which `tensor-graph` puts in its nodes. Only this re-export is hidden, since the
/// lints on docs skip whatever is defined in a hidden module.
#[doc(hidden)]
pub mod __private {
    pub use crate::ops::*;
}
