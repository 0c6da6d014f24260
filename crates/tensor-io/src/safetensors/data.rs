//! Moves one tensor's bytes from a file into host memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Mutex, PoisonError};

use tensor_core::backend::{Backend, Layout, RawView};
use tensor_core::{Cpu, DType, Result, Scratch, bail};

use crate::io_error;
use crate::pieces::{BUFFER_BYTES, for_each_piece};

/// Writes every element of `to` from the row-major `dtype` elements at `start`, casting them. It
/// reads none of `to`, and leaves no invalid value there even if it fails.
///
/// # Safety
/// `to` is on `cpu`, writable, does not overlap itself, and nothing else uses it during the call.
pub(super) unsafe fn read(
    file: &Mutex<File>,
    start: u64,
    dtype: DType,
    cpu: &Cpu,
    to: RawView<'_>,
) -> Result<()> {
    // Any bytes are a valid value of every type but bool.
    let direct = dtype == to.dtype() && dtype != DType::Bool && to.layout().is_contiguous();
    let buffer_bytes = if direct { 0 } else { to.layout().bytes(dtype)?.min(BUFFER_BYTES) };
    let mut buffer = Scratch::new(to.device(), buffer_bytes)?;
    let mut done = 0;
    for_each_piece(to, BUFFER_BYTES / dtype.size(), &mut |piece| {
        let len = piece.layout().len() * dtype.size();
        let ptr = if direct { piece.ptr() } else { buffer.as_mut_ptr() };
        // SAFETY: these bytes are the buffer's or a packed piece's, and ours alone. `Read` takes
        // only initialised memory, and zeroing a piece this small leaves it in the cache.
        let bytes = unsafe {
            ptr.write_bytes(0, len);
            std::slice::from_raw_parts_mut(ptr, len)
        };
        read_at(file, start + done, bytes)?;
        if dtype == DType::Bool
            && let Some(at) = bytes.iter().position(|&byte| byte > 1)
        {
            bail!(Format, "element {} is {}, and a bool is 0 or 1", done + at as u64, bytes[at]);
        }
        done += len as u64;
        if direct {
            return Ok(());
        }
        let layout = Layout::contiguous(piece.shape())?;
        // SAFETY: the buffer holds valid elements in the piece's shape, which is not empty. The
        // rest is the caller's promise.
        unsafe { cpu.copy(RawView::new(ptr, dtype, &layout, to.device()), piece) }
    })
}

fn read_at(file: &Mutex<File>, offset: u64, bytes: &mut [u8]) -> Result<()> {
    let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
    match file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(bytes)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            let end = offset + bytes.len() as u64;
            bail!(Format, "the file was truncated after it was opened: it ends before byte {end}")
        }
        result => result.map_err(io_error),
    }
}
