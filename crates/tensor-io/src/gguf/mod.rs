//! GGUF, the format of ggml and llama.cpp: typed metadata, a list of tensors, and then their aligned data.

mod fields;
mod header;
mod metadata;
mod read;
mod split;
mod strings;
mod types;
mod value;

pub use metadata::FromGguf;
pub use read::Gguf;
pub use strings::GgufStrings;
pub use value::{GgufArray, GgufValue};

/// What errors call the format.
const FORMAT: &str = "gguf";
