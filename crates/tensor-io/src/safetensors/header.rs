//! Reads a safetensors header, and checks it against the size of its file.
//!
//! The `safetensors` crate's check of a header is not used: that needs the whole file in memory, stops
//! at a type it does not know, and seldom names the tensor.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;

use ::safetensors::tensor::Dtype;
use tensor_core::{DType, Result, bail};

use super::json::{self, Value};
use crate::Entry;
use crate::error::{clipped, in_tensor};
use crate::recognise::other_format;
use crate::span::{Span, read_up_to};
use crate::stored::{Float8, Stored};

/// What errors call the format.
pub(super) const FORMAT: &str = "safetensors";

/// The format's own limit.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
/// A short key takes ten times its text in a map.
pub(super) const MAX_METADATA_KEYS: usize = 1 << 16;
pub(super) const METADATA: &str = "__metadata__";
/// The key of the metadata under which a shard has the id that its index gives it.
pub(super) const SHARD_ID: &str = "tensor_io_shard_id";

/// What one file, or all the shards of a checkpoint, hold.
#[derive(Default)]
pub(super) struct Header {
    /// The tensors, in the order of their data. A span has the size that its entry needs, if the type is known.
    pub(super) tensors: Vec<(Entry, Span)>,
    pub(super) metadata: BTreeMap<String, String>,
    pub(super) shard_id: Option<String>,
}

impl Header {
    pub(super) fn read(file: &Span) -> Result<Header> {
        file.source().while_unchanged(|| {
            let (text, data) = split(file.clone())?;
            let mut header = parse(text, &data)?;
            check_names(&mut header.tensors)?;
            header.tensors.sort_unstable_by(|(a, here), (b, there)| {
                let (here, there) = (&here.range, &there.range);
                (here.start, here.end, &a.name).cmp(&(there.start, there.end, &b.name))
            });
            check_offsets(&header.tensors, data.len())?;
            header.tensors.iter_mut().for_each(|(_, span)| *span = data.part(span.range.clone()));
            Ok(header)
        })
    }
}

/// The header's text, and the data.
fn split(file: Span) -> Result<(Span, Span)> {
    const WANTED: &str = "a safetensors file";
    if let Some(error) = other_format(WANTED, file.clone()) {
        return Err(error);
    }
    let mut rest = file.clone();
    let Ok(length) = read_up_to(&mut rest, 8)?.try_into().map(u64::from_le_bytes) else {
        bail!(Format, "the file is truncated: its {} bytes cannot hold a header", file.len());
    };
    if length > MAX_HEADER_BYTES {
        bail!(
            Format,
            "not {WANTED}: its header claims {length} bytes, and the most is {MAX_HEADER_BYTES}"
        );
    }
    let left = rest.len();
    if length > left {
        bail!(Format, "the file is truncated: its header claims {length} bytes, and {left} follow");
    }
    Ok((rest.part(0..length), rest.part(length..left)))
}

/// Each span has the offsets that its entry gives: unchecked, and from the start of the data.
fn parse(text: Span, data: &Span) -> Result<Header> {
    let (mut header, mut fields) = (Header::default(), Fields::default());
    let not_json = |_| "the header is not a JSON object";
    json::walk(text, not_json, &mut |parent, key, value| {
        match (parent, value) {
            (Some(METADATA), Value::Text(text)) => {
                header.metadata.insert(key, text);
                if header.metadata.len() > MAX_METADATA_KEYS {
                    bail!(Format, "{METADATA} has more than {MAX_METADATA_KEYS} keys");
                }
            }
            (Some(METADATA), value) => {
                bail!(Format, "{METADATA}: {:?} is {value}, not text", clipped(&key))
            }
            (Some(_), value) => fields.set(&key, value),
            (None, Value::Object | Value::Null) if key == METADATA => {}
            (None, value) if key == METADATA => {
                bail!(Format, "{METADATA} is {value}, not an object")
            }
            (None, _) => {
                let (entry, offsets) =
                    take(&mut fields).entry().map_err(|error| in_tensor(&key, error))?;
                let mut span = data.clone();
                span.range = offsets;
                header.tensors.push((Entry { name: key, ..entry }, span));
            }
        }
        Ok(())
    })?;
    header.shard_id = header.metadata.remove(SHARD_ID);
    Ok(header)
}

/// What has been read of one tensor's entry.
#[derive(Default)]
struct Fields {
    dtype: Option<Value>,
    shape: Option<Value>,
    offsets: Option<Value>,
}

impl Fields {
    fn set(&mut self, key: &str, value: Value) {
        match key {
            "dtype" => self.dtype = Some(value),
            "shape" => self.shape = Some(value),
            "data_offsets" => self.offsets = Some(value),
            _ => {}
        }
    }

    /// The entry without its name, and its offsets.
    fn entry(self) -> Result<(Entry, Range<u64>)> {
        let Some(Value::Text(dtype_name)) = self.dtype else {
            bail!(Format, "its entry has no dtype");
        };
        let sizes = |key: &str, value| match value {
            Some(Value::Sizes(sizes)) => Ok(sizes),
            Some(other) => bail!(Format, "its {key} must be a list of sizes, not {other}"),
            None => bail!(Format, "its entry has no {key}"),
        };
        let shape = sizes("shape", self.shape)?;
        let [start, end] = sizes("data_offsets", self.offsets)?[..] else {
            bail!(Format, "its data_offsets must be a start and an end");
        };
        let Some(bytes) = end.checked_sub(start) else {
            bail!(Format, "its data ends at offset {end}, before its start at {start}");
        };
        // A type that is newer than the `safetensors` crate has no known size.
        let dtype_name = clipped(&dtype_name).to_string();
        let known = serde_json::from_value::<Dtype>(dtype_name.as_str().into()).ok();
        let (name, stored) = (String::new(), known.and_then(stored_type));
        let entry = Entry {
            name,
            stored,
            quantised: None,
            dtype_name,
            shape,
            big_endian: false,
            column_major: false,
        };
        if let Some(dtype) = known {
            let needed = entry.bytes(dtype.bitsize())?;
            if needed != bytes as u128 {
                let claimed = entry.type_and_shape();
                bail!(Format, "{claimed} needs {needed} bytes, and its offsets span {bytes}");
            }
        }
        Ok((entry, start as u64..end as u64))
    }
}

fn check_names(entries: &mut [(Entry, Span)]) -> Result<()> {
    entries.sort_unstable_by(|(a, _), (b, _)| a.name.cmp(&b.name));
    match entries.windows(2).find(|pair| pair[0].0.name == pair[1].0.name) {
        Some(pair) => bail!(Format, "two tensors are named {:?}", clipped(&pair[0].0.name)),
        None => Ok(()),
    }
}

fn check_offsets(entries: &[(Entry, Span)], data_bytes: u64) -> Result<()> {
    let (mut previous, mut covered) = ("", 0);
    for (entry, span) in entries {
        let (name, Range { start, end }) = (clipped(&entry.name), &span.range);
        if *start < covered {
            bail!(
                Format,
                "tensor {name:?}: its data at {start}..{end} overlaps that of {previous:?}, \
                which ends at {covered}"
            );
        }
        if *end > data_bytes {
            bail!(
                Format,
                "tensor {name:?}: the file is truncated: the tensor is at {start}..{end}, \
                and the data ends at {data_bytes}"
            );
        }
        if *start > covered {
            bail!(
                Format,
                "tensor {name:?}: the data before it, at {covered}..{start}, belongs to no tensor"
            );
        }
        (previous, covered) = (name, *end);
    }
    if covered < data_bytes {
        bail!(Format, "the data at {covered}..{data_bytes} belongs to no tensor");
    }
    Ok(())
}

fn stored_type(dtype: Dtype) -> Option<Stored> {
    Some(match dtype {
        Dtype::F32 => Stored::Element(DType::F32),
        Dtype::F64 => Stored::Element(DType::F64),
        Dtype::F16 => Stored::Element(DType::F16),
        Dtype::BF16 => Stored::Element(DType::Bf16),
        Dtype::I8 => Stored::Element(DType::I8),
        Dtype::I32 => Stored::Element(DType::I32),
        Dtype::I64 => Stored::Element(DType::I64),
        Dtype::U8 => Stored::Element(DType::U8),
        Dtype::U32 => Stored::Element(DType::U32),
        Dtype::BOOL => Stored::Element(DType::Bool),
        Dtype::I16 => Stored::I16,
        Dtype::U16 => Stored::U16,
        Dtype::U64 => Stored::U64,
        Dtype::F8_E4M3 => Stored::F8(Float8::E4M3),
        Dtype::F8_E5M2 => Stored::F8(Float8::E5M2),
        Dtype::F8_E4M3FNUZ => Stored::F8(Float8::E4M3Fnuz),
        Dtype::F8_E5M2FNUZ => Stored::F8(Float8::E5M2Fnuz),
        Dtype::F8_E8M0 => Stored::F8(Float8::E8M0),
        _ => return None,
    })
}
