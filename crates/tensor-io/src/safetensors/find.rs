//! Finds the file or the index that a path stands for.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use tensor_core::{Error, Result, bail};

use super::names::{EXTENSION, Names, ShardName, stem_of_index};
use crate::error::io_error;
use crate::replace::is_taken;

/// What `transformers` calls a model's weights.
const USUAL_NAME: &str = "model.safetensors";

pub(super) fn checkpoint(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(in_any_layout(path).unwrap_or_else(|| path.into()));
    }
    in_any_layout(&path.join(USUAL_NAME)).map_or_else(|| only_checkpoint(path), Ok)
}

/// The path itself, or else another name of its checkpoint. A broken link counts, to be reported.
fn in_any_layout(path: &Path) -> Option<PathBuf> {
    let others = match Names::of(path) {
        Some(names) => names.entrances().cloned().collect(),
        None => vec![path.with_added_extension("index.json")],
    };
    std::iter::once(path.into()).chain(others).find(|path| is_taken(path))
}

fn only_checkpoint(folder: &Path) -> Result<PathBuf> {
    let (mut plain, mut variants, mut shard) = (BTreeSet::new(), BTreeSet::new(), None);
    // macOS keeps a file's attributes in `._NAME` on disks that have no place for them.
    for name in names_in(folder)?.into_iter().filter(|name| !name.starts_with('.')) {
        match stem_of_index(&name) {
            Some(stem) if name.ends_with(".safetensors.index.json") => {
                _ = plain.insert(stem + EXTENSION)
            }
            Some(stem) => _ = variants.insert(stem + EXTENSION),
            None if ShardName::parse(&name).is_some() => shard = shard.or(Some(name)),
            None if name.ends_with(EXTENSION) => _ = plain.insert(name),
            None => {}
        }
    }
    match (&Vec::from_iter(if plain.is_empty() { variants } else { plain })[..], shard) {
        ([only], _) => Ok(in_any_layout(&folder.join(only)).unwrap_or_else(|| folder.join(only))),
        ([], None) => {
            let message = "this is a folder, with no .safetensors file or index in it";
            Err(Error::io(std::io::ErrorKind::NotFound, message.into()))
        }
        ([], Some(shard)) => bail!(Io, "this folder has shards such as {shard:?}, but no index"),
        (all, _) => {
            bail!(InvalidArgument, "this folder has several checkpoints: name one of {all:?}")
        }
    }
}

/// The sorted names of the files in `folder`, leaving out any that is not valid UTF-8.
pub(super) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(io_error)? {
        names.extend(entry.map_err(io_error)?.file_name().into_string());
    }
    names.sort();
    Ok(names)
}
