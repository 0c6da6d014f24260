//! One version of a regular file, which is read for as long as it stays as it was.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tensor_core::{Result, bail};

use crate::error::io_error;
use crate::version::Version;

#[derive(Debug)]
pub(crate) struct Source {
    path: PathBuf,
    version: Version,
    handle: Handle,
}

#[derive(Debug)]
enum Handle {
    Open {
        file: File,
        _counted: Option<OpenShard>,
    },
    /// The file is opened for each read, at whichever of these absolute paths still has it.
    Closed([PathBuf; 2]),
}

impl Source {
    pub(crate) fn open(path: &Path) -> Result<Source> {
        // This is checked first, since opening a pipe would wait for a writer.
        if !is_regular(path)? {
            bail!(Io, "not a regular file, and this format cannot be read from a stream");
        }
        File::open(path).and_then(|file| Source::of(path, file)).map_err(io_error)
    }

    pub(crate) fn of(path: &Path, file: File) -> io::Result<Source> {
        let version = Version::of_file(&file)?;
        let handle = Handle::Open { file, _counted: None };
        Ok(Source { path: path.into(), version, handle })
    }

    /// As [`open`](Self::open), but the file stays open only if the process has a descriptor to
    /// spare. A save that is still running may move it to `later_path`.
    pub(crate) fn open_shard(path: &Path, later_path: &Path) -> Result<Source> {
        let source = Source::open(path)?;
        let absolute = |path| path::absolute(path).map_err(io_error);
        let handle = match (source.handle, OpenShard::count()) {
            (Handle::Open { file, .. }, counted @ Some(_)) => {
                Handle::Open { file, _counted: counted }
            }
            _ => Handle::Closed([absolute(path)?, absolute(later_path)?]),
        };
        Ok(Source { handle, ..source })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn len(&self) -> u64 {
        self.version.len
    }

    /// A text that two sources share only if they are one version of one file.
    pub(crate) fn identity(&self) -> String {
        // Only Unix gives the version an inode, which tells two files of one size and time apart.
        let path = cfg!(not(unix)).then(|| path::absolute(&self.path).unwrap_or(self.path.clone()));
        format!("{path:?} {:?}", self.version)
    }

    /// Whether its path still leads to this version.
    pub(crate) fn is_current(&self) -> bool {
        self.version.is_at(&self.path)
    }

    /// Reads from `offset`. It never uses the file's position, which other threads and forked processes share.
    pub(crate) fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<usize> {
        self.with_file(|file| {
            #[cfg(unix)]
            return std::os::unix::fs::FileExt::read_at(file, bytes, offset);
            #[cfg(windows)]
            return std::os::windows::fs::FileExt::seek_read(file, bytes, offset);
            #[cfg(not(any(unix, windows)))]
            return Err(io::ErrorKind::Unsupported.into());
        })
    }

    /// Runs `read`, and fails instead if the file has changed before it or during it.
    pub(crate) fn while_unchanged<R>(&self, read: impl FnOnce() -> Result<R>) -> Result<R> {
        self.check()?;
        let result = read();
        self.check().and(result)
    }

    fn check(&self) -> Result<()> {
        let now = self.with_file(Version::of_file).map_err(io_error)?;
        let (had, has) = (self.version.len, now.len);
        if has < had {
            bail!(Format, "{CHANGED}: it has been truncated from {had} bytes to {has}");
        }
        if now != self.version {
            bail!(Format, "{CHANGED}: it has been written to");
        }
        Ok(())
    }

    fn with_file<R>(&self, action: impl FnOnce(&File) -> io::Result<R>) -> io::Result<R> {
        match &self.handle {
            Handle::Open { file, .. } => action(file),
            Handle::Closed(paths) => action(&self.reopen(paths)?),
        }
    }

    fn reopen(&self, paths: &[PathBuf]) -> io::Result<File> {
        for path in paths.iter().filter(|path| self.version.is_at(path)) {
            match File::open(path) {
                Ok(file) if Version::of_file(&file)? == self.version => return Ok(file),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        let message = format!("{CHANGED}: it has been written to, replaced or removed");
        Err(io::Error::new(io::ErrorKind::InvalidData, message))
    }
}

const CHANGED: &str = "the file has changed since it was opened";

/// Whether `path` is a regular file, and not a pipe or a device. Fails for a folder.
pub(crate) fn is_regular(path: &Path) -> Result<bool> {
    let metadata = fs::metadata(path).map_err(io_error)?;
    if metadata.is_dir() {
        bail!(Io, "this is a folder, not a file");
    }
    Ok(metadata.is_file())
}

static OPEN_SHARDS: AtomicU64 = AtomicU64::new(0);

/// One of the shards that are kept open. Together they take at most half of the process's descriptors.
#[derive(Debug)]
struct OpenShard;

impl OpenShard {
    fn count() -> Option<OpenShard> {
        #[cfg(unix)]
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        #[cfg(not(unix))]
        let limit = None::<u64>;
        let one_more = |open| limit.is_none_or(|limit| open < limit / 2).then_some(open + 1);
        OPEN_SHARDS.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| OpenShard)
    }
}

impl Drop for OpenShard {
    fn drop(&mut self) {
        OPEN_SHARDS.fetch_sub(1, Relaxed);
    }
}
