//! One repository's folder in the Hugging Face cache.
//!
//! `blobs/ETAG` holds a file's bytes, `snapshots/COMMIT/NAME` links to it, and `refs/main` holds
//! the commit. A file is written in `embed-partial`, which no other program uses, under a name that
//! no other run has. It gets its place only once it is whole.

use std::{
    env,
    fs::{self, File, TryLockError},
    hash::{BuildHasher, RandomState},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::client::{Remote, is_plain_name};
use crate::note;

const PARTIAL: &str = "embed-partial";

pub struct Cache {
    root: PathBuf,
    locks: PathBuf,
}

impl Cache {
    /// Looks where `huggingface_hub` looks, in its order.
    pub fn from_env(repo: &str) -> Result<Self> {
        let hub = folder("HF_HUB_CACHE")
            .or_else(|| folder("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(folder("HF_HOME")?.join("hub")))
            .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("huggingface/hub")))
            .or_else(|| Some(env::home_dir()?.join(".cache/huggingface/hub")))
            .context("there is no home folder for the cache: set HF_HOME")?;
        let name = format!("models--{}", repo.replace('/', "--"));
        Ok(Self { root: hub.join(&name), locks: hub.join(".locks").join(name) })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    pub fn main_snapshot(&self) -> Option<PathBuf> {
        let commit = fs::read_to_string(self.root.join("refs/main")).ok()?;
        is_plain_name(commit.trim()).then(|| self.snapshot(commit.trim()))
    }

    pub fn set_main(&self, commit: &str) -> io::Result<()> {
        let refs = self.root.join("refs");
        fs::create_dir_all(&refs)?;
        let partial = self.new_partial("main")?;
        fs::write(&partial, commit)?;
        fs::rename(partial, refs.join("main"))
    }

    /// Makes sure that a snapshot has the file. A blob that it does not link to is downloaded
    /// again, so that deleting a damaged file from the snapshot is enough to repair it.
    ///
    /// `download` must complete a file that may hold an earlier run's bytes. Such bytes are kept
    /// and offered only if there is a checksum to prove them by.
    pub fn store(
        &self,
        remote: &Remote,
        name: &str,
        download: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let lock = self.lock(&remote.etag)?;
        let snapshot = self.snapshot(&remote.commit);
        let path = snapshot.join(name);
        if path.is_file() {
            return Ok(());
        }
        let blob = self.root.join("blobs").join(&remote.etag);
        let partial = self.new_partial(&remote.etag).with_context(|| cannot_write(&self.root))?;
        let resumable = remote.sha256().is_some();
        // Without the lock, another partial file may be one that is being written.
        if resumable && lock.is_some() {
            let size = |path: &PathBuf| path.metadata().map_or(0, |file| file.len());
            if let Some(longest) = self.partials(&remote.etag).max_by_key(size) {
                _ = fs::rename(longest, &partial);
            }
        }
        let mut file = open(&partial)?;
        let stored = download(&mut file).and_then(|()| {
            let folder = fs::create_dir_all(self.root.join("blobs"));
            let finish =
                folder.and_then(|()| sync(&file)).and_then(|()| fs::rename(&partial, &blob));
            finish.with_context(|| cannot_write(&blob))
        });
        if let Err(error) = stored {
            let has_bytes = file.metadata().is_ok_and(|file| file.len() > 0);
            if !(resumable && lock.is_some() && has_bytes) {
                _ = fs::remove_file(&partial);
            }
            // Without the lock, a run that finished first has removed this one's partial file.
            return if path.is_file() { Ok(()) } else { Err(error) };
        }

        // A link whose blob was deleted may be in the way.
        if !path.is_file() {
            _ = fs::remove_file(&path);
        }
        let relative: PathBuf = ["..", "..", "blobs", &remote.etag].iter().collect();
        let link = || match symlink(&relative, &path) {
            // Where there are no symbolic links, `huggingface_hub` moves the blob too.
            Err(_) if !path.is_file() => fs::rename(&blob, &path),
            _ => Ok(()),
        };
        fs::create_dir_all(&snapshot).and_then(|()| link()).with_context(|| cannot_write(&path))?;
        self.partials(&remote.etag).for_each(|left| _ = fs::remove_file(left));
        Ok(())
    }

    /// A path for an unfinished `name`, which is this run's alone.
    fn new_partial(&self, name: &str) -> io::Result<PathBuf> {
        let folder = self.root.join(PARTIAL);
        fs::create_dir_all(&folder)?;
        // Process ids repeat among the containers and machines that share a cache.
        Ok(folder.join(format!("{name}.{:016x}", RandomState::new().hash_one(name))))
    }

    /// What any run has written of `name`, and not finished.
    fn partials(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(self.root.join(PARTIAL)).into_iter().flatten().flatten();
        entries
            .map(|entry| entry.path())
            .filter(move |path| path.file_stem() == Some(name.as_ref()))
    }

    /// Takes the lock that `huggingface_hub` takes for this blob, until the file is dropped. Some
    /// network file systems have no locks, which gives `None` and is no reason to refuse.
    fn lock(&self, etag: &str) -> Result<Option<File>> {
        let path = self.locks.join(format!("{etag}.lock"));
        let file = open(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                note!("waiting for another download, which holds {}", path.display());
                file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
            }
            Err(TryLockError::Error(_)) => return Ok(None),
            Ok(()) => {}
        }
        Ok(Some(file))
    }
}

/// The folder that a variable names, with a leading `~` expanded as Python does.
fn folder(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(variable).filter(|value| !value.is_empty())?);
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}

/// Opens a file to read and write, and makes it and its folder if they are missing.
fn open(path: &Path) -> Result<File> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let open = |()| File::options().read(true).write(true).create(true).truncate(false).open(path);
    folder.and_then(open).with_context(|| cannot_write(path))
}

fn sync(file: &File) -> io::Result<()> {
    // On macOS this asks the drive itself to flush, which network shares refuse with `ENOTSUP`.
    let refused = |error: &io::Error| cfg!(target_os = "macos") && error.raw_os_error() == Some(45);
    file.sync_all().or_else(|error| if refused(&error) { Ok(()) } else { Err(error) })
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_target: &Path, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
