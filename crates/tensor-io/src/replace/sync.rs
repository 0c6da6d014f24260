//! Flushing files and folders to the disk.

use std::fs::File;
use std::io;
use std::path::Path;

/// Makes a file outlast a loss of power, as far as its file system can.
pub(super) fn sync(file: &File) -> io::Result<()> {
    let result = file.sync_all();
    // On macOS that was a full sync, which an SMB share refuses although it has the plain one.
    #[cfg(unix)]
    let result = {
        use rustix::io::Errno;
        let refusals = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL, Errno::NOSYS];
        match result.as_ref().err().and_then(Errno::from_io_error) {
            Some(errno) if refusals.contains(&errno) => match rustix::fs::fsync(file) {
                Err(errno) if !refusals.contains(&errno) => Err(errno.into()),
                _ => Ok(()),
            },
            _ => result,
        }
    };
    result
}

/// Makes the folder's names outlast a loss of power, where the system can.
pub(crate) fn sync_folder(folder: &Path) {
    _ = File::open(folder).and_then(|folder| sync(&folder));
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_refuses_to_be_synced_does_not_fail_a_save() {
        let pipe = File::from(std::os::fd::OwnedFd::from(io::pipe().unwrap().1));
        assert!(pipe.sync_all().is_err());
        sync(&pipe).unwrap();
    }
}
