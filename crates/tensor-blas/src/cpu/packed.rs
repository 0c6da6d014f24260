//! The packed form of weights: panels of equal width, one after another, each a row-major matrix of
//! `k` rows. The last is padded with zeros. Where there are several, the width is a power of two.

use tensor_core::__private::{Walk, populate_pages};
use tensor_core::backend::{Backend, Layout, RawView};
use tensor_core::{Cpu, DType, Destination, Device, LazyTensor, Result, Tensor, Uninit, bail};

use super::kernels::KernelSet;
use super::product::Matrix;
use super::serial::column_at;
use crate::backend::PackedGather;

pub(crate) fn width(cpu: &Cpu, dtype: DType, n: usize) -> usize {
    KernelSet::of(cpu.isa()).reading(dtype).packed_width(n)
}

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

/// Packs the `[k, n]` that `matrix` or its transpose is, a piece at a time, and gives the panels' width too.
pub(crate) fn read(
    matrix: &LazyTensor,
    [k, n]: [usize; 2],
    transposes: bool,
    device: &Device,
) -> Result<(Tensor<u8>, usize)> {
    let (dtype, isa) = (matrix.dtype(), device.as_cpu().expect("only a CPU is passed").isa());
    let kernels = KernelSet::of(isa).reading(dtype);
    let width = kernels.packed_width(n);
    let Some(size) = bytes(dtype, [k, n], width) else {
        bail!(Overflow, "pack: {matrix} has more bytes than can be addressed");
    };
    let write = |all: RawView<'_>| {
        let to = Matrix::rows(all.ptr(), dtype, width);
        populate_pages(to.ptr, size);
        if n % width != 0 {
            // SAFETY: this is the last panel, which has the padding.
            unsafe { to.at(n / width * k, 0).ptr.write_bytes(0, k * width * dtype.size()) };
        }
        matrix.for_each_piece(device, if transposes { width } else { 1 }, &|range, piece| {
            let from = Matrix::rows(piece.as_ptr().cast_mut(), dtype, matrix.shape()[1]);
            let (from, rows, columns) =
                if transposes { (from.t(), 0..k, range) } else { (from, range, 0..n) };
            for first in columns.clone().step_by(width) {
                let part = [rows.len(), width.min(n - first)];
                let to = to.at(first / width * k + rows.start, 0);
                // SAFETY: the piece has these rows of one panel's columns, and no other piece does.
                unsafe { (kernels.copy)(from.at(0, first - columns.start), part, to) };
            }
        })
    };
    // SAFETY: the pieces cover the matrix, and the padding is zeroed.
    Ok((unsafe { Uninit::new(device, [size])?.write_with(write) }?, width))
}

/// # Safety
/// As for [`BlasKernels::gather`](crate::backend::BlasKernels::gather).
pub(crate) unsafe fn gather(cpu: &Cpu, args: &PackedGather<'_>, width: usize) -> Result<()> {
    let PackedGather { weights, shape: [k, n], indices, out } = *args;
    let (dtype, along) = (out.dtype(), out.strides()[indices.shape().len()]);
    let (column, row) =
        (Layout::strided(&[k], &[width as isize])?, Layout::strided(&[k], &[along])?);
    let walk = Walk::new(indices.shape(), [indices.strides(), out.strides()]);
    for [index, offset] in (0..walk.count()).map(|i| walk.offsets(i)) {
        // SAFETY: the walk stays within the indices and `out`, and each index names a column of a panel.
        unsafe {
            let index = column_at(indices, index, n);
            let from = weights.add((index / width * k * width + index % width) * dtype.size());
            let to = out.ptr().offset(offset * dtype.size() as isize);
            cpu.copy(
                RawView::new(from.cast_mut(), dtype, &column, out.device()),
                RawView::new(to, dtype, &row, out.device()),
            )
        }?;
    }
    Ok(())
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
