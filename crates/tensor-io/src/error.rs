//! Errors that name the file and the tensor that they are about.

use std::io;
use std::path::Path;

use tensor_core::{Error, ErrorKind};

pub(crate) fn io_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData => Error::new(ErrorKind::Format, error.to_string()),
        reason => Error::io(reason, error.to_string()),
    }
}

pub(crate) fn in_file(format: &str, path: &Path, error: Error) -> Error {
    error.within(format_args!("{format}: {}", path.display()))
}

pub(crate) fn in_tensor(name: &str, error: Error) -> Error {
    error.within(format_args!("tensor {:?}", clipped(name)))
}

/// The start of a text from a file, cut to a length that an error can show.
pub(crate) fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(500)]
}
