//! Plain products so small that describing them in general terms would take as long as computing them.

use std::mem::MaybeUninit;

use tensor_core::backend::RawView;
use tensor_core::{DType, Device, Result};

use super::extremes::{self, scale_fits};
use super::kernels::{KernelSet, Kernels, Tile};
use super::product::{Matrix, Output, Part, Product};
use super::strategy::{L1_SHARE, threads_for};
use crate::call::Call;

/// Proof that a call is valid, and can go straight to the tile kernels.
#[derive(Clone, Copy)]
pub(crate) struct Small {
    kernels: &'static Kernels,
    /// Whether `b` has rows of whole vectors. If not, its panels are copied.
    in_place: bool,
}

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
        let plain = options.bias.is_none()
            && options.activation.is_none()
            && options.residual.is_none()
            && scale_fits(options.scale, kernels.real);
        let on_host = [a, b, c].iter().all(|x| x.device().as_cpu().is_some());
        let fits = (k, m, n) == (inner, rows, columns) && (m | k | n) < 256 && m > 0 && n > 4;
        if !(plain && on_host && fits && a.strides()[1] == 1 && c.strides()[1] == 1) {
            return None;
        }
        let (width, down) = (kernels.width(), b.strides()[0].unsigned_abs());
        let (in_place, row_len) = match call.packing {
            Some(packed) if packed == kernels.packed_width(n) => (true, n.max(width)),
            Some(_) => return None,
            None if b.strides()[1] == 1 && n & (kernels.lanes - 1) == 0 => {
                (true, down.clamp(n, L1_SHARE))
            }
            None if m > 4 => (false, width),
            None => return None,
        };
        // With `b` in place the general path sums in the same order, so only then may the number
        // of threads decide between the two.
        let alone =
            threads_for(kernels, 1, [m, k, n], if in_place { cpu.threads() } else { 2 }) == 1;
        (alone && k * row_len * kernels.size <= L1_SHARE).then_some(Small { kernels, in_place })
    }

    /// # Safety
    /// `call` and `c` are those that it was made from, and `c` is exclusive.
    #[inline]
    pub unsafe fn run(self, call: &Call<'_>, c: RawView<'_>) -> Result<()> {
        #[inline(never)]
        unsafe fn with_copies(small: Small, call: &Call<'_>, c: RawView<'_>) {
            #[repr(align(64))]
            struct Panel(MaybeUninit<[u8; L1_SHARE]>);
            // SAFETY: `new` accepted this call, having checked that a panel of `b` fits in `L1_SHARE`.
            unsafe {
                small.panels(call, c, Some(Panel(MaybeUninit::uninit()).0.as_mut_ptr().cast()))
            }
        }
        // SAFETY: `new` accepted this call, and `in_place` says whether its panels need room.
        unsafe {
            if self.in_place { self.panels(call, c, None) } else { with_copies(self, call, c) }
        };
        Ok(())
    }

    /// # Safety
    /// As for [`Small::run`]. Unless `b` is read in place, `room` is aligned to 64 and holds a panel.
    #[inline(always)]
    unsafe fn panels(self, call: &Call<'_>, c: RawView<'_>, room: Option<*mut u8>) {
        let (a, b, kernels) = (call.a, call.b, self.kernels);
        let (m, k, n, width) = (a.shape()[0], a.shape()[1], b.shape()[1], kernels.width());
        let bytes = |stride: isize| stride.wrapping_mul(kernels.size as isize);
        let strides = call
            .packing
            .map_or([b.strides()[0], b.strides()[1]], |packed| [packed as isize, k as isize]);
        let mut tile = Tile {
            depth: k,
            a_step: bytes(a.strides()[0]),
            b_step: bytes(if room.is_some() { width as isize } else { strides[0] }),
            c_step: bytes(c.strides()[0]),
            scale: call.options.scale,
            add: call.options.accumulate,
            watch: !call.options.accumulate,
            ..Tile::EMPTY
        };
        let mut column = 0;
        while column < n {
            let columns = width.min(n - column);
            let tiles = kernels.tiles_for(columns, &mut tile);
            let ptr = b.ptr().wrapping_offset(bytes(strides[1]).wrapping_mul(column as isize));
            (tile.a, tile.b) = (a.ptr(), room.unwrap_or(ptr));
            tile.c = c.ptr().wrapping_add(column * kernels.size);
            // SAFETY: `new` checked the shapes, and that `b` has whole vectors unless it is copied.
            unsafe {
                if let Some(room) = room {
                    let to = Matrix::rows(room, kernels.real, width);
                    (kernels.widen)(Matrix { ptr, strides, ..to }, [k, columns], to);
                }
                tile.run_down(tiles, m);
            }
            column += width;
        }
        if tile.probe.is_raised() {
            // SAFETY: `c` holds the finished sums.
            unsafe { mend(call, c) };
        }
    }
}

/// # Safety
/// As for [`Small::run`], which has written `c`.
#[cold]
unsafe fn mend(call: &Call<'_>, c: RawView<'_>) {
    let sizes @ [m, _, n] = [call.a.shape()[0], call.a.shape()[1], call.b.shape()[1]];
    let [a, mut b, c] = [call.a, call.b, c].map(|x| Matrix {
        ptr: x.ptr(),
        dtype: x.dtype(),
        strides: [x.strides()[0], x.strides()[1]],
    });
    if let Some(width) = call.packing {
        b.strides = [width as isize, 1];
    }
    let (packing, scale, output) = (call.packing, call.options.scale, Output::plain(c));
    let whole = Part { rows: 0..m, columns: 0..n };
    // SAFETY: a call's operands are written, and `c` is exclusive and holds all the sums.
    unsafe { extremes::mend(&Product { sizes, a, b, packing, scale, output }, whole, c) };
}
