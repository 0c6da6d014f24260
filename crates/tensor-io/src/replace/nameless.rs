//! Files that have no name until they are whole, so that a kill leaves nothing behind. Only Linux
//! has them.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

const DESCRIPTORS: &str = "/proc/self/fd";

/// `None` where the file system has no such files, or there would be no way to name one.
pub(super) fn create(folder: &Path, mode: u32) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = open(folder, flags, Mode::from(mode)).ok()?;
    Path::new(DESCRIPTORS).is_dir().then(|| file.into())
}

/// Puts `file` in the place of whatever is at `target`.
pub(super) fn persist(file: File, target: &Path) -> io::Result<()> {
    let descriptor = format!("{DESCRIPTORS}/{}", file.as_raw_fd());
    let link = |to: &Path| Ok(linkat(CWD, &descriptor, CWD, to, AtFlags::SYMLINK_FOLLOW)?);
    // A link cannot replace a file, so that takes a second name for a moment. The name is always the
    // same, so that the next save finds what a kill has left. The lock tells that from one in use.
    let passing = target.with_added_extension("tensor-io-new");
    _ = remove_if_abandoned(&passing);
    if link(target).is_ok() {
        return Ok(());
    }
    if file.try_lock().is_ok() && link(&passing).is_ok() {
        return fs::rename(&passing, target).inspect_err(|_| _ = fs::remove_file(&passing));
    }
    // Another save has that name, or it is too long.
    let named = tempfile::Builder::new().make_in(super::folder_of(target), link)?;
    named.persist(target).map_err(|failed| failed.error)
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.is_file() {
        let file = File::open(path)?;
        file.try_lock()?;
        // Its owner may have renamed it meanwhile, and another save have taken the name.
        if file.metadata()?.ino() == fs::symlink_metadata(path)?.ino() {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
