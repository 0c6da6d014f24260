//! The one error type of all the tensor crates.

use std::{fmt, io};

/// The result of anything in the tensor crates that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on. The message says the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes or strides do not fit the operation or each other.
    Shape,
    /// An axis, an index or a range is out of bounds.
    OutOfBounds,
    /// A size does not fit in the address space.
    Overflow,
    /// The device is out of memory or at its limit. It is still usable.
    OutOfMemory,
    /// Element types do not fit the operation or each other.
    DType,
    /// The data is not in the memory of the device that the operation runs on.
    WrongDevice,
    /// The device has no kernel for the operation.
    Unsupported,
    /// Any other argument is not valid.
    InvalidArgument,
    /// The value has not been written yet.
    Unwritten,
    /// A file could not be read or written. [`Error::io_kind`] may say why.
    Io,
    /// A file does not hold what its format requires.
    Format,
    /// The device or its library failed.
    Backend,
    /// A loss or a gradient is infinite or NaN, or would make a parameter so.
    NotFinite,
}

/// An error that names the operation and the numbers.
///
/// `Debug` reads like `Display`, because a `main` that returns an error prints its `Debug`.
#[derive(thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Details {
    kind: ErrorKind,
    io_kind: Option<io::ErrorKind>,
    message: String,
}

impl Error {
    /// An error with this message. Backends and custom ops make theirs here.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Box::new(Details { kind, io_kind: None, message: message.into() }))
    }

    /// An error of the kind [`ErrorKind::Io`], with the system's reason.
    #[doc(hidden)]
    pub fn io(reason: io::ErrorKind, message: String) -> Error {
        Error(Box::new(Details { kind: ErrorKind::Io, io_kind: Some(reason), message }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Why a file could not be read or written, such as `NotFound` or `StorageFull`, if the system has
    /// a name for it.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.0.io_kind
    }

    /// The same error, after a few words on where it happened.
    #[doc(hidden)]
    #[cold]
    pub fn within(&self, place: impl fmt::Display) -> Error {
        self.reworded(format!("{place}: {self}"))
    }

    /// The same error, with another message.
    #[doc(hidden)]
    pub fn reworded(&self, message: String) -> Error {
        Error(Box::new(Details { message, ..*self.0 }))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Builds an error out of line, so that checks stay small on the path that succeeds.
#[cold]
#[inline(never)]
pub fn formatted(kind: ErrorKind, message: fmt::Arguments<'_>) -> Error {
    Error::new(kind, message.to_string())
}

/// `bail!(Shape, "op: ...")` returns an error of that kind.
#[doc(hidden)]
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::__private::formatted($crate::ErrorKind::$kind, format_args!($($message)+)))
    };
}

/// Shows a count of bytes in the largest binary unit that it fills.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.checked_ilog2().unwrap_or(0) / 10 {
            0 => write!(f, "{} B", self.0),
            power => {
                let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
                write!(f, "{:.1} {unit}", self.0 as f64 / (1u64 << (10 * power)) as f64)
            }
        }
    }
}

/// Panics with the error's message, for `Clone` and the operators, which cannot return one.
#[track_caller]
pub(crate) fn or_panic<R>(result: Result<R>) -> R {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
