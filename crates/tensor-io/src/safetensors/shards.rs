//! Replaces a checkpoint of several files, so that its path always opens a whole one.
//!
//! No file is overwritten while an index may list it. New shards whose names are taken get others,
//! and replacing the index switches to all of them at once. Only then do the old ones go. The new
//! ones get the usual names as second links, and a second index switches to those.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tensor_core::{Result, bail};

use super::find::names_in;
use super::index::{self, index_of};
use crate::io_error;
use crate::replace::{create, folder_of, replace};

const EXTENSION: &str = ".safetensors";

/// `model` for `model-00001-of-00002.safetensors`, or for the same with `.new1` before its extension.
pub(super) fn stem_of_shard(name: &str) -> Option<&str> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (rest, count) = name.strip_suffix(EXTENSION)?.rsplit_once("-of-")?;
    let (count, attempt) = count.split_once(".new").unwrap_or((count, "0"));
    let (stem, number) = rest.rsplit_once('-')?;
    ([number, count, attempt].into_iter().all(is_number) && number.len() >= 5).then_some(stem)
}

/// The files that stand for the checkpoint at a path.
pub(super) struct Checkpoint<'a> {
    path: &'a Path,
    folder: &'a Path,
    stem: &'a str,
}

impl<'a> Checkpoint<'a> {
    pub(super) fn at(path: &'a Path) -> Result<Self> {
        let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(EXTENSION));
        let Some(stem) = stem.filter(|_| !path.is_dir()) else {
            bail!(
                InvalidArgument,
                "to be saved in shards, it must be a file like model{EXTENSION}"
            );
        };
        Ok(Checkpoint { path, folder: folder_of(path), stem })
    }

    /// Saves shards that hold the tensors of these names, each by a call of `write` with its number.
    pub(super) fn save(
        &self,
        shards: &[Vec<&str>],
        total_bytes: u64,
        write: &mut dyn FnMut(usize, &mut File) -> Result<()>,
    ) -> Result<()> {
        let write_index = |files: &[String]| {
            let mut shard_of = BTreeMap::new();
            for (names, file) in shards.iter().zip(files) {
                shard_of.extend(names.iter().map(|&name| (name, file.as_str())));
            }
            let text = index::text(&shard_of, total_bytes);
            replace(&index_of(self.path), &mut |file| {
                file.write_all(text.as_bytes()).map_err(io_error)
            })
            .map_err(|error| error.within("its index"))
        };
        let model = self.old_rights()?;
        let (usual, new) = (self.names(shards.len(), 0), self.free_names(shards.len()));
        let written = new.iter().enumerate().try_for_each(|(number, name)| {
            create(&self.folder.join(name), model.as_ref(), &mut |file| write(number, file))
        });
        if let Err(error) = written.and_then(|()| write_index(&new)) {
            new.iter().for_each(|name| _ = fs::remove_file(self.folder.join(name)));
            return Err(error);
        }
        // A whole file would be opened before the index.
        remove(self.path).map_err(|error| error.within("the old file hides the new shards"))?;
        self.remove_shards_but(&new);
        // Without hard links the shards keep the names that they have, which do as well.
        let link = |(from, to)| fs::hard_link(self.folder.join(from), self.folder.join(to));
        if new != usual {
            let renamed =
                new.iter().zip(&usual).try_for_each(link).is_ok() && write_index(&usual).is_ok();
            self.remove_shards_but(if renamed { &usual } else { &new });
        }
        Ok(())
    }

    /// Removes the index and the shards, once a whole file has taken their place.
    pub(super) fn remove_shards(&self) -> Result<()> {
        remove(&index_of(self.path)).map_err(|error| error.within("its old index remains"))?;
        self.remove_shards_but(&[]);
        Ok(())
    }

    /// One that cannot be removed does no harm, since no index lists it.
    fn remove_shards_but(&self, kept: &[String]) {
        for name in names_in(self.folder).unwrap_or_default() {
            if stem_of_shard(&name) == Some(self.stem) && !kept.contains(&name) {
                _ = fs::remove_file(self.folder.join(name));
            }
        }
    }

    /// Those of the checkpoint that is there, if any. Fails if the user may not write it.
    fn old_rights(&self) -> Result<Option<fs::Metadata>> {
        let mut names = names_in(self.folder)?.into_iter();
        let shard = names.find(|name| stem_of_shard(name) == Some(self.stem));
        let mut files = [self.path.into()].into_iter().chain(shard.map(|n| self.folder.join(n)));
        let open = |path| File::options().write(true).open(path)?.metadata();
        files.find(|path| path.is_file()).map(open).transpose().map_err(io_error)
    }

    fn free_names(&self, count: usize) -> Vec<String> {
        let is_free = |name: &String| self.folder.join(name).symlink_metadata().is_err();
        let mut attempts = (0..).map(|attempt| self.names(count, attempt));
        attempts.find(|names| names.iter().all(is_free)).expect("a folder's names are finite")
    }

    fn names(&self, count: usize, attempt: u64) -> Vec<String> {
        let mark = if attempt == 0 { String::new() } else { format!(".new{attempt}") };
        let name = |number| format!("{}-{number:05}-of-{count:05}{mark}{EXTENSION}", self.stem);
        (1..=count).map(name).collect()
    }
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(io_error(error)),
        _ => Ok(()),
    }
}
