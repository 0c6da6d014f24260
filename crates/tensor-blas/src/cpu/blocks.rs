//! The loops around the kernels, on one thread.
//!
//! A block of `a` stays in the second-level cache while the panels of `b` pass by. Each panel meets
//! every tile of the block's rows, and the next one is prefetched meanwhile. So `b` is never packed
//! as a whole: where a panel is better copied, the first tile copies it as it multiplies.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::kernels::{Ahead, DOT_COLUMNS, Tile, TileKernel};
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
            (tile.repeat, tile.moves) = (repeat, [down(tile.a_steps[0]), 0, down(tile.c_step)]);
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
        let sums_in_c = strategy.sums_stride.is_none();
        let mut tile = Tile {
            depth: self.inner.len(),
            a_steps: a.steps(),
            c_step: self.sums(self.columns.start).steps()[0],
            scale: product.scale,
            add: self.inner.start > 0 || sums_in_c && product.output.accumulate,
            ..Tile::EMPTY
        };
        // SAFETY: the block is inside the part.
        unsafe {
            match strategy.path {
                Path::Panels | Path::Pairs => {
                    tile.fetch_c = true;
                    for strip in pieces(self.columns.clone(), self.panel_width()) {
                        self.panel(&mut tile, a, strip.clone());
                        self.finish(strip);
                    }
                    return;
                }
                Path::FewRows => self.few_rows(&mut tile, a),
                Path::Dots => self.dots(&mut tile, a),
            }
            self.finish(self.columns.clone());
        }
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
        let ptr = self.scratch.wrapping_add(self.strategy.offsets[1]);
        let sums = Matrix { ptr, dtype: self.strategy.kernels.real, strides: [stride as isize, 1] };
        // Where a strip is finished at once, each one uses the same memory.
        sums.at(0, if stride < self.columns.len() { 0 } else { column - self.columns.start })
    }

    /// After the last block of sums, applies the epilogue and stores them.
    #[inline]
    unsafe fn finish(&self, columns: Range<usize>) {
        let (output, apart) = (&self.product.output, self.strategy.sums_stride.is_some());
        if self.inner.end == self.product.sizes[1] && (apart || output.has_epilogue()) {
            let here = output.map(|x| x.at(self.rows.start, columns.start));
            let here = Output { accumulate: apart && output.accumulate, ..here };
            let size = [self.rows.len(), columns.len()];
            // SAFETY: these sums are complete, and this part of the output is ours.
            unsafe { (self.strategy.writer.finish)(self.sums(columns.start), size, &here) };
        }
    }

    /// The panel after the one that ends at `column`, to be fetched during `tiles` tiles.
    #[inline]
    fn ahead(&self, column: usize, width: usize, tiles: usize, depth: usize) -> Ahead {
        let (row, column) = match column < self.columns.end {
            true => (self.inner.start, column),
            false => (self.inner.end, self.columns.start),
        };
        let size = [
            self.inner.len().min(self.product.sizes[1] - row),
            width.min(self.columns.end - column),
        ];
        Ahead::new(self.product.b_at(row, column), size, tiles, depth)
    }

    /// Multiplies the block of `a` by one panel of `b`.
    unsafe fn panel(&self, tile: &mut Tile, a: Matrix, strip: Range<usize>) {
        let (kernels, depth) = (self.strategy.kernels, self.inner.len());
        let (mut rows, tile_rows, width) = (self.rows.len(), kernels.direct.len(), kernels.width());
        let mut b = self.product.b_at(self.inner.start, strip.start);
        let mut tiles = kernels.tiles_for(strip.len(), tile);
        let vectors = strip.len().next_multiple_of(kernels.lanes);
        let in_vectors = b.strides[1] == 1
            && (vectors == strip.len() || self.product.packing.is_some_and(|room| vectors <= room));
        let ptr = self.scratch.wrapping_add(self.strategy.offsets[0]);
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
                (pairs.interleave)(b, [depth, vectors], copy);
                (b, tiles) = (copy, pairs.tiles[vectors / kernels.lanes - 1]);
                (tile.depth, tile.a_steps[1]) = (depth.div_ceil(2), 4);
            }
            tile.ahead =
                self.ahead(strip.end, self.panel_width(), rows.div_ceil(tiles.len()), tile.depth);
            if self.strategy.path == Path::Pairs || in_vectors && !self.strategy.copy_b {
                // The panel is ready.
            } else if in_vectors && vectors == width && rows >= tile_rows {
                let down = |step: isize| step.wrapping_mul(tile_rows as isize);
                (tile.b, tile.b_step, tile.copy) = (b.ptr, b.steps()[0], copy.ptr);
                (tile.repeat, tile.moves) = (1, [down(tile.a_steps[0]), 0, down(tile.c_step)]);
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
        let (kernels, rows, start) = (self.strategy.kernels, self.rows.len(), self.columns.start);
        let (b, width) = (self.product.b_at(self.inner.start, start), kernels.width());
        let mut column = start;
        if self.product.packing.is_none_or(|packed| packed == width) {
            let next = self.product.b_at(self.inner.start, start + width).ptr;
            (tile.a, tile.b, tile.c) = (a.ptr, b.ptr, self.sums(start).ptr);
            (tile.b_step, tile.last) = (b.steps()[0], kernels.lanes);
            tile.b_panel = next.addr().wrapping_sub(b.ptr.addr()) as isize;
            for (kernel, panels) in kernels
                .wide
                .get(rows - 1)
                .copied()
                .into_iter()
                .chain([(kernels.direct[rows - 1], 1)])
            {
                tile.repeat = (self.columns.end - column) >> (panels * width).ilog2();
                tile.moves =
                    [0, tile.b_panel * panels as isize, (panels * width * kernels.size) as isize];
                if tile.repeat > 0 {
                    column += tile.repeat * panels * width;
                    // SAFETY: these panels are whole, and inside the block.
                    unsafe { kernel(tile) };
                }
            }
        }
        for strip in pieces(column..self.columns.end, self.panel_width()) {
            // SAFETY: the strip is inside the block.
            unsafe { self.panel(tile, a, strip) };
        }
    }

    unsafe fn dots(&self, tile: &mut Tile, a: Matrix) {
        let (tiles, rows) = (self.strategy.kernels.dots, self.rows.len());
        tile.b_step = self.product.b.steps()[1];
        let (count, vectors) =
            (rows.div_ceil(tiles.len()), tile.depth / self.strategy.kernels.lanes);
        for strip in pieces(self.columns.clone(), DOT_COLUMNS) {
            (tile.a, tile.c, tile.last) = (a.ptr, self.sums(strip.start).ptr, strip.len());
            tile.b = self.product.b.at(self.inner.start, strip.start).ptr;
            tile.ahead = self.ahead(strip.end, DOT_COLUMNS, count, vectors);
            // SAFETY: the strip is inside the block.
            unsafe { down_rows(tiles, tile, rows) };
        }
    }
}
