//! Cutting and copying raw views, for the ops that move parts of an operand.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{MAX_RANK, Result, UninitView, View, with_element};

/// The part of `x` that slicing its layout gave.
pub(crate) fn part<'a>(x: RawView<'a>, (layout, offset): &'a (Layout, isize)) -> RawView<'a> {
    moved(x, *offset).with_layout(layout)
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

/// Copies along `axes`, each of which has a size and a step in `to` and in `from`. The views give only their
/// origins, their type and their device. There may be more axes than a tensor can have.
///
/// # Safety
/// The axes reach written elements from `from`, and from `to` distinct ones that are exclusive and apart
/// from those.
pub(crate) unsafe fn copy_along(
    axes: &[(usize, [isize; 2])],
    from: RawView<'_>,
    to: RawView<'_>,
) -> Result<()> {
    let (mut shape, mut strides, mut rank) = ([0; MAX_RANK], [[0; MAX_RANK]; 2], 0);
    for &(size, steps) in axes.iter().filter(|(size, _)| *size != 1) {
        if rank == MAX_RANK {
            let ((size, [to_step, from_step]), rest) = (axes[0], &axes[1..]);
            return (0..size as isize).try_for_each(|i| {
                // SAFETY: these are the same elements, taken one index of the first axis at a time.
                unsafe { copy_along(rest, moved(from, i * from_step), moved(to, i * to_step)) }
            });
        }
        (shape[rank], [strides[0][rank], strides[1][rank]]) = (size, steps);
        rank += 1;
    }
    let layout = |side: usize| Layout::strided(&shape[..rank], &strides[side][..rank]);
    // SAFETY: the layouts have one shape, and reach what the axes do.
    unsafe { copy(from.with_layout(&layout(1)?), to.with_layout(&layout(0)?)) }
}

/// `x`, with its origin this many elements further on.
pub(crate) fn moved(x: RawView<'_>, offset: isize) -> RawView<'_> {
    let ptr = x.ptr().wrapping_offset(offset.wrapping_mul(x.dtype().size() as isize));
    RawView::new(ptr, x.dtype(), x.layout(), x.device())
}
