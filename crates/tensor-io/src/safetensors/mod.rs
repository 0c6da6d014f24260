//! The safetensors format, in one file or in shards.

mod checkpoint;
mod encode;
mod find;
mod header;
mod index;
mod json;
mod names;
mod open;
mod read;
mod slot;
mod table;
mod write;

pub use read::Safetensors;
pub use slot::Slot;
pub use write::SafetensorsWriter;
