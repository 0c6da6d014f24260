//! Writes a safetensors file or its shards, a tensor at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use serde_json::{Map, json};
use tensor_core::backend::Layout;
use tensor_core::{AnyTensor, AsView, DType, Element, Result, View, bail};
use twox_hash::XxHash3_128;

use super::checkpoint::Checkpoint;
use super::header::{FORMAT, MAX_HEADER_BYTES, MAX_METADATA_KEYS, METADATA, SHARD_ID};
use super::names::{Names, is_index};
use crate::borrowed::Borrowed;
use crate::error::{in_file, in_tensor, io_error};
use crate::pieces::BUFFER_BYTES;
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

#[derive(Clone, Debug)]
struct Planned<'a> {
    dtype: DType,
    layout: Layout,
    bytes: u64,
    /// `None` if it is to be asked for.
    elements: Option<Borrowed<'a>>,
}

/// The place of one tensor in a file that is being saved.
pub struct Slot<'a> {
    file: &'a mut dyn Write,
    declared: (DType, Layout),
    written: &'a mut bool,
}

type Supply<'a> = &'a mut dyn FnMut(&str, Slot<'_>) -> Result<()>;

impl<'a> SafetensorsWriter<'a> {
    /// A file with nothing in it.
    pub fn new() -> Self {
        SafetensorsWriter::default()
    }

    /// Adds a `&Tensor` or a view, of any strides and on any device. Fails if the name is taken or is
    /// `__metadata__`, or if the size overflows.
    pub fn add<T: Element>(
        &mut self,
        name: &str,
        tensor: impl Into<View<'a, T>>,
    ) -> Result<&mut Self> {
        let tensor = Borrowed::of(tensor.into());
        self.plan(name, tensor.dtype, tensor.layout.shape(), Some(tensor))
    }

    /// Adds a tensor whose type is a value. Fails as [`add`](Self::add) does.
    pub fn add_any(&mut self, name: &str, tensor: &'a AnyTensor) -> Result<&mut Self> {
        self.plan(name, tensor.dtype(), tensor.shape(), Some(Borrowed::of_any(tensor)))
    }

    /// Makes room for a tensor that [`save_with`](Self::save_with) will ask for. Fails as
    /// [`add`](Self::add) does, or if the shape has more than 8 axes.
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
    /// Fails, naming the path, if that cannot be written, if a tensor was only declared, if a header
    /// would be over 100 MB or have over 65,534 keys of metadata, or if another save holds the
    /// checkpoint's lock for a minute. With a largest shard set, fails unless the path ends in
    /// `.safetensors` or `.json`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, |_, _| bail!(Unwritten, "it was only declared: use `save_with`"))
    }

    /// As [`save`](Self::save), and calls `supply` with the name and the slot of each declared tensor.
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
        let mut write_whole = |file: &mut File| self.write(file, &shards[0], None, supply);
        match names {
            Some(_) if in_shards && is_stream(path) => {
                bail!(InvalidArgument, "shards cannot be saved to a pipe or a device")
            }
            Some(names) if in_shards => {
                let total =
                    self.tensors.values().map(|tensor| tensor.bytes).fold(0, u64::saturating_add);
                Checkpoint::new(names).save_shards(&shards, total, &mut |number, file| {
                    self.write_shard(file, &shards[number], supply)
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

    /// Writes a shard, and gives its id. The id is a hash of the rest of the shard, so that the same
    /// contents still give the same bytes. It goes into the header last.
    fn write_shard(&self, file: &mut File, names: &[&str], supply: Supply<'_>) -> Result<String> {
        let spelled = |hash: u128| format!("{hash:032x}");
        let mut hashed = Hashed { file, hasher: XxHash3_128::new() };
        self.write(&mut hashed, names, Some(&spelled(0)), supply)?;
        let id = spelled(hashed.hasher.finish_128());
        let header = self.header(&self.in_file_order(names), Some(&id))?;
        file.rewind().and_then(|()| file.write_all(&header)).map_err(io_error)?;
        Ok(id)
    }

    /// The widest elements come first, which aligns every tensor.
    fn in_file_order<'n>(&self, names: &[&'n str]) -> Vec<(&'n str, &Planned<'a>)> {
        let mut order = Vec::from_iter(names.iter().map(|&name| (name, &self.tensors[name])));
        order.sort_by_key(|(_, tensor)| Reverse(tensor.dtype.size()));
        order
    }

    fn write(
        &self,
        file: &mut dyn Write,
        names: &[&str],
        shard_id: Option<&str>,
        supply: Supply<'_>,
    ) -> Result<()> {
        let order = self.in_file_order(names);
        file.write_all(&self.header(&order, shard_id)?).map_err(io_error)?;
        for (name, tensor) in order {
            let (declared, mut written) = ((tensor.dtype, tensor.layout), false);
            let slot = Slot { file, declared, written: &mut written };
            let outcome = match tensor.elements {
                Some(elements) => slot.fill(elements),
                None => supply(name, slot),
            };
            outcome.map_err(|error| in_tensor(name, error))?;
            if !written {
                bail!(Unwritten, "tensor {name:?} was not written");
            }
        }
        Ok(())
    }

    fn header(&self, order: &[(&str, &Planned<'_>)], shard_id: Option<&str>) -> Result<Vec<u8>> {
        let (mut fields, mut end) = (Map::new(), 0u64);
        // Hugging Face's loaders refuse metadata that has no format.
        let mut metadata = BTreeMap::from([("format", "pt")]);
        metadata.extend(self.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        metadata.extend(shard_id.map(|id| (SHARD_ID, id)));
        fields.insert(METADATA.into(), json!(metadata));
        for &(name, Planned { dtype, layout, bytes, .. }) in order {
            let offsets = [end, end.saturating_add(*bytes)];
            let spelling = dtype.to_string().to_uppercase();
            fields.insert(
                name.into(),
                json!({"dtype": spelling, "shape": layout.shape(), "data_offsets": offsets}),
            );
            end = offsets[1];
        }
        let mut text = json!(fields).to_string().into_bytes();
        text.resize(text.len().next_multiple_of(8), b' ');
        let length = text.len() as u64;
        if length > MAX_HEADER_BYTES {
            bail!(
                Format,
                "its header would have {length} bytes, and the most is {MAX_HEADER_BYTES}"
            );
        }
        Ok([&length.to_le_bytes(), &text[..]].concat())
    }
}

/// A file that hashes what is written to it.
struct Hashed<'a> {
    file: &'a mut File,
    hasher: XxHash3_128,
}

impl Write for Hashed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A piece that has just been written is still in the cache.
        let count = self.file.write(&bytes[..bytes.len().min(BUFFER_BYTES)])?;
        self.hasher.write(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Slot<'_> {
    /// Writes a tensor or view of any strides, from any device. Fails unless it has the type and shape
    /// that were declared, or if the file cannot be written.
    pub fn write(self, tensor: impl AsView) -> Result<()> {
        self.fill(Borrowed::of(tensor.as_view()))
    }

    /// Writes a tensor whose type is a value. Fails as [`write`](Self::write) does.
    pub fn write_any(self, tensor: &AnyTensor) -> Result<()> {
        self.fill(Borrowed::of_any(tensor))
    }

    fn fill(self, tensor: Borrowed<'_>) -> Result<()> {
        let (dtype, layout) = self.declared;
        if tensor.dtype != dtype || tensor.layout.shape() != layout.shape() {
            bail!(
                Shape,
                "it was declared as {dtype} {:?}, and is {} {:?}",
                layout.shape(),
                tensor.dtype,
                tensor.layout.shape()
            );
        }
        tensor.write(self.file).map(|()| *self.written = true)
    }
}

impl std::fmt::Debug for Slot<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (dtype, layout) = self.declared;
        write!(f, "Slot for {dtype} {:?}", layout.shape())
    }
}
