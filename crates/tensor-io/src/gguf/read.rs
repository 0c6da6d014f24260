//! Loads tensors and metadata from a GGUF file or its parts.

use std::collections::BTreeMap;
use std::path::Path;

use tensor_core::{Error, ErrorKind, LazyTensor, Result};

use super::header::TensorData;
use super::{FORMAT, FromGguf, GgufValue, metadata, split};
use crate::catalogue::{Catalogue, named_tensors};
use crate::error::{clipped, in_file};
use crate::lazy;

/// An open GGUF file, or all the parts of a split one. Only the headers are in memory, and threads can
/// share it.
///
/// Shapes are row-major, which is the reverse of the order that ggml lists. A tensor of plain elements
/// loads as one from [`Safetensors`](crate::Safetensors) does, and a quantised one is reached through
/// [`lazy`](Self::lazy). Every error names the path, and the tensor or the key if it is about one.
///
/// ```no_run
/// use tensor_core::{Device, Tensor};
///
/// let file = tensor_io::Gguf::open("model.gguf")?;
/// let layers: usize = file.get("llama.block_count")?;
/// let norm: Tensor<f32> = file.convert("output_norm.weight", &Device::cpu())?;
/// let embedding = file.lazy("token_embd.weight")?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Gguf {
    catalogue: Catalogue<TensorData>,
    metadata: BTreeMap<String, GgufValue>,
}

impl Gguf {
    /// Reads the header of a file of version 2 or 3. If the file is any part of a split model, such as
    /// `NAME-00002-of-00003.gguf`, this opens all the parts.
    ///
    /// # Errors
    /// Fails if a file is missing, truncated, big-endian or of another format or version, if a header
    /// is malformed or over 100 MB, if a tensor's type is unknown, if the tensors' data overlaps or has
    /// gaps, or if the parts disagree.
    pub fn open(path: impl AsRef<Path>) -> Result<Gguf> {
        let path = path.as_ref();
        let header = split::whole_model(path).map_err(|error| in_file(FORMAT, path, error))?;
        let catalogue = Catalogue::new(path, header.tensors);
        if let Some(name) = catalogue.repeated_name() {
            let message = format!("two tensors are named {:?}", clipped(name));
            return Err(in_file(FORMAT, path, Error::new(ErrorKind::Format, message)));
        }
        Ok(Gguf { catalogue, metadata: header.metadata })
    }

    /// Every key and its value. Those of a split model are its first part's.
    pub fn metadata(&self) -> &BTreeMap<String, GgufValue> {
        &self.metadata
    }

    /// The value of a key, as any type that [`FromGguf`] lists.
    ///
    /// # Errors
    /// Fails if the key is missing, or if its value is of another type or does not fit `T`.
    pub fn get<'a, T: FromGguf<'a>>(&'a self, key: &str) -> Result<T> {
        metadata::get(&self.metadata, key).map_err(|error| in_file(FORMAT, self.path(), error))
    }

    /// As [`get`](Self::get), but a missing key gives `None`.
    ///
    /// # Errors
    /// Fails if the key's value is of another type or does not fit `T`.
    pub fn get_optional<'a, T: FromGguf<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let value = metadata::get_optional(&self.metadata, key);
        value.map_err(|error| in_file(FORMAT, self.path(), error))
    }

    /// Takes a key's value out of this `Gguf`, so that a vocabulary can be freed once it has been used.
    /// The file does not change.
    pub fn remove_metadata(&mut self, key: &str) -> Option<GgufValue> {
        self.metadata.remove(key)
    }

    /// A handle to a tensor, which may be quantised. Nothing is read until the handle is used, and it keeps the
    /// file open after this `Gguf` is dropped.
    ///
    /// # Errors
    /// Fails if there is no such tensor, if it has more than 8 axes, or if it holds `I16`, which tensors lack.
    pub fn lazy(&self, name: &str) -> Result<LazyTensor> {
        let (entry, TensorData(span)) = self.catalogue.find(name)?;
        lazy::tensor(FORMAT, entry, span)
    }
}

named_tensors!(Gguf);
