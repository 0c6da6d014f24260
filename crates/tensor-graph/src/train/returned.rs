//! An error that gives back what the call had taken.

use std::fmt;

use tensor_core::{Error, ErrorKind};

/// The error of a call that took the only copy of the weights, together with what it took, unchanged.
/// `?` turns it into an [`Error`], and drops the rest.
///
/// ```
/// # use tensor_graph::{Offload, Parameters, Trainer, TrainingProgram};
/// fn start(program: &TrainingProgram, store: Parameters) -> tensor_core::Result<Trainer> {
///     let store = match program.start_with_offload(store, Offload::Folder("fast".into())) {
///         Ok(trainer) => return Ok(trainer),
///         Err(failed) => failed.into_inner(),
///     };
///     Ok(program.start_with_offload(store, Offload::Folder("slow".into()))?)
/// }
/// ```
pub struct Returned<T>(Box<(Error, T)>);

impl<T> Returned<T> {
    pub(super) fn new(error: Error, taken: T) -> Returned<T> {
        Returned(Box::new((error, taken)))
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The kind of that error.
    pub fn kind(&self) -> ErrorKind {
        self.error().kind()
    }

    /// What the call had taken.
    pub fn into_inner(self) -> T {
        self.0.1
    }
}

impl<T> From<Returned<T>> for Error {
    fn from(returned: Returned<T>) -> Error {
        returned.0.0
    }
}

impl<T> fmt::Display for Returned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl<T> fmt::Debug for Returned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl<T> std::error::Error for Returned<T> {}
