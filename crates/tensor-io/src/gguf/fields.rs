//! Reads a header's fields in turn, and checks each length against the file before using it.

use std::io::{BufReader, Read};

use tensor_core::{Result, bail};

use crate::error::io_error;
use crate::span::Span;

/// The largest header. That of a vocabulary of 260,000 tokens is about 16 MB.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub(super) struct Fields {
    reader: BufReader<Span>,
    position: u64,
    file_bytes: u64,
}

impl Fields {
    pub(super) fn new(file: &Span) -> Fields {
        let reader = BufReader::with_capacity(32 << 10, file.clone());
        Fields { reader, position: 0, file_bytes: file.len() }
    }

    /// The bytes that have been read.
    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (mut bytes, len) = ([0; N], self.file_bytes);
        if self.position + N as u64 > len {
            bail!(Format, "the file is truncated: it ends inside its header, after {len} bytes");
        }
        self.fill(&mut bytes).map(|()| bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// A count of `items`, which follow and take at least `least_bytes` each.
    pub(super) fn count(&mut self, items: &str, least_bytes: u64) -> Result<usize> {
        let count = self.u64()?;
        let end = count.saturating_mul(least_bytes).saturating_add(self.position);
        if end > self.file_bytes {
            let left = self.file_bytes - self.position;
            bail!(
                Format,
                "the file is truncated or damaged: it claims {count} {items}, and {left} bytes are left"
            );
        }
        if end > MAX_HEADER_BYTES {
            bail!(Format, "{count} {items} take the header past {MAX_HEADER_BYTES} bytes");
        }
        Ok(count as usize)
    }

    /// A string, which is read into `buffer`.
    pub(super) fn text<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<&'a str> {
        buffer.resize(self.count("bytes of text", 1)?, 0);
        self.fill(buffer)?;
        match str::from_utf8(buffer) {
            Ok(text) => Ok(text),
            Err(_) => bail!(Format, "the text that ends at byte {} is not UTF-8", self.position),
        }
    }

    pub(super) fn string(&mut self) -> Result<String> {
        self.text(&mut Vec::new()).map(String::from)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += bytes.len() as u64;
        self.reader.read_exact(bytes).map_err(io_error)
    }
}
