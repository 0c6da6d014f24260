//! The labelled images, and which of them are for training.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::Crc;
use flate2::read::MultiGzDecoder;

use crate::table;

pub const PIXELS: usize = 64;
pub const CLASSES: usize = 10;
pub const DARKEST: u8 = 16;
/// A thousand times the real file. It stops a wrong path from filling the memory.
const MOST_BYTES: u64 = 256 << 20;

/// One image and its label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Digit {
    /// Eight rows of eight, from 0 to 16.
    pub pixels: [u8; PIXELS],
    /// From 0 to 9.
    pub label: u8,
}

/// At least two images.
#[derive(Debug)]
pub struct Digits(Vec<Digit>);

impl Digits {
    /// The number that scikit-learn has.
    pub const USUAL_COUNT: usize = 1797;

    /// Reads a CSV file, gzipped or not. An error names the path, and the line and column if it has them.
    pub fn read(path: &Path) -> Result<Digits> {
        let read = || Digits::parse(&read_all(File::open(path)?)?);
        read().with_context(|| path.display().to_string())
    }

    /// As [`Digits::read`], from the file's contents.
    pub fn parse(bytes: &[u8]) -> Result<Digits> {
        let digits = if bytes.starts_with(b"\x1f\x8b") {
            table::parse(read_all(MultiGzDecoder::new(bytes)).context("cannot unpack the gzip")?)?
        } else {
            table::parse(bytes.into())?
        };
        ensure!(digits.len() >= 2, "there is one image, and training and testing each need one");
        Ok(Digits(digits))
    }

    /// The first four fifths, to train on, and the rest, to test on.
    pub fn split(&self) -> (&[Digit], &[Digit]) {
        self.0.split_at(self.0.len() * 4 / 5)
    }

    /// The number of images.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// A checksum of the images to train on, however their file was saved.
    pub(crate) fn checksum(&self) -> u32 {
        let mut crc = Crc::new();
        for digit in self.split().0 {
            crc.update(&digit.pixels);
            crc.update(&[digit.label]);
        }
        crc.sum()
    }
}

fn read_all(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let len = reader.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(len as u64 <= MOST_BYTES, "it has over {} MiB", MOST_BYTES >> 20);
    Ok(bytes)
}
