//! The program's folder in the user's cache.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;

/// The folder, which is made if it is missing. Fails if the user has no home, or it cannot be made.
pub fn folder() -> Result<PathBuf> {
    let base = etcetera::choose_base_strategy().context("there is no cache folder")?;
    let folder = base.cache_dir().join("tensor");
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}
