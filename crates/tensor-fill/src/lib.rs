//! Constants, ranges and identity matrices, made on the device where they are to live.
//!
//! ```
//! use tensor_core::Device;
//! use tensor_fill::{fill, zeros};
//!
//! let mut a = zeros::<f32>(&Device::cpu(), [2, 3])?;
//! fill(a.view_mut().select(1, 2)?, 7.0)?;
//! assert_eq!(a.as_slice()?, [0.0, 0.0, 7.0, 0.0, 0.0, 7.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

pub mod backend;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod launch;
mod ops;

#[cfg(feature = "cuda")]
#[doc(hidden)]
pub use cuda::SOURCES as CUDA_SOURCES;
pub use ops::arange::{Number, arange, arange_into};
pub use ops::eye::{eye, eye_into};
pub use ops::fill::{fill, full, full_like, ones, ones_like, zeros, zeros_like};
pub use ops::linspace::{linspace, linspace_into};

/// Compiles the kernels of fills and ranges now, if `device` compiles any, so that no run of a program has to.
#[doc(hidden)]
#[cfg_attr(not(feature = "cuda"), expect(unused_variables, reason = "only CUDA compiles"))]
pub fn prepare(device: &tensor_core::Device) -> tensor_core::Result<()> {
    #[cfg(feature = "cuda")]
    if let Some(cuda) = device.backend::<tensor_cuda::Cuda>() {
        return cuda.prepare_sources("fill", CUDA_SOURCES);
    }
    Ok(())
}
