//! One block of a product: where its operands and sums are, and how its sums are finished.

use std::ops::Range;

use tensor_core::DType;

use crate::cpu::extremes;
use crate::cpu::kernels::{Kernels, Probe, Tile};
use crate::cpu::path::Path;
use crate::cpu::product::{Matrix, Output, Part, Product};
use crate::cpu::strategy::Strategy;

/// Some rows and columns of a product, over some of its depth. What [`Block::new`] requires holds for
/// as long as the block lives, and the paths rely on it.
pub(super) struct Block<'a> {
    pub strategy: &'a Strategy,
    pub product: &'a Product,
    pub rows: Range<usize>,
    pub inner: Range<usize>,
    pub columns: Range<usize>,
    scratch: *mut u8,
}

impl<'a> Block<'a> {
    /// # Safety
    /// - `strategy` is for this product's sizes, types and strides, and the operands are written.
    /// - `part` and `inner` are inside the product, and no larger than the strategy's block.
    /// - That part of `c` is exclusive, as is `scratch`, which is aligned to 64 and has the room that
    ///   the strategy laid out.
    /// - The blocks of the same part that come earlier in `k` have just been multiplied, in order and
    ///   with the same scratch.
    #[inline]
    pub unsafe fn new(
        strategy: &'a Strategy,
        product: &'a Product,
        Part { rows, columns }: Part,
        inner: Range<usize>,
        scratch: *mut u8,
    ) -> Self {
        Block { strategy, product, rows, inner, columns, scratch }
    }

    /// The kernels that read `b`'s type.
    #[inline]
    pub fn kernels(&self) -> &'static Kernels {
        self.strategy.kernels
    }

    /// Gives the block of `a` with adjacent columns of the type that the tiles read, which may take a
    /// copy, and the tile arguments that all paths start from. Panics unless the strategy chose `path`,
    /// since the scratch is laid out for that path alone.
    #[inline(always)]
    pub fn start(&self, path: Path) -> (Matrix, Tile) {
        let Block { strategy, product, .. } = *self;
        assert!(strategy.path == path);
        let mut a = product.a.at(self.rows.start, self.inner.start);
        if let Some(copy) = strategy.copy_a {
            let packed = Matrix::rows(self.scratch, copy.dtype, copy.row_stride);
            // SAFETY: the block is inside `a`, and the strategy put room for its padded rows at the
            // start of the scratch.
            unsafe { (copy.pack)(a, [self.rows.len(), self.inner.len()], packed) };
            a = packed;
        }
        let adds_to_c = strategy.sums_stride.is_none() && product.output.accumulate;
        let starts_run = strategy.run.is_some_and(|run| self.inner.start.is_multiple_of(run));
        let tile = Tile {
            depth: self.inner.len(),
            a_step: a.steps()[0],
            c_step: self.sums(self.columns.start).steps()[0],
            scale: product.scale,
            add: self.inner.start > 0 && !starts_run || adds_to_c,
            // A sum cannot be done again once it has replaced what `c` held.
            watch: self.is_last() && !adds_to_c,
            ..Tile::EMPTY
        };
        (a, tile)
    }

    #[inline]
    fn is_last(&self) -> bool {
        self.inner.end == self.product.sizes[1]
    }

    /// The block of `b`, from `column` to the end of its panel.
    #[inline]
    pub fn b(&self, column: usize) -> Matrix {
        self.product.b_at(self.inner.start, column)
    }

    /// The columns in a strip. Weights that were packed for a narrower instruction set have narrower
    /// strips, so that none straddles two panels.
    #[inline]
    pub fn strip_width(&self) -> usize {
        self.kernels().width().min(self.product.packing.unwrap_or(usize::MAX))
    }

    /// The scratch for a copy of one panel of `b`.
    #[inline]
    pub fn panel_room(&self) -> Matrix {
        let ptr = self.scratch.wrapping_add(self.strategy.panel_at);
        Matrix::rows(ptr, self.kernels().real, self.kernels().width())
    }

    /// Where the sums of the block's rows are, from `column` on. That is `c`, or the scratch.
    #[inline]
    pub fn sums(&self, column: usize) -> Matrix {
        let Some(stride) = self.strategy.sums_stride else {
            return self.product.output.c.at(self.rows.start, column);
        };
        let ptr = self.scratch.wrapping_add(self.strategy.sums_at);
        // Where a strip is finished at once, each one uses the same memory.
        let first = if stride < self.columns.len() { 0 } else { column - self.columns.start };
        Matrix::rows(ptr, self.kernels().real, stride).at(0, first)
    }

    /// After the last block of sums, mends any that overflowed, applies the epilogue and stores them.
    ///
    /// # Safety
    /// `columns` are among the block's, and `tile` has just written their sums.
    #[inline]
    pub unsafe fn finish(&self, tile: &mut Tile, columns: Range<usize>) {
        let Block { strategy, product, .. } = *self;
        if let Some(run) = strategy.run
            && (self.is_last() || self.inner.end.is_multiple_of(run))
        {
            // SAFETY: the tile wrote these sums, and a strategy with runs has totals.
            unsafe { self.end_run(columns.clone(), self.inner.start < run) };
        }
        // The probe sees neither totals nor what dot kernels add across blocks.
        let unseen = strategy.run.is_some() || strategy.path == Path::Dots && self.inner.start > 0;
        if tile.watch && (tile.probe.is_raised() || unseen || strategy.extreme_scale) {
            tile.probe = Probe::CLEAR;
            let part = Part { rows: self.rows.clone(), columns: columns.clone() };
            // SAFETY: only the last block is watched, so the sums are complete. They are in the
            // block's own part of `c` or in its scratch.
            unsafe { extremes::mend(product, part, self.sums(columns.start)) };
        }
        let (output, apart) = (&product.output, strategy.sums_stride.is_some());
        if self.is_last() && (apart || output.has_epilogue()) {
            let here = output.map(|x| x.at(self.rows.start, columns.start));
            let here = Output { accumulate: apart && output.accumulate, ..here };
            let size = [self.rows.len(), columns.len()];
            // SAFETY: the last block completed the sums, `writer` is for the type of `c`, and `here`
            // is inside the block's own part of the output.
            unsafe { (strategy.writer.finish)(self.sums(columns.start), size, &here) };
        }
    }

    /// Adds the sums to the totals. After the last block, the totals become the sums.
    ///
    /// # Safety
    /// The strategy has totals, and the sums of `columns` are written.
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
}
