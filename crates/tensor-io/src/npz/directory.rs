//! Lists the arrays in a zip archive, and checks what they declare against the size of its file.

use std::collections::BTreeMap;
use std::io::{self, Read};

use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipFileHeaderRecord, ZipLocator};
use tensor_core::{Error, ErrorKind, Result, bail};

use super::member::Member;
use crate::error::{in_tensor, io_error};
use crate::recognise::{PYTORCH, other_format};
use crate::span::{Span, read_up_to};

/// What errors call the format.
pub(super) const FORMAT: &str = "npz";

const WANTED: &str = "an .npz archive";
/// Deflate needs two bits for its longest match, of 258 bytes.
const MAX_RATIO: u64 = 1032;

/// The `.npy` files by the names that NumPy gives them, in the order of their data.
pub(super) fn arrays(file: &Span) -> Result<Vec<(String, Member)>> {
    // Like NumPy, this requires a zip signature at the start, or any file that ends in an archive would open.
    if !matches!(read_up_to(&mut file.clone(), 4)?[..], [b'P', b'K', 3, 4] | [b'P', b'K', 5, 6]) {
        let unknown = Error::new(ErrorKind::Format, format!("not {WANTED}: it is not a zip file"));
        return Err(other_format(WANTED, file.clone()).unwrap_or(unknown));
    }
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let located = ZipLocator::new().locate_in_reader(file.clone(), &mut buffer, file.len());
    let archive = located.map_err(|(_, error)| zip_error(error))?;
    let (mut arrays, mut other, mut count) = (BTreeMap::new(), None, 0);
    let mut records = archive.entries(&mut buffer);
    while let Some(record) = records.next_entry().map_err(zip_error)? {
        count += 1;
        let path = String::from_utf8_lossy(record.file_path().as_bytes()).into_owned();
        match path.strip_suffix(".npy") {
            // The Finder keeps each file's attributes there, under the file's name.
            _ if path.starts_with("__MACOSX/") => {}
            Some(name) => {
                let found = member(&archive, &record).map_err(|error| in_tensor(name, error))?;
                // The last of one name counts, as in NumPy.
                arrays.insert(name.to_string(), found);
            }
            None if path.ends_with("data.pkl") && arrays.is_empty() => {
                bail!(Format, "not {WANTED}: it is {PYTORCH}")
            }
            None => other = Some(path),
        }
    }
    // A writer without zip64 lets the count wrap.
    if count as u16 != archive.entries_hint() as u16 {
        let declared = archive.entries_hint();
        bail!(Format, "the archive is damaged: it declares {declared} files, and lists {count}");
    }
    if let Some(other) = other.filter(|_| arrays.is_empty()) {
        bail!(Format, "not {WANTED}: it is a zip archive with no .npy in it, but {other:?}");
    }
    in_order(arrays)
}

/// The member, and where its packed bytes start.
fn member(archive: &ZipArchive<Span>, record: &ZipFileHeaderRecord<'_>) -> Result<(u64, Member)> {
    if record.flags().is_encrypted() {
        bail!(Format, "it is encrypted");
    }
    let deflated = match record.compression_method() {
        CompressionMethod::STORE => false,
        CompressionMethod::DEFLATE => true,
        other => bail!(Format, "it is packed with {other}, and only deflate can be unpacked"),
    };
    let (file, bytes) = (archive.get_ref(), record.uncompressed_size_hint());
    let (start, end) =
        archive.get_entry(record.wayfinder()).map_err(zip_error)?.compressed_data_range();
    if end > file.len() {
        bail!(Format, "the file is truncated: it is at {start}..{end} of {} bytes", file.len());
    }
    let packed = file.part(start..end);
    if bytes > packed.len().saturating_mul(if deflated { MAX_RATIO } else { 1 }) {
        bail!(Format, "it declares {bytes} bytes, which its {} cannot hold", packed.len());
    }
    Ok((start, Member { packed, deflated, bytes, checksum: record.crc32() }))
}

/// Fails if any overlap, which would let a small file unpack to any size.
fn in_order(arrays: BTreeMap<String, (u64, Member)>) -> Result<Vec<(String, Member)>> {
    let mut arrays = Vec::from_iter(arrays);
    arrays.sort_by_key(|(_, (start, _))| *start);
    for ((name, (start, member)), (next, (next_start, _))) in
        arrays.iter().zip(arrays.iter().skip(1))
    {
        if start + member.packed.len() > *next_start {
            bail!(Format, "the archive is damaged: tensors {name:?} and {next:?} overlap");
        }
    }
    Ok(arrays.into_iter().map(|(name, (_, member))| (name, member)).collect())
}

pub(super) fn zip_error(error: rawzip::Error) -> Error {
    match error.into_kind() {
        rawzip::ErrorKind::IO(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            io_error(error)
        }
        rawzip::ErrorKind::MissingEndOfCentralDirectory => Error::new(
            ErrorKind::Format,
            "the file is truncated: the archive's directory is missing",
        ),
        other => {
            Error::new(ErrorKind::Format, format!("the archive is truncated or damaged: {other}"))
        }
    }
}

impl ReaderAt for Span {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        self.part(offset..u64::MAX).read(bytes)
    }
}
