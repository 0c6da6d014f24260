//! From a module to a program: the passes, the lowering to steps, and the plan of the arena.

mod arena;
mod code;
mod compiler;
mod lower;
mod program;
mod queueing;

pub(crate) use arena::{Loans, Schedule};
pub(crate) use code::{Code, Leaf, Memory, Place, Routine, Step};
pub use compiler::Compiler;
pub(crate) use program::Compiled;
pub use program::Program;
