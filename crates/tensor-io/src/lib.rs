//! Tensors in files: safetensors, GGUF, and NumPy's `.npy` and `.npz`.
//!
//! | Format | Read with | Write with |
//! |---|---|---|
//! | safetensors, whole or in shards | [`Safetensors`] | [`SafetensorsWriter`] |
//! | GGUF, whole or split | [`Gguf`] | |
//! | `.npy` | [`load_npy`], [`Npy`] | [`save_npy`], [`write_npy`] |
//! | `.npz`, with the default feature `npz` | `Npz` | `NpzWriter` |
//!
//! Opening a file reads only its header. Tensors are then loaded one at a time, straight into their
//! memory, or are left in the file as a [`LazyTensor`](tensor_core::LazyTensor), which may be quantised.
//! Saving takes any view, and replaces an existing file only once the new one is whole.
//!
//! ```no_run
//! use tensor_core::Device;
//! use tensor_io::{Safetensors, save_npy};
//!
//! let file = Safetensors::open("model.safetensors")?;
//! for entry in file.entries() {
//!     println!("{} {} {:?}", entry.name(), entry.dtype_name(), entry.shape());
//! }
//! let weight = file.load::<f32>("dense.weight", &Device::cpu())?;
//! save_npy("transposed.npy", weight.t())?;
//! # Ok::<(), tensor_core::Error>(())
//! ```

#[cfg(target_endian = "big")]
compile_error!("tensor-io moves elements as they lie in memory, and the files are little-endian");

mod borrowed;
mod catalogue;
mod entry;
mod error;
mod fit;
mod gguf;
mod lazy;
mod load;
mod npy;
#[cfg(feature = "npz")]
mod npz;
mod pieces;
mod raw;
mod recognise;
mod replace;
mod safetensors;
mod source;
mod span;
mod stored;
mod version;

pub use entry::Entry;
pub use gguf::{FromGguf, Gguf, GgufArray, GgufStrings, GgufValue};
pub use npy::{Npy, load_npy, save_npy, write_npy};
#[cfg(feature = "npz")]
pub use npz::{Npz, NpzWriter};
#[doc(hidden)]
pub use raw::RawFile;
#[doc(hidden)]
pub use replace::save_bytes;
pub use safetensors::{Safetensors, SafetensorsWriter, Slot};
