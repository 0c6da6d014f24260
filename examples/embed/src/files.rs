//! Finding the model's three files, and its recipe.

use std::path::{Path, PathBuf};

use crate::Recipe;
use anyhow::{Result, anyhow, ensure};
use support::hub;
use tensor_core::ErrorKind;

const REPO: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const WEIGHTS: &str = "model.safetensors";
const FILES: [&str; 3] = [CONFIG, TOKENIZER, WEIGHTS];

pub struct ModelFiles {
    pub recipe: Recipe,
    pub folder: PathBuf,
    downloaded: bool,
}

impl ModelFiles {
    /// The files in the user's folder, or else those of the default model, downloaded once.
    pub fn find(folder: Option<&Path>) -> Result<Self> {
        let files = FILES.join(", ");
        if let Some(folder) = folder {
            let shown = folder.display();
            ensure!(folder.is_dir(), "--model {shown}: this is not a folder with {files}");
            let (recipe, folder) = Recipe::read(folder)?;
            return Ok(Self { recipe, folder, downloaded: false });
        }
        let folder = hub::fetch(REPO, &FILES).map_err(|error| {
            anyhow!(
                "the download of {REPO} failed: {error:#}\n\
                 To work without it, pass --model DIR, a folder with {files}."
            )
        })?;
        // This model's recipe is known. Its files are not read, since Python may have fetched only some.
        Ok(Self { recipe: Recipe::default(), folder, downloaded: true })
    }

    /// Calls `read` with a file's path. If a cached file is at fault, the error says how to mend it.
    pub fn read<T>(&self, name: &str, read: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        read(&self.folder.join(name)).map_err(|error| {
            match error.downcast_ref().map(tensor_core::Error::kind) {
                _ if !self.downloaded => error,
                // The device is at fault, not the files.
                Some(ErrorKind::Backend | ErrorKind::OutOfMemory | ErrorKind::Unsupported) => error,
                _ => error.context(
                    "the cached model cannot be used (delete a damaged file to download it again)",
                ),
            }
        })
    }
}
