//! Gradients and training.

mod adapters;
mod backward;
mod blend;
mod checkpoint;
mod dropout;
mod gate;
mod group;
mod handover;
mod held;
mod losses;
mod optimizer;
mod parameter_nodes;
mod parameters;
mod returned;
mod rows;
mod scale;
mod schedule;
mod squares;
mod stages;
mod step;
mod tiles;
mod trainer;
mod training;
mod weights;

pub use group::Group;
pub use losses::CrossEntropy;
pub use optimizer::{AdamW, Optimizer, Sgd};
pub use parameters::{Parameters, Scope};
pub use returned::Returned;
pub use schedule::Schedule;
pub use trainer::Trainer;
pub use training::{Training, TrainingProgram};
pub use weights::Unmatched;
