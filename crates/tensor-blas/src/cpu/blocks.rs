//! The loops around the kernels, on one thread.
//!
//! A block of `a` stays in the second-level cache while the panels of `b` pass by. Each panel meets
//! every tile of the block's rows, and the next one is prefetched meanwhile. So `b` is never packed
//! as a whole: where a panel is better copied, the first tile copies it as it multiplies.

use std::mem::MaybeUninit;
use std::ops::Range;

use tensor_core::DType;

use super::extremes;
use super::kernels::{Ahead, DOT_COLUMNS, LeastExponent, Probe, STREAMS, Tile, TileKernel};
use super::product::{Matrix, Output, Product};
use super::strategy::{Path, STACK_BYTES, Strategy};

/// Computes the rows and columns of `part`, whose first column is a multiple of a panel's width.
///
/// # Safety
/// `strategy` was made for a product that differs from this one in addresses alone. The operands are
/// written. That part of `c` is exclusive, and so is `scratch`, which is aligned to 64 and has the
/// strategy's `lent_bytes`.
pub(super) unsafe fn multiply(
    strategy: &Strategy,
    product: &Product,
    part: [Range<usize>; 2],
    scratch: *mut u8,
) {
    #[repr(align(64))]
    struct Stack(MaybeUninit<[u8; STACK_BYTES]>);
    let mut stack = Stack(MaybeUninit::uninit());
    let scratch = if strategy.lent_bytes() == 0 { stack.0.as_mut_ptr().cast() } else { scratch };
    let ([height, depth, breadth], k) = (strategy.block, product.sizes[1]);
    for rows in pieces(part[0].clone(), height) {
        for columns in pieces(part[1].clone(), breadth) {
            // With `k` zero there is still one block, which writes the zeros.
            for inner in pieces(0..k.max(1), depth) {
                let (rows, inner) = (rows.clone(), inner.start..inner.end.min(k));
                let block =
                    Block { strategy, product, rows, inner, columns: columns.clone(), scratch };
                // SAFETY: the caller's promise.
                unsafe { block.run() };
            }
        }
    }
}

#[inline]
pub(super) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start + size);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// Runs tiles down `rows` rows. `tiles[i]` has `i + 1` rows. A short last tile would wait on its
/// few sums, so the last two share their rows evenly.
///
/// # Safety
/// `tile` meets its contract for that many rows.
#[inline]
pub(super) unsafe fn down_rows(tiles: &[TileKernel], tile: &mut Tile, rows: usize) {
    // Division by a constant is several times quicker.
    let (mut whole, mut rest) = match tiles.len() {
        6 => (rows / 6, rows % 6),
        8 => (rows / 8, rows % 8),
        3 => (rows / 3, rows % 3),
        4 => (rows / 4, rows % 4),
        most => (rows / most, rows % most),
    };
    let mut shared = 0;
    if whole > 0 && rest > 0 && 2 * rest <= tiles.len() {
        (whole, shared) = (whole - 1, (tiles.len() + rest).div_ceil(2));
        rest = tiles.len() + rest - shared;
    }
    for (height, repeat) in [(tiles.len(), whole), (shared, 1), (rest, 1)] {
        if height > 0 && repeat > 0 {
            let down = |step: isize| step.wrapping_mul(height as isize);
            (tile.repeat, tile.moves) = (repeat, [down(tile.a_step), 0, down(tile.c_step)]);
            // SAFETY: the caller's promise; each kernel leaves the tile at the next row.
            unsafe { tiles[height - 1](tile) };
        }
    }
}

/// One block of a part. Its `unsafe` methods all rely on the contract of [`multiply`].
struct Block<'a> {
    strategy: &'a Strategy,
    product: &'a Product,
    rows: Range<usize>,
    inner: Range<usize>,
    columns: Range<usize>,
    scratch: *mut u8,
}

impl Block<'_> {
    unsafe fn run(&self) {
        let Block { strategy, product, .. } = *self;
        let mut a = product.a.at(self.rows.start, self.inner.start);
        if let Some((pack, dtype, stride)) = strategy.pack_a {
            let packed = Matrix { ptr: self.scratch, dtype, strides: [stride as isize, 1] };
            // SAFETY: the scratch starts with room for a block of `a`.
            unsafe { pack(a, [self.rows.len(), self.inner.len()], packed) };
            a = packed;
        }
        let least_in_a = match &strategy.kernels.pairs {
            // SAFETY: on this path the block of `a` is bf16 in packed rows.
            Some(pairs) if strategy.path == Path::Pairs => unsafe {
                (pairs.search)(a, [self.rows.len(), self.inner.len()])
            },
            _ => LeastExponent::default(),
        };
        let adds_to_c = strategy.sums_stride.is_none() && product.output.accumulate;
        let starts_run = strategy.run.is_some_and(|run| self.inner.start.is_multiple_of(run));
        let mut tile = Tile {
            depth: self.inner.len(),
            a_step: a.steps()[0],
            c_step: self.sums(self.columns.start).steps()[0],
            scale: product.scale,
            add: self.inner.start > 0 && !starts_run || adds_to_c,
            // A sum cannot be done again once it has replaced what `c` held.
            watch: self.is_last() && !adds_to_c,
            ..Tile::EMPTY
        };
        // SAFETY: the block is inside the part.
        unsafe {
            match strategy.path {
                Path::Panels | Path::Pairs => {
                    tile.fetch_c = true;
                    for strip in pieces(self.columns.clone(), self.panel_width()) {
                        self.panel(&mut tile, a, least_in_a, strip.clone());
                        self.finish(&mut tile, strip);
                    }
                    return;
                }
                Path::FewRows | Path::Streams => self.few_rows(&mut tile, a),
                Path::Dots => self.dots(&mut tile, a),
            }
            self.finish(&mut tile, self.columns.clone());
        }
    }

    fn is_last(&self) -> bool {
        self.inner.end == self.product.sizes[1]
    }

    /// Weights that were packed for a narrower instruction set are taken a panel at a time.
    fn panel_width(&self) -> usize {
        self.strategy.kernels.width().min(self.product.packing.unwrap_or(usize::MAX))
    }

    /// Where the sums of the block's rows are, from `column` on.
    #[inline]
    fn sums(&self, column: usize) -> Matrix {
        let Some(stride) = self.strategy.sums_stride else {
            return self.product.output.c.at(self.rows.start, column);
        };
        let ptr = self.scratch.wrapping_add(self.strategy.sums_at);
        let sums = Matrix { ptr, dtype: self.strategy.kernels.real, strides: [stride as isize, 1] };
        // Where a strip is finished at once, each one uses the same memory.
        sums.at(0, if stride < self.columns.len() { 0 } else { column - self.columns.start })
    }

    /// After the last block of sums, mends any that overflowed, applies the epilogue and stores them.
    #[inline]
    unsafe fn finish(&self, tile: &mut Tile, columns: Range<usize>) {
        let Block { strategy, product, .. } = *self;
        if let Some(run) = strategy.run
            && (self.is_last() || self.inner.end.is_multiple_of(run))
        {
            // SAFETY: the block's sums of these columns are written.
            unsafe { self.end_run(columns.clone(), self.inner.start < run) };
        }
        // The probe sees neither totals nor what dot kernels add across blocks.
        let unseen = strategy.run.is_some() || strategy.path == Path::Dots && self.inner.start > 0;
        if tile.watch && (tile.probe.is_raised() || unseen || strategy.extreme_scale) {
            tile.probe = Probe::CLEAR;
            let sums = self.sums(columns.start);
            // SAFETY: these sums are complete, and are ours.
            unsafe { extremes::mend(product, [self.rows.clone(), columns.clone()], sums) };
        }
        let (output, apart) = (&product.output, strategy.sums_stride.is_some());
        if self.is_last() && (apart || output.has_epilogue()) {
            let here = output.map(|x| x.at(self.rows.start, columns.start));
            let here = Output { accumulate: apart && output.accumulate, ..here };
            let size = [self.rows.len(), columns.len()];
            // SAFETY: these sums are complete, and this part of the output is ours.
            unsafe { (self.strategy.writer.finish)(self.sums(columns.start), size, &here) };
        }
    }

    /// Adds the sums to the totals. After the last block, the totals become the sums.
    #[cold]
    unsafe fn end_run(&self, columns: Range<usize>, is_first: bool) {
        let sums = self.sums(self.columns.start);
        let ptr = self.scratch.wrapping_add(self.strategy.totals_at);
        let totals = Matrix { ptr, dtype: DType::F64, ..sums };
        for row in 0..self.rows.len() {
            for column in columns.clone().map(|column| column - self.columns.start) {
                let (sum, total) = (sums.at(row, column), totals.at(row, column));
                // SAFETY: the scratch has a total for each sum, which the first run writes.
                unsafe {
                    let so_far = sum.read() + if is_first { 0.0 } else { total.read() };
                    (if self.is_last() { sum } else { total }).write(so_far);
                }
            }
        }
    }

    /// The panel after the one that ends at `column`, to be fetched during `tiles` tiles.
    #[inline]
    fn ahead(&self, column: usize, tiles: usize, depth: usize) -> Ahead {
        let (row, column) = match column < self.columns.end {
            true => (self.inner.start, column),
            false => (self.inner.end, self.columns.start),
        };
        let size = [
            self.inner.len().min(self.product.sizes[1] - row),
            self.panel_width().min(self.columns.end - column),
        ];
        Ahead::new(self.product.b_at(row, column), size, tiles, depth)
    }

    /// Multiplies the block of `a` by one panel of `b`. Only the path for pairs reads `least_in_a`.
    unsafe fn panel(
        &self,
        tile: &mut Tile,
        a: Matrix,
        least_in_a: LeastExponent,
        strip: Range<usize>,
    ) {
        let (kernels, depth) = (self.strategy.kernels, self.inner.len());
        let (mut rows, tile_rows, width) = (self.rows.len(), kernels.direct.len(), kernels.width());
        let mut b = self.product.b_at(self.inner.start, strip.start);
        let mut tiles = kernels.tiles_for(strip.len(), tile);
        let vectors = strip.len().next_multiple_of(kernels.lanes);
        let in_vectors = b.strides[1] == 1
            && (vectors == strip.len() || self.product.packing.is_some_and(|room| vectors <= room));
        let ptr = self.scratch.wrapping_add(self.strategy.panel_at);
        let copy = Matrix { ptr, dtype: kernels.real, strides: [width as isize, 1] };
        (tile.a, tile.c) = (a.ptr, self.sums(strip.start).ptr);
        // SAFETY: `b` is read in place only where it has whole vectors, and the scratch has room for
        // a panel, which is written before it is read.
        unsafe {
            if let (Path::Pairs, Some(pairs)) = (self.strategy.path, &kernels.pairs) {
                if !in_vectors {
                    let staged = Matrix { dtype: b.dtype, ..copy }.at(depth.next_multiple_of(2), 0);
                    (kernels.copy)(b, [depth, strip.len()], staged);
                    b = staged;
                }
                let least = [least_in_a, (pairs.interleave)(b, [depth, vectors], copy)];
                (b, tiles) = (copy, pairs.tiles_for(vectors / kernels.lanes, least));
                tile.depth = depth.div_ceil(2);
            }
            // With few tiles, the next panel would have to be asked for in bursts that stall them. The
            // copying tile then asks for it row by row, or the processor's own prefetcher does.
            // Otherwise it asks for its own later rows, which some strides push out of the cache again.
            let count = rows.div_ceil(tiles.len());
            let few = count <= 3;
            tile.ahead =
                if few { Ahead::NOTHING } else { self.ahead(strip.end, count, tile.depth) };
            tile.b_panel =
                if few { (width * b.dtype.size()) as isize } else { b.steps()[0].wrapping_mul(16) };
            if self.strategy.path == Path::Pairs || in_vectors && !self.strategy.copy_b {
                // The panel is ready.
            } else if in_vectors && vectors == width && rows >= tile_rows {
                let down = |step: isize| step.wrapping_mul(tile_rows as isize);
                (tile.b, tile.b_step, tile.copy) = (b.ptr, b.steps()[0], copy.ptr);
                (tile.repeat, tile.moves) = (1, [down(tile.a_step), 0, down(tile.c_step)]);
                (kernels.copying)(tile);
                (b, rows) = (copy, rows - tile_rows);
            } else {
                (kernels.widen)(b, [depth, strip.len()], copy);
                b = copy;
            }
            (tile.b, tile.b_step) = (b.ptr, b.steps()[0]);
            down_rows(tiles, tile, rows);
        }
    }

    unsafe fn few_rows(&self, tile: &mut Tile, a: Matrix) {
        let width = self.strategy.kernels.width();
        let in_panels = self.product.packing.is_none_or(|packed| packed == width);
        let panels = if in_panels { self.columns.len() >> width.ilog2() } else { 0 };
        let (b, add) = (self.product.b_at(self.inner.start, self.columns.start), tile.add);
        // SAFETY: these panels are whole, and they and the strips are inside the block.
        unsafe {
            match self.strategy.path {
                _ if panels == 0 => {}
                Path::Streams => self.streams(tile, a, b, panels),
                _ => self.across(tile, a.ptr, b, panels),
            }
            (tile.depth, tile.a_step, tile.add) = (self.inner.len(), a.steps()[0], add);
            for strip in
                pieces(self.columns.start + panels * width..self.columns.end, self.panel_width())
            {
                self.panel(tile, a, LeastExponent::default(), strip);
            }
        }
    }

    /// Each sweep takes one row of `b` from each of several equal parts of the block, so that where
    /// the rows follow one another in memory, `b` is read as a few long streams.
    unsafe fn streams(&self, tile: &mut Tile, a: Matrix, b: Matrix, panels: usize) {
        const MOST: usize = 8;
        let (rows, size) = (self.rows.len(), self.strategy.kernels.size);
        let streams = if rows == 1 { STREAMS } else { MOST };
        let (part, rest) = (self.inner.len() / streams, self.inner.len() % streams);
        let sweeps = (0..part).map(|first| (first, part, streams));
        // The elements of `a` for one sweep, side by side. There is room for a tile's rows of f64.
        let mut chosen = [0u64; 8 * MOST];
        let (singles, doubles) = (chosen.as_mut_ptr().cast::<u32>(), chosen.as_mut_ptr());
        tile.a_step = (MOST * size) as isize;
        let watch = tile.watch;
        for (first, apart, count) in sweeps.chain((rest > 0).then_some((part * streams, 1, rest))) {
            // SAFETY: these rows of `b` and columns of `a` are inside the block.
            unsafe {
                for row in 0..rows {
                    for i in 0..count {
                        let from = a.at(row, first + i * apart).ptr;
                        match size {
                            4 => singles.add(row * MOST + i).write(*from.cast()),
                            _ => doubles.add(row * MOST + i).write(*from.cast()),
                        }
                    }
                }
                tile.depth = count;
                tile.watch = watch && first + (count - 1) * apart + 1 == self.inner.len();
                let spread =
                    Matrix { strides: [b.strides[0] * apart as isize, 1], ..b.at(first, 0) };
                self.across(tile, doubles.cast(), spread, panels);
            }
            tile.add = true;
        }
    }

    /// Runs one tile of rows across whole panels, several at a time.
    unsafe fn across(&self, tile: &mut Tile, a: *const u8, b: Matrix, mut panels: usize) {
        let (kernels, rows) = (self.strategy.kernels, self.rows.len());
        let (width, packed) = (kernels.width(), self.product.packing.is_some());
        (tile.a, tile.b, tile.c) = (a, b.ptr, self.sums(self.columns.start).ptr);
        (tile.b_step, tile.last) = (b.steps()[0], kernels.lanes);
        tile.b_panel =
            (width * b.dtype.size() * if packed { self.product.sizes[1] } else { 1 }) as isize;
        let first = match rows == 1 && tile.depth == STREAMS && !packed {
            true => Some((kernels.streams, 1)),
            false => kernels.wide.get(rows - 1).copied(),
        };
        for (kernel, at_once) in first.into_iter().chain([(kernels.direct[rows - 1], 1)]) {
            tile.repeat = panels >> at_once.ilog2();
            tile.moves =
                [0, tile.b_panel * at_once as isize, (at_once * width * kernels.size) as isize];
            if tile.repeat > 0 {
                panels -= tile.repeat * at_once;
                // SAFETY: the caller passes whole panels inside the block.
                unsafe { kernel(tile) };
            }
        }
    }

    /// A tile takes one column from each quarter of the block, so that where the columns follow one
    /// another in memory, `b` is read as four long streams.
    unsafe fn dots(&self, tile: &mut Tile, a: Matrix) {
        let (kernels, rows, start) = (self.strategy.kernels, self.rows.len(), self.columns.start);
        let (quarter, rest) = (self.columns.len() / DOT_COLUMNS, self.columns.len() % DOT_COLUMNS);
        let (b, sums) = (self.product.b.at(self.inner.start, start), self.sums(start));
        let groups = (0..quarter).map(|first| (first, quarter, DOT_COLUMNS));
        for (first, apart, count) in
            groups.chain((rest > 0).then_some((quarter * DOT_COLUMNS, 1, rest)))
        {
            (tile.a, tile.b, tile.c) = (a.ptr, b.at(0, first).ptr, sums.at(0, first).ptr);
            tile.b_step = b.steps()[1].wrapping_mul(apart as isize);
            (tile.c_column, tile.last) = ((apart * kernels.size) as isize, count);
            // SAFETY: these columns are inside the block.
            unsafe { down_rows(kernels.dots, tile, rows) };
        }
    }
}
