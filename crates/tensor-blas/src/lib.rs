//! Matrix multiplication, with scratch that the caller or the device owns and counts.
//!
//! ```
//! use tensor_blas::{Activation, Matmul, PackedWeights, matmul};
//! use tensor_core::{Device, Tensor};
//!
//! let cpu = Device::cpu();
//! let x = Tensor::from_slice(&cpu, [1, 2], &[1.0f32, 2.0])?;
//! let w = Tensor::from_slice(&cpu, [3, 2], &[1.0f32, 0.0, 0.0, 1.0, -1.0, -1.0])?;
//! assert_eq!(matmul(&x, w.t())?.to_vec()?, [1.0, 2.0, -3.0]);
//!
//! // A layer: weights packed once, with the bias and the activation in the same pass.
//! let packed = PackedWeights::new(w.t())?;
//! let bias = Tensor::from_slice(&cpu, [3], &[0.5f32; 3])?;
//! let y = Matmul::new(&x, &packed).bias(&bias).activation(Activation::Relu).run()?;
//! assert_eq!(y.to_vec()?, [1.5, 2.5, 0.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

mod activation;
pub mod backend;
mod cache;
mod call;
#[cfg(feature = "cblas")]
mod cblas;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod dispatch;
mod format;
mod matmul;
mod packed;
mod plan;
#[doc(hidden)]
pub mod raw;
mod run;
#[cfg(test)]
mod tests;
mod vector;

pub use activation::Activation;
pub use cache::{CacheStats, PlanCache};
#[cfg(feature = "cblas")]
pub use cblas::SystemBlas;
#[doc(hidden)]
pub use cpu::serial;
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::SOURCES as CUDA_SOURCES;
pub use matmul::{Matmul, matmul, matmul_into};
pub use packed::{PackedWeights, Weights};
pub use plan::Plan;
pub use vector::{axpy, dot, dot_into};
