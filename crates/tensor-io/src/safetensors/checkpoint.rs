//! Replaces a checkpoint, in one file or in shards, so that its path always opens a whole one.
//!
//! A save has three steps:
//!
//! 1. Under the checkpoint's lock, it removes what killed saves left, and reads the old files' rights.
//! 2. With no lock, it writes its files where no reader looks: a [`Draft`], or shards whose names have
//!    its [`SaveId`]. So saves run side by side, and the lock is never held for long.
//! 3. Under the lock, it reads the rights again, and renames one file into place, which switches to all
//!    of the new ones at once: the whole file, or an index. Only then do the old ones go.
//!
//! No shard is changed or removed while an index lists it, which is all that a reader relies on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tensor_core::{ErrorKind, Result};

use super::find::names_in;
use super::header::Header;
use super::index::{self, Index, Written};
use super::names::{Names, ShardName, is_index, stem_of_index};
use crate::error::io_error;
use crate::replace::{
    Contents, Draft, Lock, Rights, SaveId, create, folder_of, is_taken, sync_folder,
};
use crate::source::Source;
use crate::span::Span;

/// How long a save waits for another's first or last step.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Checkpoint {
    names: Names,
}

/// Which shards to remove, of those that no index lists and no running save is writing.
#[derive(Clone, Copy)]
enum Sweep<'a> {
    /// Only the shards with a save's id in their name. A shard with a usual name and no index may be its
    /// owner's only copy.
    Marked,
    /// The marked shards, those with a shard's id in their header, and those of these names. Any other file
    /// that is named like a shard may be a checkpoint of its own.
    OursAnd(&'a [String]),
}

impl Checkpoint {
    pub(super) fn new(names: Names) -> Checkpoint {
        Checkpoint { names }
    }

    pub(super) fn save_whole(&self, write: Contents<'_>) -> Result<()> {
        let rights = self.begin(&self.lock()?)?;
        let draft = Draft::write(&self.names.main, &rights, write)?;
        let lock = self.lock()?;
        let had_shards = self.may_have_shards(&lock);
        let old = self.listed_shards();
        draft.commit(&self.rights(&old)?)?;
        self.remove_entrances_but(&self.names.main)?;
        if had_shards {
            self.sweep(Sweep::OursAnd(&old));
        }
        Ok(())
    }

    /// Saves shards that hold the tensors of these names. `write` takes a shard's number, and gives its id.
    pub(super) fn save_shards(
        &self,
        tensors: &[Vec<&str>],
        total_bytes: u64,
        write: &mut dyn FnMut(usize, &mut File) -> Result<String>,
    ) -> Result<()> {
        let names_for = |id| self.names.shards(tensors.len(), id);
        let lock = self.lock()?;
        let rights = self.begin(&lock)?;
        let id =
            SaveId::claim(self.id_target(), &rights, |id| self.are_free(&names_for(Some(id))))?;
        drop(lock);

        let (usual, marked) = (names_for(None), names_for(Some(id.number)));
        let mut unlisted = Unlisted { paths: marked.iter().map(|name| self.at(name)).collect() };
        let mut shards = Vec::new();
        for (number, path) in unlisted.paths.iter().enumerate() {
            create(path, &rights, &mut |file| {
                shards.push(Written { tensors: &tensors[number], id: write(number, file)? });
                Ok(())
            })?;
        }

        let _lock = self.lock()?;
        let (index, old) = (self.index_to_write(), self.listed_shards());
        let rights = self.rights(&old)?;
        unlisted.paths.iter().flat_map(File::open).for_each(|shard| rights.give_to(&shard));
        let list = |files: &[String]| {
            sync_folder(self.folder());
            let text = index::text(&shards, files, total_bytes);
            let write = &mut |file: &mut File| file.write_all(text.as_bytes()).map_err(io_error);
            let written =
                Draft::write(index, &rights, write).and_then(|draft| draft.commit(&rights));
            written.map_err(|error| error.within("its index"))
        };
        let give_usual_names = |name: fn(PathBuf, PathBuf) -> io::Result<()>| {
            let mut named = Unlisted { paths: Vec::new() };
            for (from, to) in marked.iter().zip(&usual) {
                name(self.at(from), self.at(to)).map_err(io_error)?;
                named.paths.push(self.at(to));
            }
            list(&usual).map(|()| named.paths.clear())
        };
        let had_usual_names = !self.are_free(&usual);
        if had_usual_names {
            list(&marked)?
        } else {
            give_usual_names(fs::rename)?
        }
        unlisted.paths.clear();
        drop(id);
        self.remove_entrances_but(index)?;
        self.sweep(Sweep::OursAnd(&[&old[..], &usual[..]].concat()));
        // Listed shards can only gain a name. Without hard links they keep theirs, which do as well.
        if had_usual_names && give_usual_names(fs::hard_link).is_ok() {
            self.sweep(Sweep::Marked);
        }
        Ok(())
    }

    fn lock(&self) -> Result<Lock> {
        Lock::wait(&self.names.main, PATIENCE)
    }

    /// The first step of a save. Fails if the user may not replace one of the old files.
    fn begin(&self, lock: &Lock) -> Result<Rights> {
        if self.may_have_shards(lock) {
            self.sweep(if lock.was_abandoned { Sweep::OursAnd(&[]) } else { Sweep::Marked });
        }
        self.rights(&self.listed_shards())
    }

    /// The shards that the checkpoint has now.
    fn listed_shards(&self) -> Vec<String> {
        let indexes = self.names.indexes.iter().filter_map(|path| read_index(path).ok());
        let indexes = Vec::from_iter(indexes);
        indexes.iter().flat_map(Index::shards).map(|(name, _)| name.into()).collect()
    }

    /// The rights for files that replace these shards. Fails if the user may not replace an old file.
    fn rights(&self, shards: &[String]) -> Result<Rights> {
        let shards = shards.iter().map(|name| self.at(name));
        let entrances = self.names.entrances().filter(|path| is_taken(path)).cloned();
        Rights::to_replace(entrances.chain(shards))
    }

    /// Whether the folder is worth listing, which is slow among many small checkpoints.
    fn may_have_shards(&self, lock: &Lock) -> bool {
        lock.was_abandoned
            || self.names.indexes.iter().any(|index| is_taken(index))
            || !SaveId::in_use(self.id_target()).is_empty()
    }

    /// The index that the save was asked for, or else the one that is there, or else the usual one.
    fn index_to_write(&self) -> &Path {
        let Names { asked, indexes, .. } = &self.names;
        let present = indexes.iter().find(|index| is_taken(index));
        if is_index(asked) { asked } else { present.unwrap_or(&indexes[0]) }
    }

    fn remove_entrances_but(&self, kept: &Path) -> Result<()> {
        for path in self.names.entrances().filter(|&path| path != kept && is_taken(path)) {
            fs::remove_file(path).map_err(|error| {
                io_error(error).within(format_args!("the old {} remains", path.display()))
            })?;
            sync_folder(self.folder());
        }
        Ok(())
    }

    /// Removes shards that nobody needs, and killed saves' other files. One that stays does no harm.
    fn sweep(&self, sweep: Sweep<'_>) {
        let names = names_in(self.folder()).unwrap_or_default();
        let mut spare = self.idle_shards(&names, sweep);
        // Another checkpoint's index may list them too, as a patch of this one does.
        for name in &names {
            let is_own = self.names.indexes.iter().any(|index| index.ends_with(name));
            if spare.is_empty() || !(is_own || stem_of_index(name).is_some()) {
                continue;
            }
            let path = self.at(name);
            match read_index(&path) {
                Ok(index) => index.shards().for_each(|(listed, _)| _ = spare.remove(listed)),
                // An index that could not be read may list any of them.
                Err(error) if is_own && error.kind() == ErrorKind::Io && path.is_file() => {
                    spare.clear()
                }
                Err(_) => {}
            }
        }
        spare.into_iter().for_each(|name| _ = fs::remove_file(self.at(name)));
        self.names.entrances().for_each(|path| SaveId::clear_abandoned(path));
    }

    /// The names that are of this checkpoint's shards, and that no running save is writing.
    fn idle_shards<'a>(&self, names: &'a [String], sweep: Sweep<'_>) -> BTreeSet<&'a str> {
        let mut running = BTreeMap::new();
        let is_running = |&id: &u32| SaveId::is_running(self.id_target(), id);
        let is_idle = |name: &&str| match ShardName::parse(name) {
            Some(shard) if shard.stem == self.names.stem => match (shard.save_id, sweep) {
                (Some(id), _) => !*running.entry(id).or_insert_with_key(is_running),
                (None, Sweep::Marked) => false,
                (None, Sweep::OursAnd(named)) => {
                    named.iter().any(|it| it == name) || has_shard_id(&self.at(name))
                }
            },
            _ => false,
        };
        names.iter().map(String::as_str).filter(is_idle).collect()
    }

    /// The name that the ids of saves in shards are held under.
    fn id_target(&self) -> &Path {
        &self.names.indexes[0]
    }

    fn are_free(&self, names: &[String]) -> bool {
        !names.iter().any(|name| is_taken(&self.at(name)))
    }

    fn folder(&self) -> &Path {
        folder_of(&self.names.main)
    }

    fn at(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }
}

fn read_index(path: &Path) -> Result<Index> {
    Index::read(&Span::whole(Source::open(path)?))
}

fn has_shard_id(path: &Path) -> bool {
    let header = Source::open(path).and_then(|source| Header::read(&Span::whole(source)));
    header.is_ok_and(|header| header.shard_id.is_some())
}

/// New shards that no index lists yet, which are removed if the save fails.
struct Unlisted {
    paths: Vec<PathBuf>,
}

impl Drop for Unlisted {
    fn drop(&mut self) {
        self.paths.iter().for_each(|path| _ = fs::remove_file(path));
    }
}
