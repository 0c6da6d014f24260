//! Text from a quantised language model.
//!
//! A `checkpoint` has a `config` and weights, from which `llama` builds a graph. `model` runs that for a batch of
//! tokens, and `server` fills such batches from many requests, for which it has the `sampler` choose tokens.

#![allow(clippy::missing_errors_doc, reason = "the crate is not published")]
#![forbid(unsafe_code)]

pub mod chat;
pub mod checkpoint;
pub mod config;
mod llama;
pub mod model;
pub mod sampler;
pub mod server;
pub mod tokenizer;
