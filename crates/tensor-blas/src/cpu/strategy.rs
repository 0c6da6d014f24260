//! The choice of path and block sizes for a product, and the scratch that follows from them.
//!
//! The order of summation is fixed by the path and the depth of a block. Those depend only on the
//! sizes, types and strides of the operands and on the instruction set.

use tensor_core::DType;
use tensor_simd::l2_cache_bytes;

use super::extremes::scale_fits;
use super::kernels::{KernelSet, Kernels, Pack, TileKernel};
use super::path::Path;
use super::product::Product;

/// How much of the first-level cache one operand may take.
pub(super) const L1_SHARE: usize = 16 << 10;
/// Scratch up to this size is on the stack, so that small products borrow nothing.
pub(super) const STACK_BYTES: usize = 32 << 10;
/// The most that a thread's block of `a` takes.
pub(super) const MOST_A: usize = 1 << 20;
/// Rows that are a multiple of this many bytes apart crowd into a few sets of the cache.
pub(super) const CROWDING_STEP: isize = 2048;

/// The largest block of a product.
#[derive(Clone, Copy)]
pub(super) struct BlockSize {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

/// How a block of `a` is copied to scratch, and its type and row stride there.
#[derive(Clone, Copy)]
pub(super) struct CopyOfA {
    pub pack: Pack,
    pub dtype: DType,
    pub row_stride: usize,
}

/// How one product is computed, and how a thread's scratch is laid out for it.
#[derive(Clone, Copy)]
pub(super) struct Strategy {
    pub path: Path,
    /// The kernels that read `b`'s type.
    pub kernels: &'static Kernels,
    /// The kernels that write `c`'s type.
    pub writer: &'static Kernels,
    pub block: BlockSize,
    /// Without a copy, `a` is read in place.
    pub copy_a: Option<CopyOfA>,
    /// Whether a panel of `b` that could be read in place is better copied.
    pub copy_b: bool,
    /// The tiles, by rows, that read a whole panel of `b` where it lies.
    pub direct: &'static [TileKernel],
    /// Whether all of `b` is read in place from the first-level cache.
    small_b: bool,
    /// The row stride of the sums, if they are in scratch and not in `c`.
    pub sums_stride: Option<usize>,
    /// In a very deep product, how much of `k` is summed before the sums move to totals in f64, which
    /// have the sums' stride.
    pub run: Option<usize>,
    /// Whether the scale is out of the kernels' range.
    pub extreme_scale: bool,
    /// Where the panel of `b`, the sums and the totals start in the scratch, after the block of `a`.
    pub panel_at: usize,
    pub sums_at: usize,
    pub totals_at: usize,
    scratch_bytes: usize,
}

/// The size of the fewest equal blocks, each a multiple of `unit`, that cover `len` in `most` or less.
pub(super) fn even(len: usize, most: usize, unit: usize) -> usize {
    if len <= most {
        return len.max(1);
    }
    let most = (most - most % unit).max(unit);
    len.div_ceil(len.div_ceil(most)).next_multiple_of(unit)
}

/// A row stride for `len` elements that leaves room for whole vectors, and is an odd number of cache
/// lines so that rows spread over the cache's sets.
pub(super) fn padded(len: usize, size: usize) -> usize {
    (((len * size).div_ceil(64) | 1) * 64) >> size.ilog2()
}

/// The most rows for which `Dots` is the best path at depth `k`.
#[inline]
pub(super) fn most_dot_rows(k: usize) -> usize {
    (k / 10).clamp(4, 32)
}

/// The most rows for which it is best to read `b`, of type `dtype`, where it lies. Each further tile of
/// rows reads a panel again. That costs more if it must be widened, or if its rows are far apart and
/// only a cache line wide, as they are without AVX-512.
#[inline]
pub(super) fn most_few_rows(kernels: &Kernels, dtype: DType, packed: bool) -> usize {
    let tiles = match packed {
        true if dtype == kernels.real => 4,
        true => 2,
        false if kernels.masks => 4,
        false => 1,
    };
    tiles * kernels.direct.len()
}

/// The most rows for which streams beat panels. AVX-512's panels are wide enough to be read alone.
#[inline]
pub(super) fn most_stream_rows(kernels: &Kernels) -> usize {
    if kernels.masks { 1 } else { kernels.direct.len() }
}

/// Whether the tiles for few rows should ask for the next panel. That doubles their speed on a `b` that
/// comes from memory. With AVX-512 it slows them on one that is in cache, so there it waits for a
/// `b` that is unlikely to be.
fn fetches(kernels: &Kernels, product: &Product) -> bool {
    let [m, k, n] = product.sizes;
    let most_in_cache = match kernels.masks {
        false => 512 << 10,
        true if m > kernels.direct.len() && product.packing.is_none() => 8 << 20,
        true => 16 << 20,
    };
    k.saturating_mul(n).saturating_mul(product.b.dtype.size()) > most_in_cache
}

/// Whether `b`, of `n` columns whose rows span `b_bytes`, is long enough to be read in streams.
#[inline]
pub(super) fn is_long(kernels: &Kernels, n: usize, b_bytes: usize) -> bool {
    n >= 8 * kernels.width() && b_bytes > L1_SHARE
}

/// Whether a block of `a` is big enough, and is read often enough, to be copied if its rows crowd.
#[inline]
pub(super) fn crowding_matters(kernels: &Kernels, [rows, depth, n]: [usize; 3]) -> bool {
    rows * depth * kernels.size > L1_SHARE && n >= 512
}

/// The room for a block of `a` in the second-level cache.
#[inline]
pub(super) fn room_for_a() -> usize {
    (l2_cache_bytes() * 5 / 8).min(MOST_A)
}

/// The most rows in a block of `a`, if each takes `row_bytes`.
#[inline]
pub(super) fn most_rows(row_bytes: usize) -> usize {
    (room_for_a() / row_bytes).min(1020)
}

/// The part of a thread's scratch that the caller lends: all of it, or none if it fits on the stack.
#[inline]
pub(super) fn lent(scratch_bytes: usize) -> usize {
    if scratch_bytes <= STACK_BYTES { 0 } else { scratch_bytes }
}

impl Strategy {
    /// [`Bound`](super::bound::Bound) follows these choices over ranges of sizes, and changes with them.
    pub fn new(set: &'static KernelSet, product: &Product) -> Strategy {
        let Product { sizes: [m, k, n], a, b, packing, output, .. } = *product;
        let (kernels, writer) = (set.reading(b.dtype), set.reading(output.c.dtype));
        let (size, width, tile_rows) = (kernels.size, kernels.width(), kernels.direct.len());
        let b_rows_packed = b.strides[1] == 1;
        let b_columns_packed = packing.is_none() && b.strides[0] == 1 && (!b_rows_packed || n == 1);
        let b_bytes = k.saturating_mul(b.steps()[0].unsigned_abs());

        let path = if b_columns_packed && k >= kernels.lanes && m <= most_dot_rows(k) {
            Path::Dots
        } else if b_rows_packed && m <= most_few_rows(kernels, b.dtype, packing.is_some()) {
            let long =
                packing.is_none() && m <= most_stream_rows(kernels) && is_long(kernels, n, b_bytes);
            if long { Path::Streams } else { Path::FewRows }
        } else if a.dtype == DType::Bf16 && kernels.pairs.is_some() && m > 2 * tile_rows {
            Path::Pairs
        } else {
            Path::Panels
        };
        let depth = even(k, path.most_depth(kernels, packing.is_some()), path.depth_unit());
        let run =
            path.has_totals(kernels, k, packing.is_some()).then_some(path.blocks_in_run() * depth);
        let extreme_scale = !scale_fits(product.scale, kernels.real);
        let a_dtype = path.a_dtype(kernels);
        let a_stride = padded(depth, a_dtype.size());
        let rows = even(m, most_rows(a_stride * a_dtype.size()), tile_rows);

        let copies_a = match path {
            _ if a.dtype != a_dtype || a.strides[1] != 1 => true,
            Path::Pairs => k % 2 == 1,
            Path::Dots | Path::FewRows | Path::Streams => false,
            Path::Panels => {
                crowding_matters(kernels, [rows, depth, n]) && a.steps()[0] % CROWDING_STEP == 0
            }
        };
        let reader = set.reading(a.dtype);
        let pack = if a.dtype == a_dtype { reader.copy } else { reader.widen };

        // Streams pass over their sums so often that threads would fight for the lines where their
        // parts of `c` meet.
        let sums_apart = path == Path::Streams
            || run.is_some()
            || extreme_scale
            || output.c.dtype != kernels.real
            || output.c.strides[1] != 1
            || output.accumulate && output.activation.is_some();
        let by_strip = path.is_by_panels() && k <= depth;
        let all_columns = path.is_by_panels() && (by_strip || !sums_apart);
        let most_columns = if all_columns { n } else { path.most_columns(kernels, rows) };
        let columns = even(n, most_columns, width);
        let sums_stride = sums_apart.then(|| if by_strip { width } else { padded(columns, size) });

        // A `b` of one panel with no gaps is as compact as its copy would be.
        let is_panel = b_rows_packed && b.strides[0].unsigned_abs() <= width;
        let copy_b = b.dtype != kernels.real
            || packing.is_none() && b_bytes > L1_SHARE && m > tile_rows && !is_panel;
        let whole_panels = n.is_multiple_of(width) && packing.is_none_or(|packed| packed == width);
        let panel_at = if copies_a { rows * a_stride * a_dtype.size() } else { 0 };
        let sums_at = panel_at + path.panel_bytes(kernels, depth, whole_panels);
        let sums = rows * sums_stride.unwrap_or(0);
        let totals_at = sums_at + (sums * size).next_multiple_of(64);
        let totals_bytes = run.map_or(0, |_| (sums * size_of::<f64>()).next_multiple_of(64));
        Strategy {
            path,
            kernels,
            writer,
            block: BlockSize { rows, depth, columns },
            copy_a: copies_a.then_some(CopyOfA { pack, dtype: a_dtype, row_stride: a_stride }),
            copy_b,
            direct: match path == Path::FewRows
                && m > kernels.wide.len()
                && fetches(kernels, product)
            {
                true => kernels.fetching,
                false => kernels.direct,
            },
            small_b: b_rows_packed && b_bytes <= L1_SHARE,
            sums_stride,
            run,
            extreme_scale,
            panel_at,
            sums_at,
            totals_at,
            scratch_bytes: totals_at + totals_bytes,
        }
    }

    /// The scratch that each thread needs from the caller.
    pub fn lent_bytes(&self) -> usize {
        lent(self.scratch_bytes)
    }

    /// The rows and columns of a task, for `count` products of `[m, n]` on `threads` threads.
    pub fn task_size(&self, [m, n]: [usize; 2], count: usize, threads: usize) -> [usize; 2] {
        if threads == 1 {
            return [m, n];
        }
        let (width, tile_rows) = (self.kernels.width(), self.kernels.direct.len());
        let row_blocks = m.div_ceil(self.block.rows);
        let share_rows = |parts: usize| [m.div_ceil(parts).next_multiple_of(2), n];
        if count * row_blocks >= 8 * threads {
            return [self.block.rows, n];
        }
        // A small `b` is in every core's cache, and whole rows keep the threads' stores apart.
        if count == 1 && (row_blocks >= 2 * threads || self.small_b && m >= threads * tile_rows * 2)
        {
            return share_rows(row_blocks.next_multiple_of(threads));
        }
        // More tasks than threads let a fast thread help a slow one, but each reads `a` again, so
        // it needs several panels to spend that on.
        let least_columns = if self.copy_a.is_some() { 512 } else { (4 * width).max(64) };
        let each = match self.path {
            Path::FewRows | Path::Streams => 1,
            _ => (n / threads / least_columns).clamp(1, 4),
        };
        let (blocks, least) = (count * row_blocks, (threads * each).div_ceil(count * row_blocks));
        let parts = (least..least + threads).find(|parts| (blocks * parts).is_multiple_of(threads));
        let parts = parts.unwrap_or(least);
        if n >= parts * width * 2 || m < parts * tile_rows * 2 {
            [self.block.rows, n.div_ceil(parts).next_multiple_of(width)]
        } else {
            share_rows(row_blocks * parts)
        }
    }
}

/// The threads, up to `most`, that `count` products of these sizes can keep busy.
#[inline(always)]
pub(super) fn threads_for(
    kernels: &Kernels,
    count: usize,
    [m, k, n]: [usize; 3],
    most: usize,
) -> usize {
    // Reading an element of `b` or writing one of `c` costs about as much as a few multiplications.
    let work = [m + 3, k + 3, n].into_iter().fold(count, usize::saturating_mul);
    (work >> (14 + kernels.lanes.ilog2())).clamp(1, most)
}
