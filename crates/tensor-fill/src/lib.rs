//! Constant fillers for tensors of any element type.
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
mod fill;

pub use fill::{fill, full, ones, zeros};
