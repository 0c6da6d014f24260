//! What the examples, the benchmarks and `xtask` share. None of it is about tensors.
//!
//! A module that needs other crates is behind the feature of its own name, and `runs` is behind `race`.

#![allow(clippy::missing_errors_doc, reason = "the crate is not published")]
#![forbid(unsafe_code)]

#[cfg(feature = "cache")]
pub mod cache;
pub mod curve;
mod device;
#[cfg(feature = "hub")]
pub mod hub;
pub mod memory;
pub mod number;
pub mod pip;
pub mod progress;
#[cfg(feature = "race")]
pub mod race;
#[cfg(feature = "race")]
pub mod runs;
#[cfg(feature = "table")]
pub mod table;
#[cfg(feature = "text")]
pub mod text;

pub use device::DeviceName;
