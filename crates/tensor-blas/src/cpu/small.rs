//! Plain products so small that describing them in general terms would take as long as computing them.

use tensor_core::backend::RawView;
use tensor_core::{DType, Device, Result};

use super::blocks::down_rows;
use super::kernels::{KernelSet, Kernels, Tile};
use super::strategy::{L1_SHARE, threads_for};
use crate::call::Call;

/// Proof that a call is valid, and can go straight to the tile kernels with its operands in place.
#[derive(Clone, Copy)]
pub(crate) struct Small(&'static Kernels);

impl Small {
    /// Anything else, and anything wrong, is left to the general path.
    #[inline]
    pub fn new(call: &Call<'_>, c: RawView<'_>, device: &Device) -> Option<Small> {
        #[cfg(feature = "cblas")]
        if device.attachments().get::<crate::cblas::OnBlas>().is_some() {
            return None;
        }
        let (a, b, options, cpu) = (call.a, call.b, call.options, device.as_cpu()?);
        let (&[m, k], &[inner, n], &[rows, columns]) = (a.shape(), b.shape(), c.shape()) else {
            return None;
        };
        if !matches!((a.dtype(), b.dtype()), (DType::F32, DType::F32) | (DType::F64, DType::F64)) {
            return None;
        }
        let kernels = KernelSet::of(cpu.isa()).reading(a.dtype());
        let b_stride = call.packing.map_or(b.strides()[0].unsigned_abs(), |_| kernels.width());
        let fits = (k, m, n) == (inner, rows, columns)
            && (m | k | n | b_stride) < 256
            && n > 4
            && k * b_stride.max(n) * kernels.size <= L1_SHARE
            && c.strides()[1] == 1
            && match call.packing {
                Some(width) => width == kernels.packed_width(n),
                None => b.strides()[1] == 1 && n & (kernels.lanes - 1) == 0,
            };
        let plain =
            options.bias.is_none() && options.activation.is_none() && options.residual.is_none();
        let on_host = [a, b, c].iter().all(|x| x.device().as_cpu().is_some());
        let alone = || threads_for(kernels, 1, [m, k, n], cpu.threads()) == 1;
        (fits && plain && on_host && m > 0 && alone()).then_some(Small(kernels))
    }

    /// # Safety
    /// `call` and `c` are those that it was made from, and `c` is exclusive.
    #[inline]
    pub unsafe fn run(self, call: &Call<'_>, c: RawView<'_>) -> Result<()> {
        let (a, b, kernels) = (call.a, call.b, self.0);
        let (m, k, n) = (a.shape()[0], a.shape()[1], b.shape()[1]);
        let bytes = |stride: isize| stride.wrapping_mul(kernels.size as isize);
        let (b_stride, next_column) = match call.packing {
            Some(width) => (width as isize, k),
            None => (b.strides()[0], 1),
        };
        let mut tile = Tile {
            depth: k,
            a_steps: [bytes(a.strides()[0]), bytes(a.strides()[1])],
            b_step: bytes(b_stride),
            c_step: bytes(c.strides()[0]),
            scale: call.options.scale,
            add: call.options.accumulate,
            ..Tile::EMPTY
        };
        let mut column = 0;
        while column < n {
            let tiles = kernels.tiles_for(kernels.width().min(n - column), &mut tile);
            tile.a = a.ptr();
            tile.b = b.ptr().wrapping_add(column * next_column * kernels.size);
            tile.c = c.ptr().wrapping_add(column * kernels.size);
            // SAFETY: `new` checked the shapes, and that `b` can be read in whole vectors.
            unsafe { down_rows(tiles, &mut tile, m) };
            column += kernels.width();
        }
        Ok(())
    }
}
