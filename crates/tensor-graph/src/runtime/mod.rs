//! Running a program in a context.

mod context;
mod frame;
mod outputs;
mod run;

pub use context::Context;
pub use outputs::Outputs;
