//! The JSON file that says which shard of a checkpoint holds each tensor.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use serde_json::json;
use tensor_core::{Result, bail};

use super::header::{Header, MAX_HEADER_BYTES};
use super::json::{self, Value};
use super::table::Table;
use crate::error::{clipped, in_tensor};
use crate::recognise::{other_format, without_bom};
use crate::span::{Span, read_up_to};

const WEIGHT_MAP: &str = "weight_map";
const SHARD_IDS: &str = "shard_ids";
/// The longest path that Linux takes.
const MAX_SHARD_NAME_BYTES: usize = 4096;

/// A shard that has been written, as its index describes it.
pub(super) struct Written<'a> {
    pub(super) tensors: &'a [&'a str],
    pub(super) id: String,
}

/// An index as `transformers` lays it out, with the shards' ids beside the rest.
pub(super) fn text(shards: &[Written<'_>], files: &[String], total_bytes: u64) -> String {
    let (mut shard_of, mut ids) = (BTreeMap::new(), BTreeMap::new());
    for (shard, file) in shards.iter().zip(files) {
        shard_of.extend(shard.tensors.iter().map(|&name| (name, file)));
        ids.insert(file, &shard.id);
    }
    let metadata = json!({"total_size": total_bytes});
    format!("{:#}\n", json!({"metadata": metadata, SHARD_IDS: ids, WEIGHT_MAP: shard_of}))
}

#[derive(Default)]
pub(super) struct Index {
    /// From a tensor's name to its shard's.
    shard_of: Table,
    /// From a shard's name to its id. Other writers give none.
    ids: Table,
}

impl Index {
    pub(super) fn read(file: &Span) -> Result<Index> {
        let (mut index, mut has_map) = (Index::default(), false);
        let cause =
            |is_cut| if is_cut { "the index is truncated" } else { "the index is not JSON" };
        json::walk(json_in(file)?, cause, &mut |parent, key, value| {
            match (parent, value) {
                (Some(WEIGHT_MAP), Value::Text(shard)) => {
                    let shard = inside_folder(&shard).map_err(|error| in_tensor(&key, error))?;
                    index.shard_of.push(&key, &shard);
                }
                (Some(WEIGHT_MAP), value) => {
                    bail!(Format, "{WEIGHT_MAP}: {:?} has {value} for a shard", clipped(&key))
                }
                (Some(SHARD_IDS), Value::Text(id)) => index.ids.push(&key, &id),
                (None, Value::Object) => has_map |= key == WEIGHT_MAP,
                (None, value) if key == WEIGHT_MAP => {
                    bail!(Format, "{WEIGHT_MAP} is {value}, not an object")
                }
                _ => {}
            }
            Ok(())
        })?;
        if !has_map {
            bail!(Format, "not an index of shards: it has no {WEIGHT_MAP:?}");
        }
        index.shard_of.sort();
        index.ids.sort();
        Ok(index)
    }

    /// The shards' names in order, each with the number of tensors that are listed for it.
    pub(super) fn shards(&self) -> impl Iterator<Item = (&str, usize)> {
        self.shard_of.values()
    }

    /// Checks that a shard is the one that the index means, and leaves it only the `count` tensors that
    /// are listed for it. The index may have given the others to a shard that patches this one.
    pub(super) fn select(&self, shard: &str, count: usize, header: &mut Header) -> Result<()> {
        if let (Some(listed), Some(id)) = (self.ids.get(shard), &header.shard_id)
            && listed != id
        {
            let (id, listed) = (clipped(id), clipped(listed));
            bail!(Format, "it is from another save: its id is {id}, and the index has {listed}");
        }
        let mut names = header.tensors.iter().map(|(entry, _)| entry.name());
        if let Some(name) = names.find(|name| self.shard_of.get(name).is_none()) {
            bail!(Format, "it holds tensor {:?}, which the index does not list", clipped(name));
        }
        header.tensors.retain(|(entry, _)| self.shard_of.get(entry.name()) == Some(shard));
        if header.tensors.len() < count {
            let mut held = Vec::from_iter(header.tensors.iter().map(|(entry, _)| entry.name()));
            held.sort_unstable();
            let lacked =
                self.shard_of.keys_with(shard).find(|key| held.binary_search(key).is_err());
            let name = clipped(lacked.unwrap_or_default());
            bail!(Format, "it lacks tensor {name:?}, which the index lists for it");
        }
        Ok(())
    }
}

/// The file without a byte order mark. Fails if it is too long, or plainly of another format.
fn json_in(file: &Span) -> Result<Span> {
    const WANTED: &str = "an index of shards in UTF-8 JSON";
    let start = read_up_to(&mut file.clone(), 512)?;
    let text = without_bom(&start);
    if !text.trim_ascii_start().starts_with(b"{")
        && let Some(error) = other_format(WANTED, &start[..])
    {
        return Err(error);
    }
    if file.len() > MAX_HEADER_BYTES {
        bail!(Format, "the index has {} bytes, and the most is {MAX_HEADER_BYTES}", file.len());
    }
    Ok(file.part((start.len() - text.len()) as u64..file.len()))
}

/// The plain spelling of a shard's name. Judged by the name alone, since it may be a link to anywhere.
fn inside_folder(shard: &str) -> Result<String> {
    let parts = || Path::new(shard).components().filter(|&part| part != Component::CurDir);
    let is_inside =
        parts().next().is_some() && parts().all(|it| matches!(it, Component::Normal(_)));
    if !is_inside || shard.len() > MAX_SHARD_NAME_BYTES {
        bail!(Format, "its shard, {:?}, is not a file inside the index's folder", clipped(shard));
    }
    Ok(Vec::from_iter(parts().map(|part| part.as_os_str().to_string_lossy())).join("/"))
}
