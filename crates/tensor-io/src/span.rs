//! A range of an open file, which any number of threads can read at once.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use tensor_core::Result;

use crate::error::io_error;
use crate::source::Source;

/// Reading one uses it up, so each reader takes a clone.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    source: Arc<Source>,
    /// Counts from the start of the file.
    pub(crate) range: Range<u64>,
}

impl Span {
    pub(crate) fn whole(source: Source) -> Span {
        Span { range: 0..source.len(), source: Arc::new(source) }
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    /// The bytes that have not been read yet.
    pub(crate) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// What it has of `range`, which counts from its start.
    pub(crate) fn part(&self, range: Range<u64>) -> Span {
        let [start, end] = [range.start, range.end].map(|at| self.range.start + at.min(self.len()));
        Span { source: self.source.clone(), range: start..end.max(start) }
    }
}

impl Read for Span {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let most = self.len().min(bytes.len() as u64) as usize;
        let count = self.source.read_at(self.range.start, &mut bytes[..most])?;
        self.range.start += count as u64;
        Ok(count)
    }
}

/// The next `most` bytes, or as many as there are. Only those that arrive cost memory.
pub(crate) fn read_up_to(reader: &mut dyn Read, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(most).read_to_end(&mut bytes).map_err(io_error)?;
    Ok(bytes)
}
