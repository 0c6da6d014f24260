//! Moves one tensor's bytes from a file of any format into a destination.

use std::io::{self, Read};

use tensor_core::backend::{Backend, Layout, RawView};
use tensor_core::{DType, Destination, Device, Element, Result, Scratch, Tensor, Uninit, bail};

use crate::error::io_error;
use crate::pieces::{BUFFER_BYTES, for_each_piece};
use crate::stored::Stored;
use crate::{Entry, fit};

/// Whether a load may change the element type.
#[derive(Clone, Copy)]
pub(crate) enum Cast {
    Never,
    AsNeeded,
}

/// How the entry's elements are stored, if they can be loaded as `wanted`.
pub(crate) fn source_type(entry: &Entry, wanted: DType, cast: Cast) -> Result<Stored> {
    match (entry.stored, cast) {
        (Some(Stored::Void2), _) if wanted == DType::Bf16 => Ok(Stored::Element(wanted)),
        (Some(stored), Cast::AsNeeded) if !matches!(stored, Stored::Void2) => Ok(stored),
        _ => match entry.supported_dtype()? {
            dtype if dtype == wanted => Ok(Stored::Element(dtype)),
            dtype => bail!(DType, "it holds {dtype}, not {wanted}: `convert` casts as it loads"),
        },
    }
}

/// A new tensor of the elements that `data` starts with.
pub(crate) fn new_tensor<T: Element>(
    entry: &Entry,
    data: &mut dyn Read,
    device: &Device,
    cast: Cast,
) -> Result<Tensor<T>> {
    // The type is checked before allocating, since the shape of an unknown type has not been checked against the file.
    source_type(entry, T::DTYPE, cast)?;
    into(entry, data, Uninit::new(device, entry.shape())?, cast)
}

/// Writes the elements that `data` starts with to `to`, and reads no further.
pub(crate) fn into<D: Destination>(
    entry: &Entry,
    data: &mut dyn Read,
    to: D,
    cast: Cast,
) -> Result<D::Output> {
    let stored = source_type(entry, D::Elem::DTYPE, cast)?;
    let (shape, wanted) = (entry.shape(), to.target().shape());
    if shape != wanted {
        bail!(Shape, "its shape is {shape:?}, and the destination's is {wanted:?}");
    }
    // SAFETY: `write_with` passes a destination, which is writable, exclusive and never overlaps itself.
    let kernel = |to: RawView<'_>| unsafe { fill(entry, stored, data, to) };
    if to.target().device().as_cpu().is_some() {
        // SAFETY: `fill` reads no element, writes only valid ones, and has written all when it succeeds.
        return unsafe { to.write_with(kernel) };
    }
    // SAFETY: `fill` reads no element of the new tensor, and has written all when it succeeds.
    unsafe { Uninit::new(&Device::cpu(), shape)?.write_with(kernel) }?.transfer_into(to)
}

/// Writes every element of `to`, which is on the host, from the `stored` elements in `data`. It reads
/// none of `to`, and leaves no invalid value there even if it fails.
///
/// # Safety
/// `to` is writable, does not overlap itself, and nothing else uses it during the call.
unsafe fn fill(entry: &Entry, stored: Stored, data: &mut dyn Read, to: RawView<'_>) -> Result<()> {
    let cpu = to.device().as_cpu().expect("only host memory is passed");
    // Column-major order is the row-major order of the reversed axes.
    let reversed = to.layout().permute(&Vec::from_iter((0..to.shape().len()).rev()))?;
    let to = if entry.column_major { to.with_layout(&reversed) } else { to };
    let dtype = stored.decoded_type(to.dtype());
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
        let raw = &mut bytes[..piece.layout().len() * stored.size()];
        read_exact(entry, data, raw)?;
        match stored.size() {
            2 if entry.big_endian => swap_bytes::<2>(raw),
            4 if entry.big_endian => swap_bytes::<4>(raw),
            8 if entry.big_endian => swap_bytes::<8>(raw),
            _ => {}
        }
        if let Some((at, value)) = fit::first_misfit(raw, stored, to.dtype()) {
            let (index, wanted) = (index_of(entry, done + at), to.dtype());
            bail!(DType, "element {index:?} is {value}, which is outside the range of {wanted}");
        }
        stored.decode(bytes, to.dtype());
        done += piece.layout().len();
        if direct {
            return Ok(());
        }
        let layout = Layout::contiguous(piece.shape())?;
        // SAFETY: the buffer holds valid elements in the piece's shape, which is not empty. The
        // piece is part of the exclusive `to`, so it is on the host and apart from the new buffer.
        unsafe { cpu.copy(RawView::new(ptr, dtype, &layout, to.device()), piece) }
    })
}

/// The index of the element that has `before` others before it in the file.
fn index_of(entry: &Entry, mut before: usize) -> Vec<usize> {
    let rank = entry.shape.len();
    let mut index = vec![0; rank];
    for step in 0..rank {
        let axis = if entry.column_major { step } else { rank - 1 - step };
        (index[axis], before) = (before % entry.shape[axis], before / entry.shape[axis]);
    }
    index
}

fn swap_bytes<const SIZE: usize>(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<SIZE>().0.iter_mut().for_each(|element| element.reverse());
}

/// Reads the next part of the entry's data.
pub(crate) fn read_exact(entry: &Entry, data: &mut dyn Read, bytes: &mut [u8]) -> Result<()> {
    match data.read_exact(bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            let claimed = entry.type_and_shape();
            bail!(Format, "the file is truncated: it ends before all of {claimed} has been read")
        }
        result => result.map_err(io_error),
    }
}
