//! Running a program in a context.

mod context;
mod frame;
mod outputs;
mod run;
mod steps;

pub use context::Context;
pub use outputs::Outputs;
