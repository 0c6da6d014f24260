//! Carries what protects the old files over to the new ones.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tensor_core::Result;

use crate::error::io_error;

/// What looking for a file gives if a broken link or a damaged index leads to none.
const NO_FILE: [ErrorKind; 4] = [
    ErrorKind::NotFound,
    ErrorKind::NotADirectory,
    ErrorKind::InvalidFilename,
    ErrorKind::InvalidInput,
];

/// The access that new files get. By default it is that of any new file.
#[derive(Default)]
pub(crate) struct Rights(Option<Access>);

impl Rights {
    /// Rights that give nobody access that one of these files denies. A path with no file is passed
    /// over. Fails if the user may not replace one.
    pub(crate) fn to_replace(paths: impl IntoIterator<Item = PathBuf>) -> Result<Rights> {
        let mut old = Vec::new();
        for path in paths {
            match fs::metadata(&path).and_then(|metadata| access_of(&path, &metadata)) {
                Ok(access) => old.extend(access),
                Err(error) if NO_FILE.contains(&error.kind()) => {}
                Err(error) => {
                    let name = path.file_name().unwrap_or_default();
                    return Err(io_error(error).within(format_args!("cannot replace {name:?}")));
                }
            }
        }
        Ok(Rights(Access::strictest(&old)))
    }

    /// The mode to create a file with: nobody else may open it before it has its rights.
    pub(super) fn first_mode(&self) -> u32 {
        if self.0.is_some() { 0o600 } else { 0o666 }
    }

    pub(crate) fn give_to(&self, file: &File) {
        if let Some(access) = &self.0 {
            access.give_to(file);
        }
    }
}

fn access_of(path: &Path, metadata: &Metadata) -> io::Result<Option<Access>> {
    if !metadata.is_file() {
        return Ok(None);
    }
    // A rename needs no right to the file, but one that the user may not write is meant to stay. A
    // link's target stays anyway, so it may be another user's, as long as it is not read-only.
    if metadata.permissions().readonly() || !path.is_symlink() {
        File::options().write(true).open(path)?;
    }
    Access::of(path, metadata).map(Some)
}

#[cfg(unix)]
#[derive(Clone)]
struct Access {
    owner: u32,
    group: u32,
    /// With an ACL, the group's bits are the most that any of its named users and groups has.
    mode: u32,
    acl: Option<Vec<u8>>,
}

#[cfg(unix)]
impl Access {
    fn of(path: &Path, metadata: &Metadata) -> io::Result<Access> {
        use std::os::unix::fs::MetadataExt;
        let (owner, group, mode) = (metadata.uid(), metadata.gid(), metadata.mode() & 0o777);
        Ok(Access { owner, group, mode, acl: acl::of(path)? })
    }

    fn strictest(all: &[Access]) -> Option<Access> {
        let openness = |it: &&Access| (it.acl.is_none(), it.mode & 0o007, it.mode & 0o070);
        let mut strictest = all.iter().min_by_key(openness)?.clone();
        for other in all {
            let same_people = (other.group, &other.acl) == (strictest.group, &strictest.acl);
            strictest.mode &= if same_people { other.mode } else { other.mode_for_any_group() };
        }
        Some(strictest)
    }

    /// The owner's bits, and for the rest only what everybody has.
    fn mode_for_any_group(&self) -> u32 {
        let everybody = if self.acl.is_some() { 0 } else { self.mode >> 3 & self.mode & 0o7 };
        self.mode & 0o700 | everybody << 3 | everybody
    }

    /// Only root can give a file away, a user can give it only to their own groups, and some file
    /// systems have no owners or modes. Each of those failures leaves less access, never more.
    fn give_to(&self, file: &File) {
        use std::os::unix::fs::{PermissionsExt, fchown};
        let mode = match fchown(file, None, Some(self.group)) {
            Ok(()) => acl::set(file, self.acl.as_deref()).map(|()| self.mode),
            Err(_) => acl::set(file, None).map(|()| self.mode_for_any_group()),
        };
        _ = file.set_permissions(fs::Permissions::from_mode(mode.unwrap_or(self.mode & 0o700)));
        _ = fchown(file, Some(self.owner), None);
    }
}

/// Nothing: a read-only file is never replaced, and the standard library knows of no other rights.
#[cfg(not(unix))]
struct Access;

#[cfg(not(unix))]
impl Access {
    fn of(_path: &Path, _metadata: &Metadata) -> io::Result<Access> {
        Ok(Access)
    }

    fn strictest(_all: &[Access]) -> Option<Access> {
        None
    }

    fn give_to(&self, _file: &File) {}
}

#[cfg(target_os = "linux")]
mod acl {
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
    use rustix::io::Errno;

    use super::{File, Path, io};

    const ATTRIBUTE: &str = "system.posix_acl_access";

    pub(super) fn of(path: &Path) -> io::Result<Option<Vec<u8>>> {
        // The most that Linux allows an attribute.
        let mut bytes = vec![0; 1 << 16];
        match getxattr(path, ATTRIBUTE, &mut bytes[..]) {
            Ok(len) => Ok(Some(bytes[..len].to_vec())),
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// With `None`, removes the ACL that a new file inherits from its folder.
    pub(super) fn set(file: &File, acl: Option<&[u8]>) -> io::Result<()> {
        match acl {
            Some(acl) => Ok(fsetxattr(file, ATTRIBUTE, acl, XattrFlags::empty())?),
            None => match fremovexattr(file, ATTRIBUTE) {
                Ok(()) | Err(Errno::NODATA | Errno::NOTSUP) => Ok(()),
                Err(errno) => Err(errno.into()),
            },
        }
    }
}

#[cfg(all(unix, not(target_os = "linux")))]
mod acl {
    use super::{File, Path, io};

    pub(super) fn of(_path: &Path) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    pub(super) fn set(_file: &File, _acl: Option<&[u8]>) -> io::Result<()> {
        Ok(())
    }
}
