//! Writes a safetensors file or its shards, a tensor at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde_json::{Map, json};
use tensor_core::backend::Layout;
use tensor_core::{AnyTensor, AsView, DType, Element, Result, View, bail};

use super::FORMAT;
use super::header::{MAX_HEADER_BYTES, METADATA};
use super::shards::Checkpoint;
use crate::borrowed::Borrowed;
use crate::replace::replace;
use crate::{in_file, in_tensor, io_error};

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
/// writer.declare("weight", DType::F64, [1, 2])?.metadata("format", "pt");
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

    /// Sets an entry of the free text. Every shard has all of it.
    pub fn metadata(&mut self, key: &str, value: &str) -> &mut Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Divides the tensors, in the order of their names, into shards with at most this many bytes of
    /// elements. A larger tensor has a shard to itself.
    ///
    /// Saving to `model.safetensors` then writes `model-00001-of-00003.safetensors` and so on, and
    /// `model.safetensors.index.json`; or just that one file, if it all fits. Whichever of these an
    /// earlier save left are removed afterwards. After a failure or a kill, the path opens either the
    /// old checkpoint or the new one.
    pub fn max_shard_bytes(&mut self, bytes: u64) -> &mut Self {
        self.max_shard_bytes = Some(bytes);
        self
    }

    /// Saves the tensors that were added. An existing file is replaced as by
    /// [`save_npy`](crate::save_npy): only once the new one is whole.
    ///
    /// Fails, naming the path, if that cannot be written, if a tensor was only declared, or if a header
    /// would be over 100 MB. With a largest shard set, fails unless the path ends in `.safetensors`.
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
        let checkpoint = self.max_shard_bytes.map(|_| Checkpoint::at(path)).transpose()?;
        let shards = self.shards();
        if let (Some(checkpoint), 2..) = (&checkpoint, shards.len()) {
            let total =
                self.tensors.values().map(|tensor| tensor.bytes).fold(0, u64::saturating_add);
            let mut write = |number: usize, file: &mut _| self.write(file, &shards[number], supply);
            return checkpoint.save(&shards, total, &mut write);
        }
        replace(path, &mut |file| self.write(file, &shards[0], supply))?;
        checkpoint.map_or(Ok(()), |checkpoint| checkpoint.remove_shards())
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

    fn write(&self, file: &mut File, names: &[&str], supply: Supply<'_>) -> Result<()> {
        // The widest elements come first, which aligns every tensor.
        let mut order = Vec::from_iter(names.iter().map(|&name| (name, &self.tensors[name])));
        order.sort_by_key(|(_, tensor)| Reverse(tensor.dtype.size()));
        file.write_all(&self.header(&order)?).map_err(io_error)?;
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

    fn header(&self, order: &[(&str, &Planned<'_>)]) -> Result<Vec<u8>> {
        let (mut fields, mut end) = (Map::new(), 0u64);
        if !self.metadata.is_empty() {
            fields.insert(METADATA.into(), json!(self.metadata));
        }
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
        write!(f, "Slot for {} {:?}", self.declared.0, self.declared.1.shape())
    }
}
