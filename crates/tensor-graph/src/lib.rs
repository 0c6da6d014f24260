//! Compile a model once, and run it from many threads, in memory that is known beforehand.
//!
//! A [`Module`] describes functions. Compiling it gives a [`Program`], which holds one copy of the
//! weights and never changes. Each user runs that in a [`Context`] of its own, which is one arena.
//!
//! ```
//! use tensor_core::{Device, Tensor, View};
//! use tensor_graph::{Dim, Module};
//!
//! let cpu = Device::cpu();
//! let mut module = Module::new();
//! let x = module.placeholder::<f32>("x", (Dim::symbol("rows", 64)?, 2))?;
//! let w = module.constant("w", Tensor::from_slice(&cpu, [2, 2], &[1.0f32, -1.0, 0.0, 2.0])?)?;
//! let f = module.function("forward")?;
//! f.output("y", f.relu(f.add(f.matmul(x, w)?, 0.5)?)?)?;
//!
//! let program = module.compile(&cpu)?;
//! let mut context = program.context()?;
//! context.bind(x, View::from_slice([1, 2], &[3.0f32, 1.0])?)?;
//! assert_eq!(context.run("forward")?.get::<f32>("y")?.as_slice()?, [3.5, 0.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

mod arena;
mod build;
mod compile;
mod constant;
mod context;
mod custom;
mod dim;
mod frame;
mod geometry;
mod graph;
mod infer;
mod kernel;
mod lower;
mod module;
mod node;
mod passes;
mod preconditions;
mod profile;
mod program;
mod run;
mod sketch;
#[cfg(feature = "train")]
mod train;

pub use build::{Attention, Function, Operand};
pub use compile::Compiler;
pub use context::Context;
pub use custom::{Call, CustomOp};
pub use dim::{Dim, IntoShape};
pub use module::Module;
pub use node::{Type, Value};
pub use passes::Pass;
pub use profile::Profile;
pub use program::Program;
pub use run::Outputs;
pub use tensor_ops::Pairing;
pub use tensor_pool::Offload;
#[cfg(feature = "train")]
pub use train::{
    AdamW, Optimizer, Parameters, Returned, Scope, Sgd, Trainer, Training, TrainingProgram,
};
