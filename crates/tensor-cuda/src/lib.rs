//! NVIDIA GPUs as tensor devices.
//!
//! This crate has the device, its memory, copies and transfers. Each op crate adds its kernels with
//! its `cuda` feature. Nothing is needed to build: the driver, NVRTC and cuBLASLt are looked for at
//! run time, and one that is missing is an error.
//!
//! ```
//! use tensor_core::{Device, Tensor};
//!
//! let device = tensor_cuda::device(0).unwrap_or_else(|why| {
//!     eprintln!("using the CPU: {why}");
//!     Device::cpu()
//! });
//! let a = Tensor::from_slice(&device, [2], &[1.0f32, 2.0])?;
//! assert_eq!(a.to_vec()?, [1.0, 2.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

mod backend;
mod command_queue;
mod compile;
mod context;
mod copy;
mod copy_stream;
mod device;
mod discovery;
mod elementwise;
mod generated;
mod launch;
mod library;
mod memory;
mod modules;
mod nvrtc;
mod params;
mod prepare;
mod queue;
mod recent;
mod source;
mod stream;
mod transfer;
mod units;

/// The version that [`Cuda::stream`] and [`Cuda::compile`] use.
pub use cudarc;
pub use device::{Cuda, CudaBuilder, device};
pub use discovery::{Properties, device_count, properties};
pub use memory::DriverMemory;
pub use stream::Stream;

/// What the sibling crates need. They pin this crate's exact version; it may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::context::InContext;
    pub use crate::elementwise::{Elementwise, type_name};
    pub use crate::generated::Recipe;
    pub use crate::launch::Grid;
    pub use crate::library::Library;
    pub use crate::modules::KEPT_KERNELS;
    pub use crate::params::{Axes, Divisor, Elements, Param, THREADS, blocks_for};
    pub use crate::source::Source;
    pub use crate::units::Units;

    /// This crate's kernels.
    pub static SOURCES: &[&Source] = &[&crate::copy::SOURCE];
}
