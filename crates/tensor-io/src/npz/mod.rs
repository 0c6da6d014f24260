//! NumPy's `.npz` archives.

mod directory;
mod member;
mod read;
mod write;

pub use read::Npz;
pub use write::NpzWriter;
