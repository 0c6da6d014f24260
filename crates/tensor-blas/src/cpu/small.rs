//! Plain products so small that describing them in general terms would take as long as computing them.

use std::mem::MaybeUninit;

use tensor_core::backend::RawView;
use tensor_core::{DType, Device, Result};

use super::extremes::{self, scale_fits};
use super::kernels::{DOT_COLUMNS, KernelSet, Kernels, Moves, SHALLOW, Tile, WideTile};
use super::product::{FEW_COLUMNS, Matrix, Output, Part, Product, TRANSPOSING_DEPTH};
use super::strategy::{L1_SHARE, STACK_BYTES, most_dot_rows, threads_for};
use crate::call::Call;
use crate::format::Packing;

/// Every size of a small product is below this power of two.
const SIZE_LIMIT: usize = 2048;
/// The most terms that a tile adds up in one run.
const MOST_DEPTH: usize = 1024;

/// Proof that a call is valid, and can go straight to the kernels.
#[derive(Clone, Copy)]
pub(crate) struct Small {
    kernels: &'static Kernels,
    way: Way,
    /// Whether the kernels can read `b` where it lies. If not, it is copied to the stack.
    in_place: bool,
}

/// The kernels that compute a product.
#[derive(Clone, Copy)]
enum Way {
    /// These read `b` by columns, and the others by rows.
    Dots,
    Tiles,
    Shallow,
}

/// Whether the device's products run on this crate's CPU kernels.
#[inline(always)]
pub(crate) fn is_native(device: &Device) -> bool {
    #[cfg(feature = "cblas")]
    if device.attachments().get::<crate::cblas::OnBlas>().is_some() {
        return false;
    }
    device.as_cpu().is_some()
}

impl Small {
    /// Anything else, and anything wrong, is left to the general path.
    #[inline(always)]
    pub fn new(call: &Call<'_>, c: RawView<'_>, device: &Device) -> Option<Small> {
        if !is_native(device) {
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
        let fits =
            (k, m, n) == (inner, rows, columns) && (m | k | n) < SIZE_LIMIT && m > 0 && n > 0;
        if !(plain && on_host && fits && a.strides()[1] == 1 && c.strides()[1] == 1) {
            return None;
        }
        // The order of summation is not the general path's, so the device's threads must not decide
        // between the two. The exception below has the same order.
        let fills_threads = |threads| threads_for(kernels, 1, [m, k, n], threads) > 1;
        let (lanes, width, &[down, across]) =
            (kernels.lanes, kernels.width(), b.strides().first_chunk()?);
        if call.packing.is_none() && k > 0 {
            let is_narrow = n <= FEW_COLUMNS.min(kernels.dots.len());
            let is_short = m <= kernels.dots.len();
            let by_dots = match down {
                1 if k >= lanes => is_narrow || is_short || m.min(n) <= most_dot_rows(k) / 2,
                1 => is_narrow && (is_short || n == 1 && k > 1 + usize::from(kernels.masks)),
                _ => is_narrow && k >= TRANSPOSING_DEPTH,
            };
            if by_dots {
                let has_room =
                    down == 1 || n * k.next_multiple_of(lanes) * kernels.size <= STACK_BYTES;
                let small = Small { kernels, way: Way::Dots, in_place: down == 1 };
                return (has_room && !fills_threads(2)).then_some(small);
            }
        }
        if call.packing.is_none() && (1..=SHALLOW).contains(&k) && (n >= 2 * lanes || k == 1) {
            // The general path sums these in the same order, unless it takes them for dot products.
            let alone = !fills_threads(if k < lanes { cpu.threads() } else { 2 });
            let has_room =
                across == 1 || k * n.next_multiple_of(lanes) * kernels.size <= STACK_BYTES;
            if alone && has_room {
                return Some(Small { kernels, way: Way::Shallow, in_place: across == 1 });
            }
        }
        let masks = kernels.masks || kernels.small_tiles_mask;
        let (in_place, row_len) = match call.packing {
            Some(Packing::Device(width)) if width == kernels.packed_width(n) => {
                (true, n.max(width))
            }
            Some(_) => return None,
            None if across == 1 && (masks || n & (lanes - 1) == 0) => {
                (true, down.unsigned_abs().min(STACK_BYTES).max(n))
            }
            None => (false, n.next_multiple_of(lanes).min(width)),
        };
        let b_bytes = k * row_len * kernels.size;
        let has_same_order =
            in_place && n > FEW_COLUMNS && (m | k | n) < 256 && b_bytes <= L1_SHARE;
        let stays_near = b_bytes <= STACK_BYTES || in_place && m <= kernels.direct.len();
        let alone = !fills_threads(if has_same_order { cpu.threads() } else { 2 });
        (alone && stays_near && k <= MOST_DEPTH).then_some(Small {
            kernels,
            way: Way::Tiles,
            in_place,
        })
    }

    /// # Safety
    /// `call` and `c` are those that it was made from, and `c` is exclusive.
    #[inline]
    pub unsafe fn run(self, call: &Call<'_>, c: RawView<'_>) -> Result<()> {
        #[inline(never)]
        unsafe fn with_copies(small: Small, call: &Call<'_>, c: RawView<'_>) {
            #[repr(align(64))]
            struct Room(MaybeUninit<[u8; STACK_BYTES]>);
            let mut room = Room(MaybeUninit::uninit());
            // SAFETY: `new` accepted this call, having checked that its copy fits in `STACK_BYTES`.
            unsafe { small.multiply(call, c, Some(room.0.as_mut_ptr().cast())) }
        }
        // SAFETY: `new` accepted this call, and `in_place` says whether `b` needs room.
        unsafe {
            if self.in_place { self.multiply(call, c, None) } else { with_copies(self, call, c) }
        };
        Ok(())
    }

    /// # Safety
    /// As for [`Small::run`]. Unless `b` is read in place, `room` is aligned to 64 and has `STACK_BYTES`.
    #[inline(always)]
    unsafe fn multiply(self, call: &Call<'_>, c: RawView<'_>, room: Option<*mut u8>) {
        let mut tile = Tile {
            depth: call.a.shape()[1],
            a: call.a.ptr(),
            a_step: self.bytes(call.a.strides()[0]),
            c: c.ptr(),
            c_step: self.bytes(c.strides()[0]),
            scale: call.options.scale,
            add: call.options.accumulate,
            watch: !call.options.accumulate,
            ..Tile::EMPTY
        };
        // SAFETY: the tile describes this call's `a` and `c`, and `new` chose the kernels. Once they
        // have run, `c` holds the finished sums.
        unsafe {
            match self.way {
                Way::Dots => self.dots(call, &mut tile, room),
                Way::Tiles => self.panels(call, &mut tile, room),
                Way::Shallow => self.shallow(call, &mut tile, room),
            }
            if tile.probe.is_raised() {
                mend(call, c);
            }
        }
    }

    #[inline(always)]
    fn bytes(self, stride: isize) -> isize {
        stride.wrapping_mul(self.kernels.size as isize)
    }

    /// Runs the tiles down each panel of `b`.
    ///
    /// # Safety
    /// As for [`Small::multiply`], which made `tile`.
    #[inline(always)]
    unsafe fn panels(self, call: &Call<'_>, tile: &mut Tile, room: Option<*mut u8>) {
        let (b, kernels, (a, c)) = (call.b, self.kernels, (tile.a, tile.c));
        let (m, k, n, width) = (call.a.shape()[0], tile.depth, b.shape()[1], kernels.width());
        let strides = Packing::number(call.packing)
            .map_or([b.strides()[0], b.strides()[1]], |packed| [packed as isize, k as isize]);
        let copy = room.map(|room| Matrix::rows(room, kernels.real, kernels.packed_width(n)));
        let mut column = 0;
        // A single tile crosses all the whole panels in one call, even if the rest has to be copied.
        if n >= 2 * width
            && (room.is_none() || strides[1] == 1)
            && let Some(&kernel) = kernels.direct.get(m - 1)
        {
            tile.b_step = self.bytes(strides[0]);
            let next = |stride: isize| self.bytes(stride).wrapping_mul(width as isize);
            (tile.b, tile.b_panel, tile.last) = (b.ptr(), next(strides[1]), kernels.lanes);
            let wide = kernels.wide.get(m - 1).copied();
            for WideTile { kernel, panels } in
                wide.into_iter().chain([WideTile { kernel, panels: 1 }])
            {
                tile.repeat = (n - column) >> (width * panels).ilog2();
                tile.moves = Moves {
                    a: 0,
                    b: tile.b_panel.wrapping_mul(panels as isize),
                    c: next(panels as isize),
                };
                column += tile.repeat * panels * width;
                if tile.repeat > 0 {
                    // SAFETY: the kernel is as tall as `a`, and its repeats cover whole panels of `b`.
                    unsafe { kernel(tile) };
                }
            }
        }
        tile.b_step = self.bytes(copy.map_or(strides[0], |copy| copy.strides[0]));
        while column < n {
            let columns = width.min(n - column);
            let tiles = match room.is_none() && call.packing.is_none() {
                true => kernels.tiles_in_place(columns, tile),
                false => kernels.tiles_for(columns, tile),
            };
            let ptr = b.ptr().wrapping_offset(self.bytes(strides[1]).wrapping_mul(column as isize));
            (tile.a, tile.b) = (a, room.unwrap_or(ptr));
            tile.c = c.wrapping_add(column * kernels.size);
            // SAFETY: `new` checked the shapes, and that `b` is copied unless the tiles can read it.
            unsafe {
                if let Some(to) = copy {
                    (kernels.widen)(Matrix { ptr, strides, ..to }, [k, columns], to);
                }
                tile.run_down(tiles, m);
            }
            column += width;
        }
    }

    /// # Safety
    /// As for [`Small::multiply`], which made `tile`.
    #[inline(always)]
    unsafe fn shallow(self, call: &Call<'_>, tile: &mut Tile, room: Option<*mut u8>) {
        let (b, kernels, n) = (call.b, self.kernels, call.b.shape()[1]);
        let mut rows =
            Matrix { ptr: b.ptr(), dtype: kernels.real, strides: [b.strides()[0], b.strides()[1]] };
        if let Some(room) = room {
            let to = Matrix::rows(room, kernels.real, n.next_multiple_of(kernels.lanes));
            // SAFETY: `new` checked that the room holds each row of `b` in whole vectors.
            unsafe { (kernels.widen)(rows, [tile.depth, n], to) };
            rows = to;
        }
        (tile.b, tile.b_step, tile.last, tile.repeat) =
            (rows.ptr, self.bytes(rows.strides[0]), n, call.a.shape()[0]);
        // One number times a packed column is written as one row, and not as many of one element.
        if (tile.depth, n) == (1, 1) && [tile.a_step, tile.c_step] == [self.bytes(1); 2] {
            (tile.a, tile.b, tile.last, tile.repeat) = (tile.b, tile.a, tile.repeat, 1);
        }
        // SAFETY: `new` checked the shapes and the depth, and the columns of `b` are adjacent.
        unsafe { (kernels.shallow)(tile) };
    }

    /// Runs dot kernels, together as tall as the shorter side of the result, along the longer side.
    ///
    /// # Safety
    /// As for [`Small::multiply`], which made `tile`.
    #[inline(always)]
    unsafe fn dots(self, call: &Call<'_>, tile: &mut Tile, room: Option<*mut u8>) {
        let (b, kernels) = (call.b, self.kernels);
        let (mut few, k, mut many) = (call.a.shape()[0], tile.depth, b.shape()[1]);
        let strides = [b.strides()[1], b.strides()[0]];
        let mut columns = Matrix { ptr: b.ptr(), dtype: kernels.real, strides };
        if let Some(room) = room {
            let to = Matrix::rows(room, kernels.real, k.next_multiple_of(kernels.lanes));
            // SAFETY: `new` checked that the room holds each column of `b` in whole vectors.
            unsafe { (kernels.widen)(columns, [many, k], to) };
            columns = to;
        }
        (tile.b, tile.b_step, tile.c_column) =
            (columns.ptr, self.bytes(columns.strides[0]), self.bytes(1));
        if few > many {
            (few, many) = (many, few);
            (tile.a, tile.a_step, tile.b, tile.b_step) = (tile.b, tile.b_step, tile.a, tile.a_step);
            (tile.c_step, tile.c_column) = (tile.c_column, tile.c_step);
        }
        let across = |step: isize| step.wrapping_mul(DOT_COLUMNS as isize);
        tile.moves = Moves { a: 0, b: across(tile.b_step), c: across(tile.c_column) };
        let (b, mut c) = (tile.b, tile.c);
        while few > 0 {
            let rows = few.min(kernels.dots.len());
            for (last, repeat) in [(DOT_COLUMNS, many / DOT_COLUMNS), (many % DOT_COLUMNS, 1)] {
                if last > 0 && repeat > 0 {
                    (tile.last, tile.repeat) = (last, repeat);
                    // SAFETY: both operands are adjacent along the depth, `a` has these rows left, the
                    // repeats add up to `many` columns, and each call leaves the pointers at the next one.
                    unsafe { kernels.dots[rows - 1](tile) };
                }
            }
            let down = Moves::down(tile, rows);
            c = c.wrapping_offset(down.c);
            (tile.a, tile.b, tile.c, few) = (tile.a.wrapping_offset(down.a), b, c, few - rows);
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
    let packing = Packing::number(call.packing);
    if let Some(width) = packing {
        b.strides = [width as isize, 1];
    }
    let (scale, output) = (call.options.scale, Output::plain(c));
    let whole = Part { rows: 0..m, columns: 0..n };
    // SAFETY: a call's operands are written, and `c` is exclusive and holds all the sums.
    unsafe { extremes::mend(&Product { sizes, a, b, packing, scale, output }, whole, c) };
}
