//! Cutting and copying raw views, for the ops that move parts of an operand.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{Result, UninitView, View, with_element};

/// The part of `x` that slicing its layout gave.
pub(crate) fn part<'a>(x: RawView<'a>, (layout, offset): &'a (Layout, isize)) -> RawView<'a> {
    let ptr = x.ptr().wrapping_offset(offset.wrapping_mul(x.dtype().size() as isize));
    RawView::new(ptr, x.dtype(), layout, x.device())
}

/// Copies `from` to `to`, unless they are the same elements.
///
/// # Safety
/// They have one type and shape, and `from` is written. `to` is exclusive, and is either apart from
/// `from` or has its address and strides.
pub(crate) unsafe fn copy(from: RawView<'_>, to: RawView<'_>) -> Result<()> {
    if from.ptr() == to.ptr() || to.layout().is_empty() {
        return Ok(());
    }
    // SAFETY: `T` is the type of both, `from` is written, and `to` is exclusive and, having another
    // address, apart from it.
    with_element!(to.dtype(), T => unsafe {
        let from = View::<T>::from_raw_parts(from.device(), from.ptr().cast(), from.shape(), from.strides())?;
        from.copy_into(UninitView::new(to.ptr().cast(), *to.layout(), to.device())).map(drop)
    })
}
