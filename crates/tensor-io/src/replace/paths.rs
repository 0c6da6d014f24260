//! The folder of a save, and the names that it uses there.

use std::io;
use std::path::{Path, PathBuf};

use tensor_core::Error;

use crate::error::io_error;

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether the name is taken, if only by a broken link.
pub(crate) fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The hidden name of a file that serves the saves to `target`. Long names are cut to fit any file
/// system, and targets that then have one name share their locks, which does no harm.
pub(super) fn beside(target: &Path, ending: &str) -> PathBuf {
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    folder_of(target)
        .join(format!(".{}.tensor-io-{ending}", &name[..name.floor_char_boundary(100)]))
}

pub(super) fn cannot_create(path: &Path, error: io::Error) -> Error {
    io_error(error).within(format_args!("cannot create a file in {}", folder_of(path).display()))
}
