//! Reads a safetensors header, and checks it against the size of its file.
//!
//! The `safetensors` crate parses it entry by entry. Its check of a whole header is not used: that
//! needs the whole file in memory, stops at a type it does not know, and seldom names the tensor.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::ops::Range;
use std::path::Path;

use ::safetensors::tensor::{Dtype, TensorInfo};
use serde_json::{Map, Value, from_value};
use tensor_core::{DType, Error, ErrorKind, Result, bail};

use crate::recognise::other_format;
use crate::span::{Span, read_up_to};
use crate::{Entry, in_tensor};

/// The format's own limit.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;
pub(super) const METADATA: &str = "__metadata__";

/// What one file, or all the shards of a checkpoint, hold.
#[derive(Default)]
pub(super) struct Header {
    /// In the order of their data. A span has the size that its entry needs, if the type is known.
    pub(super) tensors: Vec<(Entry, Span)>,
    pub(super) metadata: BTreeMap<String, String>,
}

impl Header {
    pub(super) fn read(path: &Path) -> Result<Header> {
        let (text, data) = split(Span::open(path)?)?;
        // Streamed, so that a false length costs no memory.
        let mut json: Map<String, Value> = serde_json::from_reader(BufReader::new(text))
            .map_err(|error| format_error(error).within("the header is not a JSON object"))?;
        let metadata: Option<_> = from_value(json.remove(METADATA).unwrap_or_default())
            .map_err(|error| format_error(error).within(METADATA))?;
        let parse = |(name, json): (String, Value)| {
            parse_entry(&name, json).map_err(|error| in_tensor(&name, error))
        };
        let mut entries = json.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
        entries.sort_by_key(|(_, offsets)| (offsets.start, offsets.end));
        check_offsets(&entries, data.len())?;
        let tensors = entries.into_iter().map(|(entry, offsets)| (entry, data.part(offsets)));
        Ok(Header { tensors: tensors.collect(), metadata: metadata.unwrap_or_default() })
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

/// The entry, and its offsets from the start of the data.
fn parse_entry(name: &str, mut json: Value) -> Result<(Entry, Range<u64>)> {
    let Some(Value::String(dtype_name)) = json.get("dtype").cloned() else {
        bail!(Format, "its entry has no dtype");
    };
    // A type that is newer than the parser has no known size, but its other fields still parse.
    let known = from_value::<Dtype>(json["dtype"].clone()).ok();
    if known.is_none() {
        json["dtype"] = "U8".into();
    }
    let TensorInfo { shape, data_offsets: (start, end), .. } =
        from_value(json).map_err(format_error)?;
    let Some(bytes) = end.checked_sub(start) else {
        bail!(Format, "its data ends at offset {end}, before its start at {start}");
    };
    let (name, dtype) = (name.into(), known.and_then(element_type));
    let entry = Entry { name, dtype, dtype_name, shape, big_endian: false, column_major: false };
    if let Some(dtype) = known {
        let needed = entry.bytes(dtype.bitsize())?;
        if needed != bytes as u128 {
            let claimed = entry.type_and_shape();
            bail!(Format, "{claimed} needs {needed} bytes, and its offsets span {bytes}");
        }
    }
    Ok((entry, start as u64..end as u64))
}

fn check_offsets(entries: &[(Entry, Range<u64>)], data_bytes: u64) -> Result<()> {
    let (mut previous, mut covered) = ("", 0);
    for (Entry { name, .. }, Range { start, end }) in entries {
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

fn element_type(dtype: Dtype) -> Option<DType> {
    Some(match dtype {
        Dtype::F32 => DType::F32,
        Dtype::F64 => DType::F64,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::Bf16,
        Dtype::I32 => DType::I32,
        Dtype::I64 => DType::I64,
        Dtype::U8 => DType::U8,
        Dtype::U32 => DType::U32,
        Dtype::BOOL => DType::Bool,
        _ => return None,
    })
}

pub(super) fn format_error(error: serde_json::Error) -> Error {
    match error.io_error_kind() {
        Some(reason) => Error::io(reason, error.to_string()),
        None => Error::new(ErrorKind::Format, error.to_string()),
    }
}
