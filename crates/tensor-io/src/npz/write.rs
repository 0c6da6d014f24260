//! Writes an `.npz` archive.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::DeflateEncoder;
use rawzip::path::EntryPath;
use rawzip::{CompressionMethod, ZipArchiveWriter};
use tensor_core::{AnyTensor, Element, Result, View, bail};

use super::directory::FORMAT;
use super::directory::zip_error;
use crate::borrowed::Borrowed;
use crate::error::{in_file, in_tensor, io_error};
use crate::npy::header;
use crate::npy::write::write;
use crate::replace::replace;

/// Borrows named tensors, and saves them as `numpy.savez` does, in the order that they were added.
/// The same contents always give the same bytes.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("batch.npz");
/// use tensor_core::{Device, Tensor};
///
/// let x = Tensor::from_slice(&Device::cpu(), [2, 2], &[0.0f32, 1.0, 2.0, 3.0])?;
/// let y = Tensor::from_slice(&Device::cpu(), [2], &[7i64, 9])?;
/// tensor_io::NpzWriter::new().add("x", x.t())?.add("y", &y)?.compressed(true).save(&path)?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct NpzWriter<'a> {
    arrays: Vec<Array<'a>>,
    names: BTreeSet<String>,
    compressed: bool,
}

#[derive(Clone, Debug)]
struct Array<'a> {
    name: String,
    header: Vec<u8>,
    elements: Borrowed<'a>,
}

impl<'a> NpzWriter<'a> {
    /// An archive with nothing in it.
    pub fn new() -> Self {
        NpzWriter::default()
    }

    /// Adds a `&Tensor` or a view, of any strides and on any device.
    ///
    /// # Errors
    /// Fails for bf16, which NumPy does not have, if the size overflows, or if the name is taken or
    /// is not a plain path inside an archive, as `../x` and `a\b` are not. Only an ASCII name can
    /// have a colon.
    pub fn add<T: Element>(
        &mut self,
        name: &str,
        tensor: impl Into<View<'a, T>>,
    ) -> Result<&mut Self> {
        self.push(name, Borrowed::of(tensor.into()))
    }

    /// Adds a tensor whose type is a value.
    ///
    /// # Errors
    /// Fails as [`add`](Self::add) does.
    pub fn add_any(&mut self, name: &str, tensor: &'a AnyTensor) -> Result<&mut Self> {
        self.push(name, Borrowed::of_any(tensor))
    }

    fn push(&mut self, name: &str, elements: Borrowed<'a>) -> Result<&mut Self> {
        let header = header::make(elements.dtype, &elements.layout)
            .map_err(|error| in_tensor(name, error).within(FORMAT))?;
        let path = path_of(name);
        let is_plain = !path.contains(['\0', '\\'])
            && (path.is_ascii() || !path.contains(':'))
            && path.split('/').all(|part| !matches!(part, "" | "." | ".."));
        if !is_plain || path.len() > u16::MAX.into() {
            bail!(InvalidArgument, "{FORMAT}: {name:?} cannot be a name in a zip archive");
        }
        if !self.names.insert(name.into()) {
            bail!(InvalidArgument, "{FORMAT}: the name {name:?} is taken");
        }
        self.arrays.push(Array { name: name.into(), header, elements });
        Ok(self)
    }

    /// Whether to deflate the arrays, as `numpy.savez_compressed` does. The default is not to.
    pub fn compressed(&mut self, compressed: bool) -> &mut Self {
        self.compressed = compressed;
        self
    }

    /// Saves the archive. An existing file is replaced as by [`save_npy`](crate::save_npy): only once
    /// the new one is whole.
    ///
    /// # Errors
    /// Fails, naming the path, if the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        replace(path, &mut |file| self.write(file)).map_err(|error| in_file(FORMAT, path, error))
    }

    fn write(&self, file: &mut File) -> Result<()> {
        let mut archive = ZipArchiveWriter::new(BufWriter::new(file));
        for array in &self.arrays {
            self.write_array(&mut archive, array).map_err(|error| in_tensor(&array.name, error))?;
        }
        archive.finish().map_err(zip_error)?.flush().map_err(io_error)
    }

    fn write_array(
        &self,
        archive: &mut ZipArchiveWriter<impl Write>,
        array: &Array<'_>,
    ) -> Result<()> {
        let method =
            if self.compressed { CompressionMethod::DEFLATE } else { CompressionMethod::STORE };
        // `rawzip` marks a name as UTF-8 only if it may tidy it, which drops all up to a colon.
        let path = match path_of(&array.name) {
            path if path.is_ascii() => EntryPath::verbatim(path.into_bytes()),
            path => EntryPath::conformant(path),
        };
        let (mut member, counter) =
            archive.new_file(path).compression_method(method).start().map_err(zip_error)?;
        let write_counted = |sink: &mut dyn Write| {
            let mut counted = counter.wrap(sink);
            write(&mut counted, &array.header, array.elements)?;
            counted.finish().map(|(_, totals)| totals).map_err(zip_error)
        };
        let totals = if self.compressed {
            let mut encoder = DeflateEncoder::new(&mut member, Compression::default());
            let totals = write_counted(&mut encoder)?;
            encoder.finish().map(|_| totals).map_err(io_error)?
        } else {
            write_counted(&mut member)?
        };
        member.finish(totals).map(drop).map_err(zip_error)
    }
}

fn path_of(name: &str) -> String {
    format!("{name}.npy")
}
