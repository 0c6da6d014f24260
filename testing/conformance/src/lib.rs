//! The one suite that every backend must pass: the CPU, the test device and CUDA.
//!
//! `cargo test` runs it on the test device, and on the CPU with each instruction set. The
//! `conformance` program runs it on any, and needs neither Rust nor this repository:
//!
//! ```sh
//! conformance --device cuda:0 [--require-gpu] [--skip sticky] [FILTER]
//! conformance --compile-kernels NVDISASM [FILTER]
//! ```
//!
//! A new op gets a `Spec` and an `Entry` in its family's file under `cases/`. Any other check is a
//! function of a [`Target`], named in the `cases!` list of its file.

#![allow(clippy::missing_errors_doc, reason = "the crate is not published")]

mod attempt;
#[macro_use]
mod case;
mod cases;
mod catalogue;
mod checker;
mod child;
mod compare;
mod cuda;
mod encoder;
mod machine_code;
mod placed;
mod sources;
mod spec;
mod target;

pub use case::{run_in_child, trials};
pub use cuda::canary::read_unwritten;
pub use encoder::{Encoder, EncoderSizes, encoder};
pub use machine_code::compile_kernels;
pub use sources::sources;
pub use target::Target;
