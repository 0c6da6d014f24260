//! A BERT encoder as a compiled graph. It is a library so that `finetune` can train the same model, and so that a test
//! can run it under an allocator of its own.

#![allow(
    clippy::missing_errors_doc,
    missing_docs,
    missing_debug_implementations,
    reason = "the crate is not published"
)]
#![forbid(unsafe_code)]

mod bert;
mod checkpoint;
mod config;
mod encoder;
pub mod files;
mod graph;
mod json;
mod recipe;
pub mod tokens;

pub use bert::{Batch, Bert, Weights};
pub use checkpoint::Checkpoint;
pub use config::Config;
pub use encoder::{Encoder, Model, normalise};
pub use json::check_json_values;
pub use recipe::Recipe;
