//! The JSON file that says which shard of a checkpoint holds each tensor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde_json::{Value, from_value, json};
use tensor_core::{Result, bail};

use super::header::{Header, MAX_HEADER_BYTES, format_error};
use crate::in_tensor;
use crate::recognise::{other_format, without_bom};
use crate::span::{Span, read_up_to};

const WEIGHT_MAP: &str = "weight_map";

pub(super) fn is_index(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Where the index is, if the checkpoint `path` is in shards.
pub(super) fn index_of(path: &Path) -> PathBuf {
    path.with_added_extension("index.json")
}

/// An index as `transformers` lays it out.
pub(super) fn text(shard_of: &BTreeMap<&str, &str>, total_bytes: u64) -> String {
    format!("{:#}\n", json!({"metadata": {"total_size": total_bytes}, WEIGHT_MAP: shard_of}))
}

/// Opens every shard, and checks that it holds what the index says and nothing else.
pub(super) fn read_shards(path: &Path) -> Result<Header> {
    let mut listed = BTreeMap::<PathBuf, BTreeSet<String>>::new();
    for (name, shard) in read_map(path)? {
        let shard = inside_folder(&shard).map_err(|error| in_tensor(&name, error))?;
        listed.entry(shard).or_default().insert(name);
    }
    // Not the folder of a link's target: in Hugging Face's cache, only the links have the right names.
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut all = Header::default();
    for (shard, names) in listed {
        let header = read_shard(&folder.join(&shard), &names)
            .map_err(|error| error.within(format_args!("shard {shard:?}")))?;
        all.tensors.extend(header.tensors);
        all.metadata.extend(header.metadata);
    }
    Ok(all)
}

fn read_map(path: &Path) -> Result<BTreeMap<String, String>> {
    const WANTED: &str = "an index of shards in UTF-8 JSON";
    let file = Span::open(path)?;
    let start = read_up_to(&mut file.clone(), 512)?;
    if !without_bom(&start).trim_ascii_start().starts_with(b"{")
        && let Some(error) = other_format(WANTED, &start[..])
    {
        return Err(error);
    }
    if file.len() > MAX_HEADER_BYTES {
        bail!(Format, "the index has {} bytes, and the most is {MAX_HEADER_BYTES}", file.len());
    }
    let text = read_up_to(&mut file.clone(), file.len())?;
    let mut json: Value = serde_json::from_slice(without_bom(&text)).map_err(|error| {
        let cause = if error.is_eof() { "the index is truncated" } else { "the index is not JSON" };
        format_error(error).within(cause)
    })?;
    let Some(map) = json.get_mut(WEIGHT_MAP) else {
        bail!(Format, "not an index of shards: it has no {WEIGHT_MAP:?}");
    };
    from_value(map.take()).map_err(|error| format_error(error).within(WEIGHT_MAP))
}

/// Judged by the name alone, since a shard may be a link to anywhere.
fn inside_folder(shard: &str) -> Result<PathBuf> {
    let parts = Vec::from_iter(Path::new(shard).components().filter(|&c| c != Component::CurDir));
    if parts.is_empty() || !parts.iter().all(|part| matches!(part, Component::Normal(_))) {
        bail!(Format, "its shard, {shard:?}, is not a file inside the index's folder");
    }
    Ok(parts.iter().collect())
}

fn read_shard(path: &Path, listed: &BTreeSet<String>) -> Result<Header> {
    let header = Header::read(path)?;
    let held = BTreeSet::from_iter(header.tensors.iter().map(|(entry, _)| entry.name()));
    if let Some(name) = listed.iter().find(|name| !held.contains(name.as_str())) {
        bail!(Format, "it lacks tensor {name:?}, which the index lists for it");
    }
    if let Some(name) = held.iter().find(|&&name| !listed.contains(name)) {
        bail!(Format, "it holds tensor {name:?}, which the index does not list for it");
    }
    Ok(header)
}
