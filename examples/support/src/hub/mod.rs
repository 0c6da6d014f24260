//! Fetches a model from the Hugging Face Hub, once, into the cache that Python's tools use.
//!
//! The `hf-hub` crate (0.5) cannot take this module's place. Its blocking client has no timeout and no
//! way to set one, so a stalled server hangs it. It checks no checksum, and appends the whole file to
//! a partial one if the server ignores a range. Its temporary name is shared by all runs, its lock is
//! not Python's and gives up after five seconds, and it never retries the first request.

mod cache;
mod client;
mod endpoint;
mod retry;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use cache::Cache;
use client::{Client, variable};

/// Returns a folder that holds `files` of `repo`. If the cache has them all, no request is made.
/// Fails if the server or the cache does, or if a download is needed in offline mode.
pub fn fetch(repo: &str, files: &[&str]) -> Result<PathBuf> {
    let cache = Cache::from_env(repo)?;
    if let Some(folder) = cache.main_snapshot()
        && files.iter().all(|file| folder.join(file).is_file())
    {
        return Ok(folder);
    }
    ensure!(!offline(), "HF_HUB_OFFLINE is set, and {} is incomplete", cache.root().display());

    let client = Client::from_env(repo)?;
    // The first answer fixes the commit, so that the files belong together.
    let mut revision = String::from("main");
    for file in files {
        let remote = client.describe(&revision, file)?;
        cache.store(&remote, file, |part| client.download(&remote, file, part))?;
        revision = remote.commit;
    }
    cache.set_main(&revision).with_context(|| cache.root().display().to_string())?;
    Ok(cache.snapshot(&revision))
}

fn offline() -> bool {
    variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}
