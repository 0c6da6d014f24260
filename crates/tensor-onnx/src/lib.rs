//! Turns an ONNX file into a [`Module`](tensor_graph::Module), which is then compiled and run as any other.
//!
//! Each named axis becomes a symbolic size with a bound that you give, so the program knows its bytes for the largest
//! input and runs every smaller one. Weights stay in the file until they are packed.
//!
//! ```no_run
//! use tensor_core::{Device, View};
//! use tensor_onnx::Model;
//!
//! let module = Model::open("model.onnx")?.bound("batch", 8)?.import()?;
//! let x = module.find("x")?;
//! let program = module.into_program(&Device::cpu())?;
//! println!("each thread needs {} bytes", program.context_bytes());
//!
//! let mut context = program.context()?;
//! context.bind(x, View::from_slice([1, 3], &[0.5f32, 1.0, 2.0])?)?;
//! println!("{}", context.run("forward")?.get::<f32>("y")?);
//! # Ok::<(), tensor_core::Error>(())
//! ```

#![forbid(unsafe_code)]

mod file;
mod import;
mod model;
mod node;
mod ops;
mod port;
mod sizes;

pub use model::Model;
pub use ops::{Operator, operators};
pub use port::{AxisSize, Port};
