//! A file in a format that another crate reads.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use tensor_core::{DType, Error, LazyTensor, Result, bail};

use crate::error::io_error;
use crate::source::Source;
use crate::span::Span;
use crate::stored::Stored;
use crate::{Entry, lazy, recognise};

/// One version of a regular file. Its errors leave the path for the caller to add, but for those of its tensors.
#[derive(Clone, Debug)]
pub struct RawFile(Span);

impl RawFile {
    /// Opens the file, and reads nothing.
    ///
    /// # Errors
    /// Fails unless it is a regular file that can be read.
    pub fn open(path: &Path) -> Result<RawFile> {
        Source::open(path).map(|source| RawFile(Span::whole(source)))
    }

    /// As `open`, for one of many files. It stays open only if the process has a descriptor to spare.
    ///
    /// # Errors
    /// Fails as `open` does.
    pub fn open_part(path: &Path) -> Result<RawFile> {
        Source::open_shard(path, path).map(|source| RawFile(Span::whole(source)))
    }

    /// Its length.
    pub fn bytes(&self) -> u64 {
        self.0.len()
    }

    /// Fills `bytes`, from `offset` on.
    ///
    /// # Errors
    /// Fails if the file is too short, or has changed.
    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let mut rest = self.0.part(offset..u64::MAX);
        self.0.source().while_unchanged(|| rest.read_exact(bytes).map_err(io_error))
    }

    /// The tensor whose little-endian, row-major elements fill `range`.
    ///
    /// # Errors
    /// Fails if the range is past the file's end, or is not the size of the elements.
    pub fn tensor(
        &self,
        format: &'static str,
        name: &str,
        dtype: DType,
        shape: &[usize],
        range: Range<u64>,
    ) -> Result<LazyTensor> {
        if range.end > self.bytes() {
            bail!(
                Format,
                "it is truncated: it has {} bytes, and the tensor is at {range:?}",
                self.bytes()
            );
        }
        let entry = Entry {
            name: name.into(),
            stored: Some(Stored::Element(dtype)),
            quantised: None,
            dtype_name: dtype.to_string(),
            shape: shape.into(),
            big_endian: false,
            column_major: false,
        };
        lazy::tensor(format, &entry, &self.0.part(range))
    }

    /// The error for a file that should be `wanted`, if its first bytes show what it is instead.
    pub fn other_format(&self, wanted: &str) -> Option<Error> {
        recognise::other_format(wanted, self.0.clone())
    }
}
