//! One repository's folder in the Hugging Face cache.
//!
//! `blobs/ETAG` holds a file's bytes, `snapshots/COMMIT/NAME` links to it, and `refs/main` holds
//! the commit. A blob gets its name only once it is whole.

use std::{
    env,
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{client::Remote, is_plain_name};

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
        let partial = refs.join(format!("main.{}.incomplete", std::process::id()));
        fs::write(&partial, commit)?;
        fs::rename(partial, refs.join("main"))
    }

    /// Makes sure that a snapshot has the file. A blob that it does not link to is downloaded
    /// again, so that deleting a damaged file from the snapshot is enough to repair it.
    pub fn store(
        &self,
        remote: &Remote,
        name: &str,
        download: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let _lock = self.lock(&remote.etag)?;
        let snapshot = self.snapshot(&remote.commit);
        let path = snapshot.join(name);
        if path.is_file() {
            return Ok(());
        }
        let blob = self.root.join("blobs").join(&remote.etag);
        // Under the lock one fixed name is enough, so interrupted runs cannot pile up leftovers.
        let partial = blob.with_extension("incomplete");
        let mut file = create(&partial)?;
        let stored = download(&mut file).and_then(|()| {
            let finish = file.sync_all().and_then(|()| fs::rename(&partial, &blob));
            finish.with_context(|| format!("cannot write {}", blob.display()))
        });
        stored.inspect_err(|_| _ = fs::remove_file(&partial))?;

        // A link whose blob was deleted may be in the way.
        _ = fs::remove_file(&path);
        let relative: PathBuf = ["..", "..", "blobs", &remote.etag].iter().collect();
        fs::create_dir_all(&snapshot)
            // Where there are no symbolic links, `huggingface_hub` moves the blob too.
            .and_then(|()| symlink(&relative, &path).or_else(|_| fs::rename(blob, &path)))
            .with_context(|| format!("cannot create {}", path.display()))
    }

    /// Takes the lock that `huggingface_hub` takes for this blob, until the file is dropped.
    fn lock(&self, etag: &str) -> Result<File> {
        let path = self.locks.join(format!("{etag}.lock"));
        let file = create(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                note!("waiting for another download, which holds {}", path.display());
                file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
            }
            // Some network file systems have no locks. That is no reason to refuse the download.
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
        Ok(file)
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

fn create(path: &Path) -> Result<File> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder
        .and_then(|()| File::create(path))
        .with_context(|| format!("cannot create {}", path.display()))
}

#[cfg(unix)]
fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_target: &Path, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
