//! Copies within one device.

use cudarc::driver::sys;
use tensor_core::__private::Walk;
use tensor_core::Result;
use tensor_core::backend::RawView;

use crate::Cuda;
use crate::params::{Axes, Elements, blocks_for};
use crate::source::Source;

pub(crate) static SOURCE: Source = Source::new("copy.cu", include_str!("copy.cu"));

/// The side of a tile in `transpose`.
const TILE: usize = 32;

/// # Safety
/// Both operands are on `cuda` and have one shape, which is not empty. `from` is written, and `to`
/// overlaps neither itself nor `from`.
pub(crate) unsafe fn copy(cuda: &Cuda, from: RawView<'_>, to: RawView<'_>) -> Result<()> {
    let walk = Walk::unordered(to.shape(), [to.strides(), from.strides()]);
    let (axes, same_type) = (walk.axes(), from.dtype() == to.dtype());
    let (target, source) = (Elements::of(to), Elements::of(from));
    if same_type && matches!(axes, [(_, [1, 1])]) {
        let (bytes, to, from) = (walk.count() * to.dtype().size(), to.ptr(), from.ptr());
        // SAFETY: the walk has one axis with steps of 1, so each side is exactly these packed bytes.
        return cuda.enqueue("copy", |stream| unsafe {
            sys::cuMemcpyDtoDAsync_v2(to as u64, from as u64, bytes, stream).result()
        });
    }
    let packed_in = |side: usize, axis: usize| {
        let (size, steps) = axes[axis];
        steps[side] == 1 && size >= TILE / 2
    };
    if same_type
        && packed_in(0, 0)
        && let Some(across) = (1..axes.len()).find(|&axis| packed_in(1, axis))
    {
        let plane = Axes::new([axes[0], axes[across]]);
        let others = Axes::new((1..axes.len()).filter(|&i| i != across).map(|i| axes[i]));
        let ((columns, _), (rows, _)) = (axes[0], axes[across]);
        let tiles = columns.div_ceil(TILE) * rows.div_ceil(TILE) * others.count();
        // SAFETY: these are `transpose`'s parameters, and the two sets of axes together reach exactly the
        // operands' elements.
        return unsafe {
            cuda.launch("copy", &SOURCE, "transpose", tiles, [&target, &source, &plane, &others])
        };
    }
    let blocks = blocks_for(walk.count());
    // SAFETY: these are `copy`'s parameters, and the walk reaches exactly the operands' elements.
    unsafe { cuda.launch("copy", &SOURCE, "copy", blocks, [&target, &source, &Axes::of(&walk)]) }
}
