//! Weights of 4 to 8 bits, in the block formats of GGUF files.
//!
//! Quantised weights are [`PackedWeights`](tensor_blas::PackedWeights) of f32, so every product of `tensor-blas`
//! takes them, with its plans and epilogues, and so does a graph.
//!
//! ```
//! use tensor_blas::{Activation, Matmul};
//! use tensor_core::{Device, Tensor};
//! use tensor_quant::{Format, quantize};
//!
//! let cpu = Device::cpu();
//! let w = Tensor::from_fn(&cpu, [16, 64], |index| index[0] as f32 - 8.0)?;
//! let packed = quantize(w.t(), Format::Q4_0)?;
//! assert_eq!(packed.bytes(), 16 * 64 / 32 * 18);
//!
//! let x = Tensor::from_slice(&cpu, [1, 64], &[1.0f32; 64])?;
//! let y = Matmul::new(&x, &packed).activation(Activation::Relu).run()?;
//! assert!((y.get([0, 9])? - 64.0).abs() < 1e-3);
//! # Ok::<(), tensor_core::Error>(())
//! ```
//!
//! On a CPU, a row of a product has the same bits whatever the other rows, their number, or the threads.

#[cfg(target_endian = "big")]
compile_error!("tensor-quant reads blocks as they lie in memory, and GGUF is little-endian");

mod backend;
mod blocks;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod dispatch;
mod format;
mod panels;
mod weights;

#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::SOURCES as CUDA_SOURCES;
pub use format::Format;
pub use weights::{dequantize, from_blocks, load, quantize};
