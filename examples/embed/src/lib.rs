//! A BERT encoder as a compiled graph. It is a library so that a test can run it under an allocator
//! of its own.

#![allow(clippy::missing_errors_doc, reason = "the crate is not published")]
#![forbid(unsafe_code)]

mod config;
mod encoder;
mod graph;
mod json;
mod recipe;
mod weights;

pub use config::Config;
pub use encoder::{Encoder, Model, normalise};
pub use json::check_json_values;
pub use recipe::Recipe;
