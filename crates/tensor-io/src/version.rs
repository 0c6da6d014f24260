//! Telling whether a file is still the one that was opened.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;
use std::time::SystemTime;

/// What tells a file from another, and from itself after a write.
///
/// The time of the last change of status is left out. A rename, a new link or a save that
/// replaces the file moves that time, and none of them changes the contents.
#[derive(Debug, PartialEq)]
pub(crate) struct Version {
    /// The device and the inode, where the system has them.
    identity: (u64, u64),
    pub(crate) len: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(metadata: Metadata) -> Version {
        #[cfg(unix)]
        let identity = {
            use std::os::unix::fs::MetadataExt;
            (metadata.dev(), metadata.ino())
        };
        #[cfg(not(unix))]
        let identity = (0, 0);
        Version { identity, len: metadata.len(), modified: metadata.modified().ok() }
    }

    pub(crate) fn of_file(file: &File) -> io::Result<Version> {
        file.metadata().map(Version::of)
    }

    pub(crate) fn is_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|metadata| Version::of(metadata) == *self)
    }
}
