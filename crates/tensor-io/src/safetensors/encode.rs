//! The bytes of one safetensors file: its header, and then each tensor in turn.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};

use serde_json::{Map, json};
use tensor_core::backend::Layout;
use tensor_core::{DType, Result, bail};
use twox_hash::XxHash3_128;

use super::Slot;
use super::header::{MAX_HEADER_BYTES, METADATA, SHARD_ID};
use crate::borrowed::Borrowed;
use crate::error::{in_tensor, io_error};
use crate::pieces::BUFFER_BYTES;

/// A tensor that a writer has been told about.
#[derive(Clone, Debug)]
pub(super) struct Planned<'a> {
    pub dtype: DType,
    pub layout: Layout,
    pub bytes: u64,
    /// A tensor that was only declared has no elements until the save asks for them.
    pub elements: Option<Borrowed<'a>>,
}

/// Writes the declared tensor of this name to its slot.
pub(super) type Supply<'a> = &'a mut dyn FnMut(&str, Slot<'_>) -> Result<()>;

/// The contents of one file.
pub(super) struct Encoder<'a> {
    /// The widest elements come first, which aligns every tensor.
    tensors: Vec<(&'a str, &'a Planned<'a>)>,
    metadata: &'a BTreeMap<String, String>,
}

impl<'a> Encoder<'a> {
    pub fn new(
        tensors: impl Iterator<Item = (&'a str, &'a Planned<'a>)>,
        metadata: &'a BTreeMap<String, String>,
    ) -> Self {
        let mut tensors = Vec::from_iter(tensors);
        tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype.size()));
        Encoder { tensors, metadata }
    }

    /// Writes a shard, and gives its id. The id is a hash of the rest of the shard, so that the same
    /// contents still give the same bytes. It goes into the header last.
    pub fn write_shard(&self, file: &mut File, supply: Supply<'_>) -> Result<String> {
        let spelled = |hash: u128| format!("{hash:032x}");
        let mut hashed = Hashed { file, hasher: XxHash3_128::new() };
        self.write(&mut hashed, Some(&spelled(0)), supply)?;
        let id = spelled(hashed.hasher.finish_128());
        let header = self.header(Some(&id))?;
        file.rewind().and_then(|()| file.write_all(&header)).map_err(io_error)?;
        Ok(id)
    }

    pub fn write(
        &self,
        file: &mut dyn Write,
        shard_id: Option<&str>,
        supply: Supply<'_>,
    ) -> Result<()> {
        file.write_all(&self.header(shard_id)?).map_err(io_error)?;
        for &(name, &Planned { dtype, layout, elements, .. }) in &self.tensors {
            let mut written = false;
            let slot = Slot { file, dtype, layout, written: &mut written };
            let outcome = match elements {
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

    fn header(&self, shard_id: Option<&str>) -> Result<Vec<u8>> {
        let (mut fields, mut end) = (Map::new(), 0u64);
        // Hugging Face's loaders refuse metadata that has no format.
        let mut metadata = BTreeMap::from([("format", "pt")]);
        metadata.extend(self.metadata.iter().map(|(key, value)| (key.as_str(), value.as_str())));
        metadata.extend(shard_id.map(|id| (SHARD_ID, id)));
        fields.insert(METADATA.into(), json!(metadata));
        for &(name, Planned { dtype, layout, bytes, .. }) in &self.tensors {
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
