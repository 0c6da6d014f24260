//! Moving memory in the widest units that its layout allows.

use tensor_core::__private::Walk;
use tensor_core::backend::RawView;

use crate::params::{Axes, blocks_for};

/// The units that a thread takes, as in `units.cuh`.
const TOGETHER: usize = 4;
/// The most bytes that one instruction moves.
const WIDEST: usize = 16;

/// A walk over the units of a destination and a source, which are its first two operands.
#[derive(Debug)]
pub struct Units<const N: usize> {
    /// The strides of those two are in bytes. Those of any other stay in its elements.
    pub axes: Axes<N>,
    /// The size of a unit.
    pub bytes: u32,
}

impl<const N: usize> Units<N> {
    /// The two views have one type. The kernel may add any multiple of `jump` elements to a place in `from`.
    pub fn new(walk: &Walk<N>, to: RawView<'_>, from: RawView<'_>, jump: isize) -> Self {
        let (size, axes) = (to.dtype().size(), walk.axes());
        let (len, steps) = axes[0];
        let is_run = steps[..2] == [1, 1] && steps[2..].iter().all(|&step| step == 0);
        let strides = axes[1..].iter().flat_map(|(_, strides)| &strides[..2]).chain([&jump]);
        let all = strides.fold(len, |all, &stride| all | stride as usize).wrapping_mul(size);
        let aligned = 1 << (all | to.ptr().addr() | from.ptr().addr() | WIDEST).trailing_zeros();
        let bytes = if is_run { aligned } else { size };
        let in_units = axes.iter().enumerate().map(|(axis, &(len, mut strides))| {
            let unit = if axis == 0 { bytes } else { size };
            strides[..2].iter_mut().for_each(|stride| *stride *= unit as isize);
            (len / (unit / size), strides)
        });
        Units { axes: Axes::new(in_units), bytes: bytes as u32 }
    }

    /// The blocks that give each thread its units.
    pub fn blocks(&self) -> usize {
        blocks_for(self.axes.count().div_ceil(TOGETHER))
    }
}
