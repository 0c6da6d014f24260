//! Running a program in a context.

mod context;
mod frame;
mod outputs;
mod recordings;
mod run;
mod steps;

pub use context::Context;
pub use outputs::Outputs;
pub(crate) use run::Watched;
