//! A range of an open file, which any number of threads can read at once.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tensor_core::{Result, bail};

use crate::io_error;

/// Reading one uses it up, so each reader takes a clone.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    file: Arc<(PathBuf, Mutex<File>)>,
    range: Range<u64>,
}

impl Span {
    /// The whole of a regular file.
    pub(crate) fn open(path: &Path) -> Result<Span> {
        // Asked before opening, which for a pipe waits for a writer.
        if length(path)?.is_none() {
            bail!(Io, "not a regular file, and this format cannot be read from a stream");
        }
        let file = File::open(path).map_err(io_error)?;
        let range = 0..file.metadata().map_err(io_error)?.len();
        Ok(Span { file: Arc::new((path.into(), Mutex::new(file))), range })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.file.0
    }

    /// The bytes that have not been read yet.
    pub(crate) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// What it has of `range`, which counts from its start.
    pub(crate) fn part(&self, range: Range<u64>) -> Span {
        let [start, end] = [range.start, range.end].map(|at| self.range.start + at.min(self.len()));
        Span { file: self.file.clone(), range: start..end.max(start) }
    }
}

impl Read for Span {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.1.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.range.start))?;
        let count = (&mut *file).take(self.len()).read(bytes)?;
        self.range.start += count as u64;
        Ok(count)
    }
}

/// The size of a regular file, or `None` for a pipe or a device. Fails for a folder.
pub(crate) fn length(path: &Path) -> Result<Option<u64>> {
    let metadata = fs::metadata(path).map_err(io_error)?;
    if metadata.is_dir() {
        bail!(Io, "this is a folder, not a file");
    }
    Ok(metadata.is_file().then_some(metadata.len()))
}

/// The next `most` bytes, or as many as there are. Only those that arrive cost memory.
pub(crate) fn read_up_to(reader: &mut dyn Read, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(most).read_to_end(&mut bytes).map_err(io_error)?;
    Ok(bytes)
}
