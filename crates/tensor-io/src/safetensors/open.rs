//! Opens all the files of one save, while others may be replacing it. It takes no lock and writes nothing.
//!
//! A save never changes or removes a shard while the index that lists it is in place. So if the index is
//! still at its path once its shards are open, they are its own. If it is not, the reader starts again.

use std::path::Path;

use tensor_core::{Error, Result, bail};

use super::find;
use super::header::{FORMAT, Header};
use super::index::Index;
use super::names::{ShardName, is_index};
use crate::error::in_file;
use crate::source::Source;
use crate::span::Span;

/// Each of these attempts is undone by a different save.
const MAX_ATTEMPTS: usize = 100;
/// A search can miss a checkpoint whose layout changes under it.
const MAX_SEARCHES: usize = 4;

pub(super) fn headers(path: &Path) -> Result<Header> {
    for _ in 0..MAX_ATTEMPTS {
        let first = search(path)?;
        let source = first.source();
        let read = if is_index(source.path()) { read_shards } else { Header::read };
        match read(&first) {
            Err(_) if !source.is_current() => {}
            result => return result.map_err(|error| in_file(FORMAT, source.path(), error)),
        }
    }
    let path = path.display();
    bail!(Io, "{FORMAT}: {path}: it changed during each of {MAX_ATTEMPTS} attempts to open it")
}

fn search(path: &Path) -> Result<Span> {
    let found = (1..MAX_SEARCHES).find_map(|_| first_file(path).ok());
    found.map_or_else(|| first_file(path), Ok)
}

/// The whole file, or the index.
fn first_file(path: &Path) -> Result<Span> {
    let file = find::checkpoint(path).map_err(|error| in_file(FORMAT, path, error))?;
    Source::open(&file).map(Span::whole).map_err(|error| in_file(FORMAT, &file, error))
}

fn read_shards(file: &Span) -> Result<Header> {
    let index = Index::read(file)?;
    // Not the folder of a link's target: in Hugging Face's cache, only the links have the right names.
    let folder = file.source().path().parent().unwrap_or(Path::new(""));
    let in_shard = |name: &str, error: Error| error.within(format_args!("shard {name:?}"));
    // All are opened before any is parsed, which leaves a save little time to come between.
    let mut shards = Vec::new();
    for (name, count) in index.shards() {
        let usual = ShardName::parse(name).map_or(name.into(), |shard| shard.usual);
        let source = Source::open_shard(&folder.join(name), &folder.join(usual));
        shards.push((name, count, source.map_err(|error| in_shard(name, error))?));
    }
    if !file.source().is_current() {
        bail!(Io, "the index has been replaced");
    }
    let mut all = Header::default();
    for (name, count, source) in shards {
        let mut header =
            Header::read(&Span::whole(source)).map_err(|error| in_shard(name, error))?;
        index.select(name, count, &mut header).map_err(|error| in_shard(name, error))?;
        all.tensors.extend(header.tensors);
        all.metadata.extend(header.metadata);
    }
    Ok(all)
}
