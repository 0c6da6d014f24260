//! Writes NumPy's `.npy`, version 1.0.

use std::io::Write;
use std::path::Path;

use tensor_core::{AsView, Result};

use super::header;
use crate::borrowed::Borrowed;
use crate::error::{in_file, io_error};
use crate::replace::replace;

/// Saves a tensor or view of any strides, on any device, as a row-major `.npy` file.
///
/// A regular file is written beside its place and then renamed, so a failure leaves an existing one
/// as it was. It keeps its permissions. A symbolic link to a file is replaced, and its target is left
/// alone. A pipe, a device or a name such as `/dev/stdout` is written directly.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("columns.npy");
/// let matrix = tensor_core::View::from_slice([2, 3], &[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0])?;
/// tensor_io::save_npy(&path, matrix.t())?;
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails, naming the path, if the file cannot be written, or for bf16, which NumPy does not have.
pub fn save_npy(path: impl AsRef<Path>, tensor: impl AsView) -> Result<()> {
    let (path, tensor) = (path.as_ref(), Borrowed::of(tensor.as_view()));
    let saved = header::make(tensor.dtype, &tensor.layout)
        .and_then(|header| replace(path, &mut |file| write(file, &header, tensor)));
    saved.map_err(|error| in_file("save_npy", path, error))
}

/// As [`save_npy`], to any writer, which it flushes.
///
/// ```
/// let mut bytes = Vec::new();
/// tensor_io::write_npy(&mut bytes, tensor_core::View::from_slice([2], &[7u8, 9])?)?;
/// assert!(bytes.starts_with(b"\x93NUMPY") && bytes.ends_with(&[7, 9]));
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if the writer does, or for bf16.
pub fn write_npy(mut writer: impl Write, tensor: impl AsView) -> Result<()> {
    let tensor = Borrowed::of(tensor.as_view());
    header::make(tensor.dtype, &tensor.layout)
        .and_then(|header| write(&mut writer, &header, tensor))
        .and_then(|()| writer.flush().map_err(io_error))
        .map_err(|error| error.within("write_npy"))
}

pub(crate) fn write(writer: &mut dyn Write, header: &[u8], tensor: Borrowed<'_>) -> Result<()> {
    writer.write_all(header).map_err(io_error)?;
    tensor.write(writer)
}
