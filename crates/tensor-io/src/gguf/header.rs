//! Reads one GGUF file's header, and checks it against the file.

use std::io::Read;

use tensor_core::{Error, ErrorKind, Result, bail};

use super::fields::Fields;
use super::metadata::{self, Metadata, in_key};
use super::{FORMAT, GgufValue, types};
use crate::Entry;
use crate::catalogue::Place;
use crate::entry::MAX_AXES;
use crate::error::{clipped, in_tensor};
use crate::recognise::{GGUF_MAGIC, other_format};
use crate::source::Source;
use crate::span::{Span, read_up_to};

/// These two limits bound the memory of a header whose items are all tiny.
const MAX_KEYS: usize = 1 << 16;
const MAX_TENSORS: usize = 1 << 18;
const DEFAULT_ALIGNMENT: u32 = 32;

#[derive(Default)]
pub(super) struct Header {
    pub(super) metadata: Metadata,
    /// The tensors, in the order of their data. Their names have not been compared yet.
    pub(super) tensors: Vec<(Entry, TensorData)>,
}

/// The bytes of one tensor in a GGUF file.
#[derive(Debug)]
pub(super) struct TensorData(pub(super) Span);

/// A tensor as the header lists it, before its range is checked.
struct Listed {
    entry: Entry,
    /// Counts from the start of the data, which is the first aligned byte after the header.
    offset: u64,
    bytes: u128,
}

impl Header {
    pub(super) fn read(source: Source) -> Result<Header> {
        let file = Span::whole(source);
        file.source().while_unchanged(|| Header::parse(&file))
    }

    fn parse(file: &Span) -> Result<Header> {
        if read_up_to(&mut file.clone(), 4)? != GGUF_MAGIC {
            let unknown = "not a GGUF file: it does not start with `GGUF`";
            let known = other_format("a GGUF file", file.clone());
            return Err(known.unwrap_or_else(|| Error::new(ErrorKind::Format, unknown)));
        }
        let mut fields = Fields::new(file);
        fields.bytes::<4>()?;
        check_version(fields.u32()?)?;
        let (tensors, keys) = (fields.count("tensors", 24)?, fields.count("keys", 13)?);
        for (count, items, most) in [(tensors, "tensors", MAX_TENSORS), (keys, "keys", MAX_KEYS)] {
            if count > most {
                bail!(Format, "it has {count} {items}, and the most is {most}");
            }
        }
        let metadata = read_metadata(&mut fields, keys)?;
        let alignment = alignment(&metadata)?;
        let listed = (0..tensors).map(|_| {
            let name = fields.string()?;
            Listed::read(&mut fields, &name).map_err(|error| in_tensor(&name, error))
        });
        let (listed, bytes) = (listed.collect::<Result<_>>()?, fields.position());
        let data = file.part(bytes.next_multiple_of(alignment)..u64::MAX);
        Ok(Header { metadata, tensors: place(listed, &data, alignment)? })
    }
}

fn check_version(version: u32) -> Result<()> {
    match version {
        2 | 3 => Ok(()),
        1 => bail!(Format, "it is GGUF version 1, which is obsolete: convert the model again"),
        _ if (1..=0xff).contains(&version.swap_bytes()) => {
            bail!(Format, "it is a big-endian GGUF file, and only little-endian ones are supported")
        }
        _ => bail!(Format, "it is GGUF version {version}, and only 2 and 3 are supported"),
    }
}

fn read_metadata(fields: &mut Fields, keys: usize) -> Result<Metadata> {
    let mut metadata = Metadata::new();
    for _ in 0..keys {
        let key = fields.string()?;
        let value = GgufValue::read(fields).map_err(|error| in_key(&key, error))?;
        if metadata.contains_key(&key) {
            bail!(Format, "two keys are named {:?}", clipped(&key));
        }
        metadata.insert(key, value);
    }
    Ok(metadata)
}

/// The specification asks for a multiple of 8, and ggml for a power of two. Either is taken.
fn alignment(metadata: &Metadata) -> Result<u64> {
    let key = "general.alignment";
    let bytes = metadata::get_optional(metadata, key)?.unwrap_or(DEFAULT_ALIGNMENT);
    if bytes == 0 || !(bytes.is_power_of_two() || bytes.is_multiple_of(8)) {
        bail!(Format, "key {key:?}: {bytes} is no power of two or positive multiple of 8");
    }
    Ok(bytes.into())
}

impl Listed {
    /// Reads what follows a tensor's name.
    fn read(fields: &mut Fields, name: &str) -> Result<Listed> {
        let rank = fields.u32()? as usize;
        if rank > MAX_AXES {
            bail!(Format, "it has {rank} axes, and the most is {MAX_AXES}");
        }
        // The file lists the fastest axis first.
        let mut shape = vec![0; rank];
        for size in shape.iter_mut().rev() {
            let stored = fields.u64()?;
            let Ok(fitting) = isize::try_from(stored) else {
                bail!(Format, "an axis of {stored} is longer than can be addressed");
            };
            *size = fitting as usize;
        }
        let (entry, bytes) = types::entry(name, shape, fields.u32()?)?;
        Ok(Listed { entry, offset: fields.u64()?, bytes })
    }

    /// The offset at which its data ends. It must start at `expected`, and lie within `data_bytes`.
    fn end(&self, expected: u64, alignment: u64, data_bytes: u64) -> Result<u64> {
        let Listed { offset, bytes, .. } = *self;
        let end = bytes.saturating_add(offset.into());
        if !offset.is_multiple_of(alignment) {
            bail!(Format, "its offset, {offset}, is no multiple of the alignment, {alignment}");
        }
        if end > data_bytes.into() {
            let claimed = self.entry.type_and_shape();
            bail!(
                Format,
                "the file is truncated or damaged: {claimed} ends at offset {end}, and the data has {data_bytes} bytes"
            );
        }
        // A gap is refused, as ggml does. It shows that the tensor before has the wrong type or shape.
        if offset != expected {
            let fault = if offset < expected { "overlaps" } else { "leaves a gap after" };
            bail!(Format, "it {fault} the data before it: its offset is {offset}, not {expected}");
        }
        Ok(end as u64)
    }
}

/// Gives each tensor its part of `data`.
fn place(mut listed: Vec<Listed>, data: &Span, alignment: u64) -> Result<Vec<(Entry, TensorData)>> {
    listed.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
    let mut next = 0;
    let placed = listed.into_iter().map(|tensor| {
        let end = tensor.end(next, alignment, data.len());
        let end = end.map_err(|error| in_tensor(tensor.entry.name(), error))?;
        next = end.next_multiple_of(alignment);
        Ok((tensor.entry, TensorData(data.part(tensor.offset..end))))
    });
    placed.collect()
}

impl Place for TensorData {
    const FORMAT: &str = FORMAT;

    fn source(&self) -> &Source {
        self.0.source()
    }

    fn data(&self) -> Result<impl Read> {
        Ok(self.0.clone())
    }
}
