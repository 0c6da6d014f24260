//! For authors of ops: one definition that serves eager calls and graphs alike.
//!
//! An op is a struct that holds its settings and implements [`Op`]. Its shape rule is generic over
//! [`Size`], so the same code checks an eager call, whose sizes are numbers, and a graph's node, whose
//! sizes may be symbolic. [`Eager`] runs an op on borrowed tensors, and [`RawCall`] runs it on memory that
//! a planner owns.

mod call;
mod definition;
mod eager;
mod operands;
mod results;
mod shape;
mod size;

pub use call::RawCall;
pub use definition::{FindKernels, InPlace, Op, Queueing};
pub use eager::{Eager, Input};
pub use operands::{Typed, floats, numbers, operands, same_type};
pub use results::{Condition, MAX_RESULTS, Results};
pub use shape::{Shape, same_shape};
pub use size::Size;
