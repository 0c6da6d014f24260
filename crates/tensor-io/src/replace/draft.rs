//! Writing a new file beside the old one, and putting it in the old one's place.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use tensor_core::Result;

use super::paths::{cannot_create, folder_of};
use super::sync::{sync, sync_folder};
use super::{Rights, SaveId, is_stream, nameless, stream};
use crate::error::io_error;

pub(crate) type Contents<'a> = &'a mut dyn FnMut(&mut File) -> Result<()>;

/// Gives `path` the contents that `write` produces.
pub(crate) fn replace(path: &Path, write: Contents<'_>) -> Result<()> {
    if is_stream(path) {
        return write(&mut stream::open(path).map_err(io_error)?);
    }
    let rights = || Rights::to_replace([path.into()]);
    Draft::write(path, &rights()?, write)?.commit(&rights()?)
}

/// Saves bytes of any format, and replaces what is at `path` as [`save_npy`](crate::save_npy) does.
///
/// # Errors
/// Fails, naming the path, if the file cannot be written.
pub fn save_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, &mut |file| file.write_all(bytes).map_err(io_error))
}

/// A whole file on the disk that has not yet taken its place. Dropping it removes it.
pub(crate) struct Draft<'a> {
    file: File,
    target: &'a Path,
    /// The id whose draft this is, or `None` if the file has no name.
    id: Option<SaveId>,
}

impl<'a> Draft<'a> {
    pub(crate) fn write(target: &'a Path, rights: &Rights, write: Contents<'_>) -> Result<Self> {
        let mut draft = match nameless::create(folder_of(target), rights.first_mode()) {
            Some(file) => Draft { file, target, id: None },
            None => Draft::named(target, rights)?,
        };
        fill(&mut draft.file, rights, write)?;
        Ok(draft)
    }

    fn named(target: &'a Path, rights: &Rights) -> Result<Self> {
        let id = SaveId::claim(target, rights, |_| true)?;
        Ok(Draft { file: create_new(id.draft(), rights)?, target, id: Some(id) })
    }

    /// Puts the file in the place of whatever is at the target, a symbolic link included. It takes the
    /// rights again, since the old file's may have changed while this one was written.
    pub(crate) fn commit(self, rights: &Rights) -> Result<()> {
        let Draft { file, target, mut id } = self;
        rights.give_to(&file);
        // A link cannot replace a file, so that takes a name of its own for a moment.
        if id.is_none() && nameless::link(&file, target).is_err() {
            let id = id.insert(SaveId::claim(target, rights, |_| true)?);
            nameless::link(&file, id.draft()).map_err(io_error)?;
        }
        drop(file);
        match id {
            // On Windows too, this replaces a file that a reader has open.
            Some(id) => fs::rename(id.draft(), target).map_err(io_error)?,
            None => SaveId::clear_abandoned(target),
        }
        sync_folder(folder_of(target));
        Ok(())
    }
}

/// Writes and syncs a file under a name that is free. The caller removes it after a failure.
pub(crate) fn create(path: &Path, rights: &Rights, write: Contents<'_>) -> Result<()> {
    fill(&mut create_new(path, rights)?, rights, write)
}

fn create_new(path: &Path, rights: &Rights) -> Result<File> {
    let mut options = File::options();
    let _mode = rights.first_mode();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, _mode);
    options.write(true).create_new(true).open(path).map_err(|error| cannot_create(path, error))
}

fn fill(file: &mut File, rights: &Rights, write: Contents<'_>) -> Result<()> {
    rights.give_to(file);
    write(file)?;
    sync(file).map_err(io_error)
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    /// Linux does not come this way, unless its file system is an unusual one.
    #[test]
    fn named_drafts_replace_an_open_file_or_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, rights) = (folder.path().join("out"), Rights::default());
        fs::write(&path, "old").unwrap();
        let reader = File::open(&path).unwrap();
        let [kept, dropped] = ["kept", "dropped"].map(|text| {
            let mut draft = Draft::named(&path, &rights).unwrap();
            draft.file.write_all(text.as_bytes()).unwrap();
            draft
        });
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        kept.commit(&rights).unwrap();
        drop(dropped);
        assert_eq!(fs::read_to_string(&path).unwrap(), "kept");
        assert_eq!(io::read_to_string(reader).unwrap(), "old");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
