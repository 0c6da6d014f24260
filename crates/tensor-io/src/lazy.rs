//! Makes a range of an open file into a `LazyTensor`.

use std::fmt;
use std::sync::Arc;

use tensor_core::__private::ByteSource;
use tensor_core::{Encoding, Error, ErrorKind, LazyTensor, Result};

use crate::Entry;
use crate::error::clipped;
use crate::load::read_exact;
use crate::span::Span;

/// The bytes of one tensor, with what an error says of them.
struct TensorBytes {
    format: &'static str,
    entry: Entry,
    span: Span,
}

/// The tensor that `span` holds, in a file of this format. Its elements are little-endian and row-major.
pub(crate) fn tensor(format: &'static str, entry: &Entry, span: &Span) -> Result<LazyTensor> {
    let source = TensorBytes { format, entry: entry.clone(), span: span.clone() };
    let encoding = match entry.quantised {
        Some(name) => Encoding::Blocks(name),
        None => Encoding::Elements(entry.supported_dtype().map_err(|error| error.within(&source))?),
    };
    let Ok(bytes) = usize::try_from(span.len()) else {
        let message = format!("{source}: it has more bytes than can be addressed");
        return Err(Error::new(ErrorKind::Format, message));
    };
    LazyTensor::new(encoding, entry.shape(), bytes, Arc::new(source))
}

impl ByteSource for TensorBytes {
    fn identity(&self) -> String {
        format!("{} {:?}", self.span.source().identity(), self.span.range)
    }

    fn read_at(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let mut rest = self.span.part(offset as u64..u64::MAX);
        let read = self.span.source().while_unchanged(|| read_exact(&self.entry, &mut rest, bytes));
        read.map_err(|error| error.within(self))
    }
}

impl fmt::Display for TensorBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, name) = (self.span.source().path().display(), clipped(self.entry.name()));
        write!(f, "{}: {path}: tensor {name:?}", self.format)
    }
}
