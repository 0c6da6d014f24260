//! Checks the paths that a run writes, before it spends time on training.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

/// A path, with the option that leads to it.
pub type Named = (&'static str, PathBuf);

/// Fails unless each output can be a file, and is neither an input nor another output.
pub fn check(inputs: Vec<Named>, outputs: Vec<Named>) -> Result<()> {
    let mut taken = Vec::from_iter(
        inputs
            .into_iter()
            .filter_map(|(option, path)| Some((option, fs::canonicalize(path).ok()?))),
    );
    for (option, path) in outputs {
        let shown = format!("{option}: {}", path.display());
        let real = resolve(&path).context(shown.clone())?;
        if let Some((other, _)) = taken.iter().find(|(_, path)| *path == real) {
            bail!("{shown} would replace the file of {other}");
        }
        taken.push((option, real));
    }
    Ok(())
}

/// Where a file is or will be, with links followed.
fn resolve(path: &Path) -> Result<PathBuf> {
    let is_folder = path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator);
    let name = path.file_name().filter(|_| !is_folder).context("it is a folder")?;
    let folder = path.with_file_name(".");
    ensure!(folder.is_dir(), "its folder does not exist");
    Ok(path.canonicalize().or_else(|_| folder.canonicalize().map(|folder| folder.join(name)))?)
}
