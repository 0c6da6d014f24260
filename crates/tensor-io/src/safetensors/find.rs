//! Finds the file or the index that a path stands for.

use std::fs;
use std::path::{Path, PathBuf};

use tensor_core::{Error, Result, bail};

use super::index::index_of;
use super::shards::stem_of_shard;
use crate::io_error;

/// What `transformers` calls a model's weights.
const USUAL_NAME: &str = "model.safetensors";

pub(super) fn checkpoint(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(whole_or_index(path).unwrap_or_else(|| path.into()));
    }
    whole_or_index(&path.join(USUAL_NAME)).map_or_else(|| only_checkpoint(path), Ok)
}

/// A whole file comes before an index, as in `transformers`. A broken link counts, to be reported.
fn whole_or_index(path: &Path) -> Option<PathBuf> {
    [path.into(), index_of(path)].into_iter().find(|path| path.symlink_metadata().is_ok())
}

fn only_checkpoint(folder: &Path) -> Result<PathBuf> {
    let mut names = names_in(folder)?;
    // macOS keeps a file's attributes in `._NAME` on disks that have no place for them.
    names.retain(|name| !name.starts_with('.'));
    let ending = |end| Vec::from_iter(names.iter().filter(|name| name.ends_with(end)));
    let (shards, whole): (Vec<_>, Vec<_>) =
        ending(".safetensors").into_iter().partition(|name| stem_of_shard(name).is_some());
    match (&[ending(".safetensors.index.json"), whole].concat()[..], &shards[..]) {
        ([only], _) => Ok(folder.join(only)),
        ([], []) => {
            let message = "this is a folder, with no .safetensors file or index in it";
            Err(Error::io(std::io::ErrorKind::NotFound, message.into()))
        }
        ([], [shard, ..]) => bail!(Io, "this folder has shards such as {shard:?}, but no index"),
        (all, _) => {
            bail!(InvalidArgument, "this folder has several checkpoints: name one of {all:?}")
        }
    }
}

/// Those that are text, sorted.
pub(super) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(io_error)? {
        names.extend(entry.map_err(io_error)?.file_name().into_string());
    }
    names.sort();
    Ok(names)
}
