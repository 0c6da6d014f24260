//! Gradients and training.

mod blend;
mod checkpoint;
mod gate;
mod gradient;
mod handover;
mod layers;
mod optimizer;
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
