//! Loads arrays from an `.npz` archive, one at a time.

use std::io::{self, Read};
use std::path::Path;

use tensor_core::{Result, bail};

use super::directory::{self, FORMAT};
use super::member::Member;
use crate::Entry;
use crate::catalogue::{Catalogue, Place, named_tensors};
use crate::error::{in_file, in_tensor, io_error};
use crate::npy::header::Header;
use crate::source::Source;
use crate::span::Span;

/// An open archive from `numpy.savez` or `numpy.savez_compressed`. Only the arrays' headers are in
/// memory, and threads can share it.
///
/// Each array is read as by [`Npy`](crate::Npy), is unpacked as it is read, and fails if its checksum
/// is wrong. Every error names the path, and the array if it is about one.
///
/// ```no_run
/// use tensor_core::{Device, Tensor};
///
/// let archive = tensor_io::Npz::open("mnist.npz")?;
/// let images: Tensor<f32> = archive.convert("x_train", &Device::cpu())?;
/// let labels: Tensor<u8> = archive.load("y_train", &Device::cpu())?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Npz {
    catalogue: Catalogue<Array>,
}

#[derive(Debug)]
struct Array {
    member: Member,
    header_bytes: u64,
}

impl Npz {
    /// Reads the directory and each array's header. An array's name lacks the `.npy` that it has in
    /// the archive, and files without that ending are passed over.
    ///
    /// # Errors
    /// Fails if the file is truncated or of another format, if an array is encrypted or packed with
    /// anything but deflate, or if a header is malformed or does not fit its array's size. An array
    /// of an unsupported type or rank fails only when it is loaded.
    pub fn open(path: impl AsRef<Path>) -> Result<Npz> {
        let path = path.as_ref();
        let arrays = read_headers(path).map_err(|error| in_file(FORMAT, path, error))?;
        Ok(Npz { catalogue: Catalogue::new(path, arrays) })
    }
}

named_tensors!(Npz);

fn read_headers(path: &Path) -> Result<Vec<(Entry, Array)>> {
    let with_header = |(name, member): (String, Member)| {
        let header = read_header(&member).map_err(|error| in_tensor(&name, error))?;
        Ok((Entry { name, ..header.entry }, Array { member, header_bytes: header.bytes }))
    };
    let file = Span::whole(Source::open(path)?);
    file.source()
        .while_unchanged(|| directory::arrays(&file)?.into_iter().map(with_header).collect())
}

fn read_header(member: &Member) -> Result<Header> {
    let header = Header::read(&mut member.unpack())?;
    // The last element must be the last byte, or a load would not reach the checksum.
    match header.spare_bytes(member.bytes)? {
        0 => Ok(header),
        spare => bail!(Format, "it has {spare} bytes more than {}", header.entry.type_and_shape()),
    }
}

impl Place for Array {
    const FORMAT: &str = FORMAT;

    fn source(&self) -> &Source {
        self.member.packed.source()
    }

    fn data(&self) -> Result<impl Read> {
        let mut data = self.member.unpack();
        io::copy(&mut data.by_ref().take(self.header_bytes), &mut io::sink()).map_err(io_error)?;
        Ok(data)
    }
}
