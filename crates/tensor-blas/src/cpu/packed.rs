//! The packed form of weights: panels of equal width, one after another, each a row-major matrix of
//! `k` rows. The last is padded with zeros. Where there are several, the width is a power of two.

use tensor_core::backend::{Backend, Layout, RawView};
use tensor_core::{Cpu, DType, Result};

use super::kernels::KernelSet;
use super::product::Matrix;

pub(crate) fn bytes(dtype: DType, [k, n]: [usize; 2], width: usize) -> Option<usize> {
    n.checked_next_multiple_of(width)?.checked_mul(k)?.checked_mul(dtype.size())
}

/// # Safety
/// As for [`BlasKernels::pack`](crate::backend::BlasKernels::pack), with the [`bytes`] of this width,
/// which is a whole number of the processor's vectors.
pub(crate) unsafe fn pack(cpu: &Cpu, from: RawView<'_>, width: usize, to: *mut u8) {
    let ([k, n], strides) = ([0, 1].map(|i| from.shape()[i]), [0, 1].map(|i| from.strides()[i]));
    let from = Matrix { ptr: from.ptr(), dtype: from.dtype(), strides };
    let to = Matrix { ptr: to, strides: [width as isize, 1], ..from };
    let copy = KernelSet::of(cpu.isa()).reading(from.dtype).copy;
    let panels = if k == 0 { 0 } else { n.div_ceil(width) };
    cpu.parallel_ranges(panels, (1 << 16) / k.saturating_mul(width).max(1), &|panels| {
        for index in panels {
            let (panel, columns) = (to.at(index * k, 0), width.min(n - index * width));
            // SAFETY: the panel is inside `to`, and no other task has it.
            unsafe {
                if columns < width {
                    panel.ptr.write_bytes(0, k * width * from.dtype.size());
                }
                copy(from.at(0, index * width), [k, columns], panel);
            }
        }
    });
}

/// # Safety
/// As for [`BlasKernels::unpack`](crate::backend::BlasKernels::unpack).
pub(crate) unsafe fn unpack(
    cpu: &Cpu,
    from: *const u8,
    width: usize,
    to: RawView<'_>,
) -> Result<()> {
    let (dtype, k, n) = (to.dtype(), to.shape()[0], to.shape()[1]);
    let at = |ptr: *mut u8, offset: isize| ptr.wrapping_offset(offset * dtype.size() as isize);
    for first in (0..n).step_by(width) {
        let shape = [k, width.min(n - first)];
        let [panel, columns] =
            [&[width as isize, 1], to.strides()].map(|x| Layout::strided(&shape, x));
        let (start, end) = (
            at(from.cast_mut(), (first * k) as isize),
            at(to.ptr(), first as isize * to.strides()[1]),
        );
        // SAFETY: the source is one written panel without its padding, and the destination is that
        // panel's columns of `to`, which is exclusive.
        unsafe {
            cpu.copy(
                RawView::new(start, dtype, &panel?, to.device()),
                RawView::new(end, dtype, &columns?, to.device()),
            )
        }?;
    }
    Ok(())
}
