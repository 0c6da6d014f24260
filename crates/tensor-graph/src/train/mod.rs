//! Gradients and training.

mod backward;
mod blend;
mod checkpoint;
mod dropout;
mod gate;
mod handover;
mod losses;
mod optimizer;
mod parameter_nodes;
mod parameters;
mod returned;
mod scale;
mod squares;
mod trainer;
mod training;

pub use optimizer::{AdamW, Optimizer, Sgd};
pub use parameters::{Parameters, Scope};
pub use returned::Returned;
pub use trainer::Trainer;
pub use training::{Training, TrainingProgram};
