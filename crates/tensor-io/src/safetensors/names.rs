//! What the files of one checkpoint are called.
//!
//! The checkpoint `model.safetensors` is that file, or `model.safetensors.index.json` with shards such as
//! `model-00001-of-00002.safetensors`. A variant such as `model.fp16.safetensors` follows that rule too,
//! but Hugging Face's libraries also put its `.fp16` further back in the names. An index of any other
//! name has no whole file, and its shards' names start with its own.

use std::path::{Path, PathBuf};

pub(super) const EXTENSION: &str = ".safetensors";

pub(super) fn is_index(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// The names of the checkpoint that a path stands for.
pub(super) struct Names {
    /// The start of each shard's name.
    pub(super) stem: String,
    /// The checkpoint's whole file, or its index if it can have no whole file. The lock is named after
    /// this path.
    pub(super) main: PathBuf,
    /// The names that its index may have, the usual one first.
    pub(super) indexes: Vec<PathBuf>,
    /// The one of these names that it was asked for by.
    pub(super) asked: PathBuf,
}

impl Names {
    /// `None` unless the name ends in `.safetensors` or `.json`.
    pub(super) fn of(path: &Path) -> Option<Names> {
        let name = path.file_name()?.to_str()?;
        // Not a name with a slash after it.
        path.as_os_str().as_encoded_bytes().ends_with(name.as_bytes()).then_some(())?;
        let (at, asked) = (|name: String| path.with_file_name(name), path.to_path_buf());
        let Some(stem) = name.strip_suffix(EXTENSION).map(String::from).or(stem_of_index(name))
        else {
            let (stem, main, indexes) = (name.into(), path.into(), vec![path.into()]);
            return is_index(path).then_some(Names { stem, main, indexes, asked });
        };
        let mut indexes = vec![at(format!("{stem}{EXTENSION}.index.json"))];
        if let Some((base, variant)) = stem.rsplit_once('.') {
            indexes.push(at(format!("{base}{EXTENSION}.index.{variant}.json")));
            indexes.push(at(format!("{base}{EXTENSION}.{variant}.index.json")));
        }
        Some(Names { main: at(format!("{stem}{EXTENSION}")), stem, indexes, asked })
    }

    /// The names that a reader may start from, the whole file first, as in `transformers`.
    pub(super) fn entrances(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.main).chain(self.indexes.iter().filter(|&index| *index != self.main))
    }

    /// The usual names of `count` shards, or those that they have while the save `id` is running.
    pub(super) fn shards(&self, count: usize, id: Option<u32>) -> Vec<String> {
        let mark = id.map_or(String::new(), |id| format!(".new{id}"));
        let name = |number| format!("{}-{number:05}-of-{count:05}{mark}{EXTENSION}", self.stem);
        (1..=count).map(name).collect()
    }
}

/// The stem of the whole file that an index stands in for, if the index is named after one.
pub(super) fn stem_of_index(name: &str) -> Option<String> {
    let (base, rest) = name.strip_suffix(".json")?.rsplit_once(".safetensors.")?;
    match Vec::from_iter(rest.split('.'))[..] {
        ["index"] => Some(base.into()),
        ["index", variant] | [variant, "index"] => Some(format!("{base}.{variant}")),
        _ => None,
    }
}

/// What a shard's name says of it.
pub(super) struct ShardName {
    pub(super) stem: String,
    /// The id of the save that wrote it, unless it has its usual name.
    pub(super) save_id: Option<u32>,
    pub(super) usual: String,
}

impl ShardName {
    pub(super) fn parse(name: &str) -> Option<ShardName> {
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|x| x.is_ascii_digit());
        let (start, end) = name.strip_suffix(EXTENSION)?.rsplit_once("-of-")?;
        let (stem, number) = start.rsplit_once('-')?;
        let (count, mark) = end.split_at(end.find('.').unwrap_or(end.len()));
        let id = mark.strip_prefix(".new").filter(|id| is_number(id));
        let save_id = id.and_then(|id| id.parse().ok());
        let variant = if save_id.is_some() { "" } else { mark };
        (is_number(number) && is_number(count) && number.len() >= 5).then(|| ShardName {
            stem: format!("{stem}{variant}"),
            save_id,
            usual: format!("{start}-of-{count}{variant}{EXTENSION}"),
        })
    }
}
