//! Text from a quantised language model.

#![allow(clippy::missing_errors_doc, reason = "the crate is not published")]
#![forbid(unsafe_code)]

pub mod chat;
pub mod tokenizer;
