//! Loads the one array of an `.npy` file.

mod ahead;
pub(crate) mod header;
mod literal;
pub(crate) mod write;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tensor_core::{AnyTensor, Destination, Device, Element, Error, Result, Tensor, with_element};

use crate::Entry;
use crate::error::{in_file, io_error};
use crate::load::{self, Cast};
use crate::source::{self, Source};
use ahead::Ahead;
use header::Header;
pub use write::{save_npy, write_npy};

/// Loads an `.npy` file whose elements are `T`.
///
/// # Errors
/// Fails as [`Npy::open`] and [`Npy::load`] do.
pub fn load_npy<T: Element>(path: impl AsRef<Path>, device: &Device) -> Result<Tensor<T>> {
    Npy::open(path)?.load(device)
}

/// An `.npy` file or stream whose header has been read. Loading its array uses it up.
///
/// It may be of version 1, 2 or 3, in either byte order, and in C or Fortran order. The tensor is
/// row-major, with the elements at the indices that NumPy gives them. Loading takes the same memory
/// as from [`Safetensors`](crate::Safetensors), and every error names the path, if there is one.
///
/// ```
/// use tensor_core::{Device, View};
/// use tensor_io::{Npy, write_npy};
///
/// let mut bytes = Vec::new();
/// write_npy(&mut bytes, View::from_slice([2], &[1.5f64, 2.5])?)?;
///
/// let file = Npy::from_reader(&bytes[..])?;
/// assert_eq!(file.entry().dtype_name(), "float64");
/// assert_eq!(file.convert::<f32>(&Device::cpu())?.to_vec()?, [1.5, 2.5]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Npy<R = File> {
    reader: R,
    path: Option<PathBuf>,
    entry: Entry,
    /// The regular file behind the reader, which is known to hold all that the entry claims.
    source: Option<Source>,
}

impl Npy {
    /// Reads the header of a file or a pipe. As in NumPy, whatever follows the array is ignored.
    ///
    /// # Errors
    /// Fails if it is of another format, if the header is malformed or over 1 MiB, or if it claims
    /// more than the file holds. An unsupported type or rank fails only when it is loaded.
    pub fn open(path: impl AsRef<Path>) -> Result<Npy> {
        let path = path.as_ref();
        Self::read_header(path).map_err(|error| named(Some(path), error))
    }

    fn read_header(path: &Path) -> Result<Npy> {
        let is_regular = source::is_regular(path)?;
        let mut reader = File::open(path).map_err(io_error)?;
        let source = is_regular.then(|| Source::of(path, reader.try_clone()?));
        let source = source.transpose().map_err(io_error)?;
        let header = Header::read(&mut reader)?;
        if let Some(source) = &source {
            header.spare_bytes(source.len())?;
        }
        Ok(Npy { reader, path: Some(path.into()), entry: header.entry, source })
    }
}

impl<R: Read> Npy<R> {
    /// Reads a header. Loading then reads the elements and no further, so arrays that follow one
    /// another can each be read from `&mut reader`.
    ///
    /// A stream's length is not known, so a sixteenth of a large array is read, into counted memory,
    /// before its tensor is allocated.
    ///
    /// # Errors
    /// Fails if the reader does, if it is of another format, or if the header is malformed or over
    /// 1 MiB.
    pub fn from_reader(mut reader: R) -> Result<Npy<R>> {
        let header = Header::read(&mut reader).map_err(|error| named(None, error))?;
        Ok(Npy { reader, path: None, entry: header.entry, source: None })
    }

    /// The array's element type and shape.
    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// Loads the array.
    ///
    /// # Errors
    /// Fails if it is truncated, if its elements are not `T`, if it has more than 8 axes, if the
    /// file has changed since it was opened, or if the device is out of memory.
    pub fn load<T: Element>(self, device: &Device) -> Result<Tensor<T>> {
        self.new_tensor(device, Cast::Never)
    }

    /// As [`load`](Self::load), with whichever element type the file gives.
    ///
    /// # Errors
    /// Fails if the element type is one that tensors cannot hold.
    pub fn load_any(self, device: &Device) -> Result<AnyTensor> {
        let dtype = self.entry.supported_dtype();
        let dtype = dtype.map_err(|error| named(self.path.as_deref(), error))?;
        with_element!(dtype, T => self.load::<T>(device).map(AnyTensor::from))
    }

    /// As [`load`](Self::load), into a destination of any strides.
    ///
    /// # Errors
    /// Fails if the destination has another shape. If reading fails midway, some of its elements
    /// have been overwritten.
    pub fn load_into<D: Destination>(self, to: D) -> Result<D::Output> {
        self.read(|entry, data| load::into(entry, data, to, Cast::Never))
    }

    /// As [`load`](Self::load), [casting](Element::cast) each element to `T` as it is read. The
    /// file may also hold any other integers.
    ///
    /// # Errors
    /// Fails, naming the element, if one is outside the range of `T`.
    pub fn convert<T: Element>(self, device: &Device) -> Result<Tensor<T>> {
        self.new_tensor(device, Cast::AsNeeded)
    }

    /// As [`convert`](Self::convert), into a destination of any strides.
    ///
    /// # Errors
    /// Fails as [`convert`](Self::convert) and [`load_into`](Self::load_into) do.
    pub fn convert_into<D: Destination>(self, to: D) -> Result<D::Output> {
        self.read(|entry, data| load::into(entry, data, to, Cast::AsNeeded))
    }

    fn new_tensor<T: Element>(self, device: &Device, cast: Cast) -> Result<Tensor<T>> {
        let measured = self.source.is_some();
        self.read(|entry, data| {
            let stored = load::source_type(entry, T::DTYPE, cast)?;
            let ahead =
                if measured { Ahead::default() } else { Ahead::read(entry, stored, data, device)? };
            load::new_tensor(entry, &mut ahead.chain(data), device, cast)
        })
    }

    fn read<O>(mut self, action: impl FnOnce(&Entry, &mut dyn Read) -> Result<O>) -> Result<O> {
        let read = || action(&self.entry, &mut self.reader);
        let result = match &self.source {
            Some(source) => source.while_unchanged(read),
            None => read(),
        };
        result.map_err(|error| named(self.path.as_deref(), error))
    }
}

fn named(path: Option<&Path>, error: Error) -> Error {
    match path {
        Some(path) => in_file("npy", path, error),
        None => error.within("npy"),
    }
}
