//! Random tensors whose bits depend only on the seed.
//!
//! An element's value is a function of the [`Generator`]'s seed, stream and position, and of its
//! own row-major index. Strides, threads, the instruction set and the device play no part, and no
//! later version changes it.
//!
//! ```
//! use tensor_core::{Device, Tensor};
//! use tensor_rand::{Generator, Init, Uniform};
//!
//! let cpu = Device::cpu();
//! let mut generator = Generator::new(42);
//! let mut w: Tensor<f32> = generator.tensor(&cpu, [64, 16], Init::kaiming_normal())?;
//! generator.fill(w.view_mut().select(0, 0)?, Uniform::new(2.0, 3.0)?)?;
//! assert!((2.0..3.0).contains(&w.get([0, 5])?));
//! # Ok::<(), tensor_core::Error>(())
//! ```

pub mod backend;
// The tests' model of the stream shares these constants with the kernels, and nothing else.
#[doc(hidden)]
pub mod coefficients;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod distribution;
mod generator;
mod init;
mod ops;
mod philox;
mod quantile;

#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::SOURCES as CUDA_SOURCES;
pub use distribution::{Bernoulli, Distribution, Normal, TruncatedNormal, Uniform, UniformInt};
pub use generator::Generator;
pub use init::{Fan, Init};

/// Compiles the kernels of random numbers now, if `device` compiles any, so that no run of a program has to.
#[doc(hidden)]
#[cfg_attr(not(feature = "cuda"), expect(unused_variables, reason = "only CUDA compiles"))]
pub fn prepare(device: &tensor_core::Device) -> tensor_core::Result<()> {
    #[cfg(feature = "cuda")]
    if let Some(cuda) = device.backend::<tensor_cuda::Cuda>() {
        return cuda.prepare_sources("random", &[&cuda::SOURCE]);
    }
    Ok(())
}
