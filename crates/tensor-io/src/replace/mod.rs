//! Writes a file so that a failure or a kill leaves the old one as it was.

#[cfg(target_os = "linux")]
mod nameless;

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use tensor_core::{Result, bail};

use crate::io_error;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

type Contents<'a> = &'a mut dyn FnMut(&mut File) -> Result<()>;

/// Gives `path` the contents that `write` produces.
pub(crate) fn replace(path: &Path, write: Contents<'_>) -> Result<()> {
    let old = match fs::metadata(path) {
        Ok(old) => Some(old),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(io_error(error)),
    };
    let open = |append| File::options().write(true).append(append).open(path).map_err(io_error);
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return write(&mut open(false)?);
    }
    let Some(target) = follow_links(path)? else {
        // The shell has already emptied the file for `>`, and for `>>` it must not be emptied.
        return write(&mut open(true)?);
    };
    if old.is_some() {
        // A rename needs no right to the file, but one that is read-only is meant to stay.
        open(false)?;
    }
    create(&target, old.as_ref(), write)
}

/// Puts a new file at `target` once `write` has filled it. It has the rights of `model`, or else
/// those that any new file would get.
pub(crate) fn create(target: &Path, model: Option<&Metadata>, write: Contents<'_>) -> Result<()> {
    let fill = &mut |file: &mut File| {
        model.inspect(|model| copy_rights(model, file));
        write(file)?;
        file.sync_all().map_err(io_error)
    };
    // Nobody else may open it before it has the model's rights.
    let mode = if model.is_some() { 0o600 } else { 0o666 };
    create_unseen(target, mode, fill)?;
    sync_folder(folder_of(target));
    Ok(())
}

fn create_unseen(target: &Path, mode: u32, fill: Contents<'_>) -> Result<()> {
    #[cfg(target_os = "linux")]
    if let Some(mut file) = nameless::create(folder_of(target), mode) {
        fill(&mut file)?;
        return nameless::persist(file, target).map_err(io_error);
    }
    create_under_random_name(target, mode, fill)
}

fn create_under_random_name(target: &Path, mode: u32, fill: Contents<'_>) -> Result<()> {
    let (folder, mut options) = (folder_of(target), File::options());
    options.write(true).create_new(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    #[cfg(not(unix))]
    let _ = mode;
    let new = tempfile::Builder::new().make_in(folder, |path| options.open(path));
    let mut new = new.map_err(|error| {
        io_error(error).within(format_args!("cannot create a file in {}", folder.display()))
    })?;
    fill(new.as_file_mut())?;
    new.persist(target).map(drop).map_err(|failed| io_error(failed.error))
}

/// Makes the folder's names outlast a loss of power, where the system can.
fn sync_folder(folder: &Path) {
    _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Where the links from `path` end, whether or not a file is there. `None` if they name an open
/// descriptor, as `/dev/stdout` does: its owner would not see a file that took its place.
fn follow_links(path: &Path) -> Result<Option<PathBuf>> {
    let mut path = path.to_path_buf();
    for _ in 0..=MAX_LINKS {
        let folder = folder_of(&path);
        let holds_descriptors = |real: PathBuf| {
            real.ends_with("fd") && (real.starts_with("/proc") || real.starts_with("/dev/fd"))
        };
        if folder.canonicalize().is_ok_and(holds_descriptors) {
            return Ok(None);
        }
        match fs::read_link(&path) {
            Ok(next) => path = folder.join(next),
            Err(_) => return Ok(Some(path)),
        }
    }
    bail!(Io, "more than {MAX_LINKS} symbolic links in a row")
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Only root can give a file away, and some file systems have no owners or modes.
fn copy_rights(model: &Metadata, file: &File) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        _ = fchown(file, None, Some(model.gid()));
        _ = fchown(file, Some(model.uid()), None);
    }
    _ = file.set_permissions(model.permissions());
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Linux does not come this way, unless its file system is an unusual one.
    #[test]
    fn a_file_under_a_random_name_replaces_the_old_one_or_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").unwrap();
        for (succeeds, expected) in [(false, "old"), (true, "new")] {
            let result = create_under_random_name(&path, 0o666, &mut |file| {
                file.write_all(b"new").unwrap();
                if succeeds { Ok(()) } else { bail!(Io, "the disk is full") }
            });
            assert_eq!(result.is_ok(), succeeds);
            assert_eq!(fs::read_to_string(&path).unwrap(), expected);
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        }
    }
}
