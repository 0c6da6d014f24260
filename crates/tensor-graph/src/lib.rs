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
//! f.output("y", (f.trace(x).matmul(w)? + 0.5)?.relu()?)?;
//!
//! let program = module.compile(&cpu)?;
//! let mut context = program.context()?;
//! context.bind(x, View::from_slice([1, 2], &[3.0f32, 1.0])?)?;
//! assert_eq!(context.run("forward")?.get::<f32>("y")?.as_slice()?, [3.5, 0.0]);
//! # Ok::<(), tensor_core::Error>(())
//! ```

// The floors, from the ground up. Each imports only from those before it.
mod ir;

mod build;

mod passes;

mod compile;

mod runtime;

mod inspect;

#[cfg(feature = "train")]
mod train;

pub use build::{Attention, Call, CustomOp, Function, Operand, Traced};
pub use compile::{Compiler, Program};
pub use inspect::Profile;
pub use ir::{ConstantData, Dim, IntoShape, Module, Type, Value};
pub use passes::Pass;
pub use runtime::{Context, Outputs};
#[cfg(feature = "conv")]
pub use tensor_conv::{ConvOptions, Interpolation, Pooling};
pub use tensor_ops::{Combine, Keep, Padding, Pairing};
pub use tensor_pool::Offload;
#[cfg(feature = "train")]
pub use train::{
    AdamW, CrossEntropy, Group, Optimizer, Parameters, Returned, Schedule, Scope, Sgd, Trainer,
    Training, TrainingProgram, Unmatched,
};

/// For authors of ops: how another crate adds one to a graph, with [`Function::apply`].
///
/// An op that implements [`tensor_core::op::Op`] is an [`Operation`](op::Operation) already, and needs only
/// its [`Gradient`](op::Gradient). For an op without `unsafe`, see [`CustomOp`].
pub mod op {
    pub use crate::build::{Backprop, Gradient};
    pub use crate::ir::{Failure, Launch, Operands, Operation};
}
