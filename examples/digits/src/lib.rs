//! A small network that learns handwritten digits. It is a library so that a test can run it under an
//! allocator of its own, and so that the benchmark can give PyTorch the same file.

#![forbid(unsafe_code)]

mod cache;
mod data;
mod learner;
mod network;
// Text is decoded, and numbers and sizes are spelled, as they are for the planner's example.
#[path = "../../../crates/tensor-pool/examples/plan/number.rs"]
mod number;
mod pip;
mod table;
#[path = "../../../crates/tensor-pool/examples/plan/text.rs"]
mod text;
pub mod wheel;

pub use data::{Digit, Digits};
pub use learner::Learner;
pub use number::capacity as parse_bytes;
