//! Paths that are written directly, since their reader would not see a file that took their place.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use super::paths::folder_of;

/// The most symbolic links that Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Whether `path` leads to a descriptor, or to anything but a regular file.
pub(crate) fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) || descriptor(path).is_some()
}

/// Opens a stream. A regular file behind a descriptor is emptied, so that its old contents do not hide
/// the new ones, unless its owner opened it for appending, as a shell does for `>>`.
pub(super) fn open(path: &Path) -> io::Result<File> {
    let mut file = File::options().write(true).open(path)?;
    if file.metadata()?.is_file() {
        if appends(path, &file)? {
            return File::options().append(true).open(path);
        }
        file.set_len(0)?;
        file.rewind()?;
    }
    Ok(file)
}

/// The entry in a folder of descriptors that the links from `path` lead to, as those of `/dev/stdout` do.
fn descriptor(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_path_buf();
    for _ in 0..=MAX_LINKS {
        let folder = folder_of(&path).canonicalize().unwrap_or_else(|_| folder_of(&path).into());
        if folder.ends_with("fd") && (folder.starts_with("/proc") || folder.starts_with("/dev/fd"))
        {
            return Some(folder.join(path.file_name()?));
        }
        path = folder.join(fs::read_link(&path).ok()?);
    }
    None
}

/// Linux opens the file afresh, so the descriptor's own flags are only in its `fdinfo`.
#[cfg(any(target_os = "linux", target_os = "android"))]
fn appends(path: &Path, _file: &File) -> io::Result<bool> {
    let entry = descriptor(path).ok_or(io::ErrorKind::NotFound)?;
    let info =
        folder_of(&entry).with_file_name("fdinfo").join(entry.file_name().unwrap_or_default());
    let info = fs::read_to_string(info)?;
    let flags = info.lines().find_map(|line| line.strip_prefix("flags:"));
    let flags = flags.and_then(|flags| u32::from_str_radix(flags.trim(), 8).ok());
    Ok(flags.ok_or(io::ErrorKind::Unsupported)? & rustix::fs::OFlags::APPEND.bits() != 0)
}

/// The other systems duplicate the descriptor, with its flags.
#[cfg(all(unix, not(any(target_os = "linux", target_os = "android"))))]
fn appends(_path: &Path, file: &File) -> io::Result<bool> {
    Ok(rustix::fs::fcntl_getfl(file)?.contains(rustix::fs::OFlags::APPEND))
}

#[cfg(not(unix))]
fn appends(_path: &Path, _file: &File) -> io::Result<bool> {
    Ok(false)
}
