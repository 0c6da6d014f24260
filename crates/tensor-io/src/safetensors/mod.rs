//! The safetensors format, in one file or in shards.

mod checkpoint;
mod find;
mod header;
mod index;
mod json;
mod names;
mod open;
mod read;
mod table;
mod write;

pub use read::Safetensors;
pub use write::{SafetensorsWriter, Slot};
