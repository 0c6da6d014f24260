//! An empty file that one save holds, against other threads and other processes.
//!
//! The holder removes the file before it lets go, and the system lets go for one that is killed. So a
//! file that is there and not held is the trace of a kill.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tensor_core::{Error, Result};

use super::paths::{beside, cannot_create};
use crate::version::Version;

/// Where the system cannot say whether a file is held, it counts as held for this long.
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Lock {
    path: PathBuf,
    pub(super) file: File,
    /// Whether the file was there already.
    pub(crate) was_abandoned: bool,
}

impl Lock {
    /// The lock under which saves to `target` take turns. Fails if it stays held for `patience`.
    pub(crate) fn wait(target: &Path, patience: Duration) -> Result<Lock> {
        let (path, start) = (beside(target, "lock"), Instant::now());
        loop {
            if let Some(lock) = Lock::try_take(&path)? {
                return Ok(lock);
            }
            if start.elapsed() > patience {
                let message = format!(
                    "another save has held {} for {patience:?}: remove that file if none is running",
                    path.display()
                );
                return Err(Error::io(ErrorKind::TimedOut, message));
            }
            sleep(Duration::from_millis(2));
        }
    }

    /// `None` if it is held. Fails if the file cannot be made.
    pub(super) fn try_take(path: &Path) -> Result<Option<Lock>> {
        let (file, was_abandoned) = match File::create_new(path) {
            Ok(file) => (file, false),
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(cannot_create(path, error));
            }
            Err(_) => match open_existing(path) {
                Some(file) => (file, true),
                None => return Ok(None),
            },
        };
        let is_ours = match file.try_lock() {
            Ok(()) => true,
            Err(TryLockError::WouldBlock) => false,
            // The file system has no locks.
            Err(TryLockError::Error(_)) => !was_abandoned || has_expired(&file),
        };
        // The last holder may have removed the file since it was opened here.
        let is_ours = is_ours && Version::of_file(&file).is_ok_and(|version| version.is_at(path));
        Ok(is_ours.then(|| Lock { path: path.into(), file, was_abandoned }))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
        // Closing would not do, since a forked child may have the file open.
        _ = self.file.unlock();
    }
}

/// NFS locks only a file that is open for writing, and another user's may not allow that.
fn open_existing(path: &Path) -> Option<File> {
    path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
    File::options().write(true).open(path).or_else(|_| File::open(path)).ok()
}

fn has_expired(file: &File) -> bool {
    let made = file.metadata().and_then(|metadata| metadata.modified());
    made.is_ok_and(|made| made.elapsed().is_ok_and(|age| age > LIFETIME))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_for_a_lock_that_stays_held_ends_in_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let wait = || Lock::wait(&folder.path().join("out"), Duration::from_millis(10));
        let held = wait().unwrap();
        let error = wait().err().unwrap();
        assert_eq!(error.io_kind(), Some(ErrorKind::TimedOut));
        assert!(error.to_string().contains(".out.tensor-io-lock"), "{error}");
        drop(held);
        assert!(!wait().unwrap().was_abandoned);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}
