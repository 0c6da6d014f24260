//! Cuts a view into pieces that fit a small buffer, and writes it out through one.

use std::io::Write;

use tensor_core::backend::{Layout, RawView};
use tensor_core::{Device, Element, Result, Scratch, View, with_element};

use crate::error::io_error;

/// The most that a buffer between a file and a tensor holds. It stays in a core's cache.
pub(crate) const BUFFER_BYTES: usize = 256 << 10;

/// Visits windows of 1 to `most` elements that together are `view`, in row-major order.
pub(crate) fn for_each_piece(
    view: RawView<'_>,
    most: usize,
    visit: &mut dyn FnMut(RawView<'_>) -> Result<()>,
) -> Result<()> {
    match view.layout().len() {
        0 => return Ok(()),
        len if len <= most => return visit(view),
        _ => {}
    }
    // Sizes of 1 in front stay, so that each step has the same rank.
    let (mut shape, strides) = (view.shape().to_vec(), view.strides());
    let axis = shape.iter().take_while(|&&size| size == 1).count();
    let size = shape[axis];
    let step = (most / (view.layout().len() / size)).max(1);
    for start in (0..size).step_by(step) {
        shape[axis] = step.min(size - start);
        let layout = Layout::strided(&shape, strides)?;
        let offset = start as isize * strides[axis] * view.dtype().size() as isize;
        let ptr = view.ptr().wrapping_offset(offset);
        for_each_piece(RawView::new(ptr, view.dtype(), &layout, view.device()), most, visit)?;
    }
    Ok(())
}

/// Writes the elements in row-major order.
///
/// # Safety
/// `view` is written, and stays unchanged for the call.
pub(crate) unsafe fn write_elements(writer: &mut dyn Write, view: RawView<'_>) -> Result<()> {
    let (dtype, on_host) = (view.dtype(), view.device().as_cpu().is_some());
    let bytes = view.layout().bytes(dtype)?;
    let mut emit = |ptr: *const u8, len: usize| {
        // SAFETY: each call below passes written, packed host elements, which have no padding.
        writer.write_all(unsafe { std::slice::from_raw_parts(ptr, len) }).map_err(io_error)
    };
    if on_host && view.layout().is_contiguous() && bytes > 0 {
        emit(view.ptr(), bytes)?;
    } else {
        let host = if on_host { view.device() } else { &Device::cpu() };
        let mut buffer = Scratch::new(host, bytes.min(BUFFER_BYTES))?;
        for_each_piece(view, BUFFER_BYTES / dtype.size(), &mut |piece| {
            // SAFETY: a piece is part of `view`, whose type is `T`.
            with_element!(dtype, T => unsafe { pack::<T>(piece, &mut buffer) })?;
            emit(buffer.as_mut_ptr(), piece.layout().len() * dtype.size())
        })?;
    }
    Ok(())
}

/// Copies `piece` to the start of `buffer`.
///
/// # Safety
/// As for [`write_elements`], and the elements are `T`s.
unsafe fn pack<T: Element>(piece: RawView<'_>, buffer: &mut Scratch) -> Result<()> {
    let (shape, strides) = (piece.shape(), piece.strides());
    // SAFETY: the piece's own address and strides reach written `T`s, which nothing changes in the call.
    let piece =
        unsafe { View::<T>::from_raw_parts(piece.device(), piece.ptr().cast(), shape, strides) }?;
    piece.transfer_into(buffer.windows().take(shape)?).map(drop)
}
