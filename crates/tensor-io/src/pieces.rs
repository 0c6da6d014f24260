//! Cuts a view into pieces that fit a small buffer.

use tensor_core::Result;
use tensor_core::backend::{Layout, RawView};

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
