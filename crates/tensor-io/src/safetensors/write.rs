//! Describes a safetensors checkpoint, and saves it as one file or as shards.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use tensor_core::backend::Layout;
use tensor_core::{AnyTensor, DType, Element, Result, View, bail};

use super::Slot;
use super::checkpoint::Checkpoint;
use super::encode::{Encoder, Planned, Supply};
use super::header::{FORMAT, MAX_METADATA_KEYS, METADATA};
use super::names::{Names, is_index};
use crate::borrowed::Borrowed;
use crate::error::in_file;
use crate::replace::{is_stream, replace};

/// Describes a safetensors file, and then saves it. The same contents always give the same bytes.
///
/// A tensor is either [added](Self::add), which borrows it, or [declared](Self::declare) and then
/// asked for when its turn comes, so that the tensors need never all be in memory.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// use tensor_core::{DType, Device, Tensor};
/// use tensor_io::SafetensorsWriter;
///
/// let weight = Tensor::from_slice(&Device::cpu(), [1, 2], &[0.5f32, 1.5])?;
/// SafetensorsWriter::new().add("weight", &weight)?.add("turned", weight.t())?.save(&path)?;
///
/// let mut writer = SafetensorsWriter::new();
/// writer.declare("weight", DType::F64, [1, 2])?.metadata("source", "converted");
/// writer.save_with(&path, |_name, slot| slot.write(weight.convert::<f64>()?))?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct SafetensorsWriter<'a> {
    tensors: BTreeMap<String, Planned<'a>>,
    metadata: BTreeMap<String, String>,
    max_shard_bytes: Option<u64>,
}

impl<'a> SafetensorsWriter<'a> {
    /// A file with nothing in it.
    pub fn new() -> Self {
        SafetensorsWriter::default()
    }

    /// Adds a `&Tensor` or a view, of any strides and on any device.
    ///
    /// # Errors
    /// Fails if the name is taken or is `__metadata__`, or if the size overflows.
    pub fn add<T: Element>(
        &mut self,
        name: &str,
        tensor: impl Into<View<'a, T>>,
    ) -> Result<&mut Self> {
        let tensor = Borrowed::of(tensor.into());
        self.plan(name, tensor.dtype, tensor.layout.shape(), Some(tensor))
    }

    /// Adds a tensor whose type is a value.
    ///
    /// # Errors
    /// Fails as [`add`](Self::add) does.
    pub fn add_any(&mut self, name: &str, tensor: &'a AnyTensor) -> Result<&mut Self> {
        self.plan(name, tensor.dtype(), tensor.shape(), Some(Borrowed::of_any(tensor)))
    }

    /// Makes room for a tensor that [`save_with`](Self::save_with) will ask for.
    ///
    /// # Errors
    /// Fails as [`add`](Self::add) does, or if the shape has more than 8 axes.
    pub fn declare(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl AsRef<[usize]>,
    ) -> Result<&mut Self> {
        self.plan(name, dtype, shape.as_ref(), None)
    }

    fn plan(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        elements: Option<Borrowed<'a>>,
    ) -> Result<&mut Self> {
        if name == METADATA || self.tensors.contains_key(name) {
            bail!(InvalidArgument, "{FORMAT}: the name {name:?} is taken");
        }
        let layout = Layout::contiguous(shape)?;
        let bytes = layout.bytes(dtype)? as u64;
        self.tensors.insert(name.into(), Planned { dtype, layout, bytes, elements });
        Ok(self)
    }

    /// Sets an entry of the free text. Every shard has all of it. The key `format` is `pt` unless it
    /// is set here.
    pub fn metadata(&mut self, key: &str, value: &str) -> &mut Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Divides the tensors, in the order of their names, into shards with at most this many bytes of
    /// elements. A larger tensor has a shard to itself.
    ///
    /// Saving to `model.safetensors` then writes `model-00001-of-00003.safetensors` and so on, and
    /// `model.safetensors.index.json`; or just that one file, if it all fits.
    pub fn max_shard_bytes(&mut self, bytes: u64) -> &mut Self {
        self.max_shard_bytes = Some(bytes);
        self
    }

    /// Saves the tensors that were added. The checkpoint at the path, in one file or in shards, is
    /// replaced as by [`save_npy`](crate::save_npy): only once the new one is whole. A path that ends
    /// in `.json` names an index, and gets one or more shards beside it. Of saves that overlap, the
    /// last to finish stays.
    ///
    /// # Errors
    /// Fails, naming the path, if the file cannot be written, if a tensor was only declared, if a
    /// header would be over 100 MB or have over 65,534 keys of metadata, or if another save holds
    /// the checkpoint's lock for a minute. With a largest shard set, fails unless the path ends in
    /// `.safetensors` or `.json`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, |_, _| bail!(Unwritten, "it was only declared: use `save_with`"))
    }

    /// As [`save`](Self::save), and calls `supply` with the name and the slot of each declared
    /// tensor.
    ///
    /// # Errors
    /// Fails too if `supply` fails or leaves a slot empty.
    pub fn save_with(
        &self,
        path: impl AsRef<Path>,
        mut supply: impl FnMut(&str, Slot<'_>) -> Result<()>,
    ) -> Result<()> {
        let path = path.as_ref();
        self.save_files(path, &mut supply).map_err(|error| in_file(FORMAT, path, error))
    }

    fn save_files(&self, path: &Path, supply: Supply<'_>) -> Result<()> {
        if self.metadata.len() > MAX_METADATA_KEYS - 2 {
            let (count, most) = (self.metadata.len(), MAX_METADATA_KEYS - 2);
            bail!(Format, "its metadata has {count} keys, and the most is {most}");
        }
        let (shards, names) = (self.shards(), Names::of(path).filter(|_| !path.is_dir()));
        if self.max_shard_bytes.is_some() && names.is_none() {
            bail!(
                InvalidArgument,
                "to be saved in shards, it must be a file like model.safetensors"
            );
        }
        let in_shards = shards.len() > 1 || is_index(path);
        let mut write_whole = |file: &mut File| self.encoder(&shards[0]).write(file, None, supply);
        match names {
            Some(_) if in_shards && is_stream(path) => {
                bail!(InvalidArgument, "shards cannot be saved to a pipe or a device")
            }
            Some(names) if in_shards => {
                let total =
                    self.tensors.values().map(|tensor| tensor.bytes).fold(0, u64::saturating_add);
                Checkpoint::new(names).save_shards(&shards, total, &mut |number, file| {
                    self.encoder(&shards[number]).write_shard(file, supply)
                })
            }
            Some(names) if !is_stream(path) => Checkpoint::new(names).save_whole(&mut write_whole),
            _ => replace(path, &mut write_whole),
        }
    }

    /// The names in each shard, of which there is at least one.
    fn shards(&self) -> Vec<Vec<&str>> {
        let (mut shards, mut last, mut bytes) = (Vec::new(), Vec::new(), 0u64);
        for (name, tensor) in &self.tensors {
            bytes = bytes.saturating_add(tensor.bytes);
            if !last.is_empty() && self.max_shard_bytes.is_some_and(|most| bytes > most) {
                shards.push(std::mem::take(&mut last));
                bytes = tensor.bytes;
            }
            last.push(name.as_str());
        }
        shards.push(last);
        shards
    }
    fn encoder<'e>(&'e self, names: &[&'e str]) -> Encoder<'e> {
        Encoder::new(names.iter().map(|&name| (name, &self.tensors[name])), &self.metadata)
    }
}
