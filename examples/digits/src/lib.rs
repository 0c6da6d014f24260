//! A small network that learns handwritten digits. It is a library so that a test can run it under an
//! allocator of its own, and so that the benchmark can give PyTorch the same file.

#![allow(clippy::missing_errors_doc, reason = "the crate is not published")]
#![forbid(unsafe_code)]

mod data;
mod learner;
mod model;
mod network;
mod table;
pub mod wheel;

pub use data::{Digit, Digits};
pub use learner::Learner;
pub use model::Model;
