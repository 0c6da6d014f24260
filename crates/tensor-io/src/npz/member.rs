//! Unpacks one file of a zip archive, and holds it to the size and the checksum that it declares.

use std::io::{self, Read};

use flate2::Crc;
use flate2::read::DeflateDecoder;

use crate::span::Span;

/// A file in an archive, as its directory describes it.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) packed: Span,
    pub(super) deflated: bool,
    /// When unpacked.
    pub(super) bytes: u64,
    pub(super) checksum: u32,
}

impl Member {
    /// The read that reaches the declared size fails, unless the file ends there and is intact.
    pub(super) fn unpack(&self) -> impl Read {
        let packed = self.packed.clone();
        let source: Box<dyn Read> =
            if self.deflated { Box::new(DeflateDecoder::new(packed)) } else { Box::new(packed) };
        Unpacking { member: self, source, left: self.bytes, checksum: Crc::new() }
    }
}

struct Unpacking<'a> {
    member: &'a Member,
    source: Box<dyn Read>,
    left: u64,
    checksum: Crc,
}

impl Read for Unpacking<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = (&mut self.source).take(self.left).read(bytes).map_err(of_decoder)?;
        self.checksum.update(&bytes[..count]);
        self.left -= count as u64;
        if count > 0 && self.left == 0 {
            let Member { bytes, checksum, .. } = *self.member;
            if self.source.read(&mut [0]).map_err(of_decoder)? > 0 {
                return Err(damaged(format!("it unpacks past the {bytes} bytes that it declares")));
            }
            if self.checksum.sum() != checksum {
                let found = self.checksum.sum();
                return Err(damaged(format!("its checksum is {found:08x}, not {checksum:08x}")));
            }
        }
        Ok(count)
    }
}

/// Tells what the decoder says of its input from what the system says of the file.
fn of_decoder(error: io::Error) -> io::Error {
    if error.raw_os_error().is_some() { error } else { damaged(error.to_string()) }
}

fn damaged(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the archive is damaged: {cause}"))
}
