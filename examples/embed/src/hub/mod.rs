//! Fetches a model from the Hugging Face Hub, once, into the cache that Python's tools use.

mod cache;
mod client;

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};

use cache::Cache;
use client::Client;

/// Returns a folder that holds `files` of `repo`. If the cache has them all, no request is made.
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
        cache.store(&remote, file, |blob| client.download(&remote, file, blob))?;
        revision = remote.commit;
    }
    cache.set_main(&revision).with_context(|| cache.root().display().to_string())?;
    Ok(cache.snapshot(&revision))
}

fn offline() -> bool {
    variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Commits and etags become file names, so they must not hold separators or dots.
fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
