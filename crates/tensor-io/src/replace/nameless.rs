//! Files that have no name until they are whole, so that a kill leaves nothing behind. Only Linux
//! has them.

use std::fs::File;
use std::io;
use std::path::Path;

#[cfg(target_os = "linux")]
const DESCRIPTORS: &str = "/proc/self/fd";

/// `None` where the file system has no such files, or there would be no way to name one.
#[cfg(target_os = "linux")]
pub(super) fn create(folder: &Path, mode: u32) -> Option<File> {
    use rustix::fs::{Mode, OFlags, open};
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = open(folder, flags, Mode::from(mode)).ok()?;
    Path::new(DESCRIPTORS).is_dir().then(|| file.into())
}

/// Gives `file` a name that is free.
#[cfg(target_os = "linux")]
pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let descriptor = format!("{DESCRIPTORS}/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    Ok(linkat(CWD, &descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn create(_folder: &Path, _mode: u32) -> Option<File> {
    None
}

#[cfg(not(target_os = "linux"))]
pub(super) fn link(_file: &File, _name: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
