//! Loads tensors from a safetensors file or its shards, one at a time.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use tensor_core::{LazyTensor, Result};

use super::header::FORMAT;
use super::open;
use crate::catalogue::{Catalogue, Place, named_tensors};
use crate::pieces::BUFFER_BYTES;
use crate::source::Source;
use crate::span::Span;
use crate::{lazy, load};

/// An open safetensors file, or all the shards of a checkpoint. Only the headers are in memory, and
/// threads can share it.
///
/// A tensor is read straight into packed host memory of its own type. Otherwise it passes through a
/// buffer of at most 256 KiB, which the device counts. For a device that is not a CPU, it is loaded
/// on [`Device::cpu`](tensor_core::Device::cpu) and transferred once.
///
/// Every error names the path, and the tensor if it is about one.
///
/// ```no_run
/// use tensor_core::{Device, Tensor};
///
/// let file = tensor_io::Safetensors::open("model.safetensors")?;
/// let ids: Tensor<i64> = file.load("position_ids", &Device::cpu())?;
/// // Whether the file holds f32, f16 or bf16:
/// let weight: Tensor<f32> = file.convert("dense.weight", &Device::cpu())?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Safetensors {
    catalogue: Catalogue<Span>,
    metadata: BTreeMap<String, String>,
}

impl Safetensors {
    /// Reads the headers of a checkpoint.
    ///
    /// | `path` | Opens |
    /// |---|---|
    /// | a file whose name ends in `.json` | the shards that this index lists |
    /// | any other file | that file |
    /// | nothing | the checkpoint's other layout: the index for a whole file's name, and the reverse |
    /// | a folder | its `model.safetensors`, as above, or else its only checkpoint |
    ///
    /// While the path is being saved to, this opens the old checkpoint or the new one, and takes no lock.
    ///
    /// # Errors
    /// Fails if a file is missing, truncated or of another format, if a header is malformed or over
    /// 100 MB, or if its tensors do not cover the rest of the file exactly. Fails if an index and
    /// its shards disagree, or if it names one outside its folder. A tensor of an unsupported type
    /// or rank fails only when it is loaded.
    pub fn open(path: impl AsRef<Path>) -> Result<Safetensors> {
        let path = path.as_ref();
        let header = open::headers(path)?;
        let catalogue = Catalogue::new(path, header.tensors);
        Ok(Safetensors { catalogue, metadata: header.metadata })
    }

    /// The free text that the file's writer put under `__metadata__`. Where shards differ on a key,
    /// it has the value of the last.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// A handle to a tensor. Nothing is read until the handle is used, and it keeps the file open after this
    /// `Safetensors` is dropped.
    ///
    /// # Errors
    /// Fails if there is no such tensor, if it has more than 8 axes, or if its element type is one that
    /// tensors cannot hold.
    pub fn lazy(&self, name: &str) -> Result<LazyTensor> {
        let (entry, span) = self.catalogue.find(name)?;
        lazy::tensor(FORMAT, entry, span)
    }

    /// Calls `visit` with the bytes that the file holds for a tensor of any type, in order, in pieces
    /// of at most 256 KiB. The elements are little-endian and row-major.
    ///
    /// # Errors
    /// Fails if there is no such tensor, or if it cannot be read, or if the file has changed since
    /// it was opened.
    pub fn read_bytes(&self, name: &str, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let (_, span) = self.catalogue.find(name)?;
        let mut left = span.len();
        self.catalogue.read(name, |entry, data| {
            let mut buffer = vec![0; left.min(BUFFER_BYTES as u64) as usize];
            while left > 0 {
                let piece = &mut buffer[..left.min(BUFFER_BYTES as u64) as usize];
                load::read_exact(entry, data, piece)?;
                left -= piece.len() as u64;
                visit(piece);
            }
            Ok(())
        })
    }
}

named_tensors!(Safetensors);

impl Place for Span {
    const FORMAT: &str = FORMAT;

    fn source(&self) -> &Source {
        self.source()
    }

    fn data(&self) -> Result<impl Read> {
        Ok(self.clone())
    }
}
