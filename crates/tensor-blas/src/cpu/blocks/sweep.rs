//! What the paths for few rows share: they pass over `b` once, where it lies.

use super::block::Block;
use super::panels::multiply_strip;
use crate::cpu::kernels::{Moves, STREAMS, Tile, WideTile};
use crate::cpu::product::{Matrix, pieces};

/// Some rows or columns of a block that one tile takes together.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub first: usize,
    /// The distance from each to the next.
    pub apart: usize,
    pub count: usize,
}

/// Divides `0..len` into groups that each take one index from `parts` equal parts, and a last group of
/// those left over. Where neighbours follow one another in memory, that reads `parts` long streams.
#[inline]
pub(super) fn groups(len: usize, parts: usize) -> impl Iterator<Item = Group> {
    let (apart, rest) = (len / parts, len % parts);
    let whole = (0..apart).map(move |first| Group { first, apart, count: parts });
    whole.chain((rest > 0).then_some(Group { first: apart * parts, apart: 1, count: rest }))
}

/// How many whole panels of the kernels' width the block starts with.
#[inline]
pub(super) fn whole_panels(block: &Block<'_>) -> usize {
    let width = block.kernels().width();
    let in_panels = block.product.packing.is_none_or(|packed| packed == width);
    if in_panels { block.columns.len() >> width.ilog2() } else { 0 }
}

/// Multiplies all the block's rows by its [`whole_panels`]. A single tile takes several at a time.
///
/// # Safety
/// `tile.a` is readable for the block's rows, and `b` for the tile's depth
/// in rows with adjacent columns, from the block's first column. If the tile adds, the sums are written.
#[inline]
pub(super) unsafe fn across_whole_panels(block: &Block<'_>, tile: &mut Tile, b: Matrix) {
    let (kernels, rows, mut panels) = (block.kernels(), block.rows.len(), whole_panels(block));
    let (width, packed) = (kernels.width(), block.product.packing.is_some());
    (tile.b, tile.c) = (b.ptr, block.sums(block.columns.start).ptr);
    (tile.b_step, tile.last) = (b.steps()[0], kernels.lanes);
    tile.b_panel =
        (width * b.dtype.size() * if packed { block.product.sizes[1] } else { 1 }) as isize;
    let Some(&direct) = block.strategy.direct.get(rows - 1) else {
        let a = tile.a;
        for panel in 0..panels {
            (tile.a, tile.b) = (a, b.ptr.wrapping_offset(tile.b_panel * panel as isize));
            tile.c = block.sums(block.columns.start + panel * width).ptr;
            // SAFETY: the panel is a whole one of the block's, and the tile is at the block's first row.
            unsafe { tile.run_down(block.strategy.direct, rows) };
        }
        return;
    };
    let widest = match rows == 1 && tile.depth == STREAMS && !packed {
        true => Some(WideTile { kernel: kernels.streams, panels: 1 }),
        false => kernels.wide.get(rows - 1).copied(),
    };
    for wide in widest.into_iter().chain([WideTile { kernel: direct, panels: 1 }]) {
        tile.repeat = panels >> wide.panels.ilog2();
        let sums_bytes = wide.panels * width * kernels.size;
        tile.moves = Moves { a: 0, b: tile.b_panel * wide.panels as isize, c: sums_bytes as isize };
        if tile.repeat > 0 {
            panels -= tile.repeat * wide.panels;
            // SAFETY: the kernel is as tall as the block, and its repeats cover no more than the whole
            // panels that are left.
            unsafe { (wide.kernel)(tile) };
        }
    }
}

/// Multiplies the columns that come after the [`whole_panels`], and finishes the block.
///
/// # Safety
/// `a` and `tile` are as [`Block::start`] gave them, and the sums of the whole panels are written.
#[inline]
pub(super) unsafe fn finish_with_the_rest(block: &Block<'_>, tile: &mut Tile, a: Matrix) {
    let first = block.columns.start + whole_panels(block) * block.kernels().width();
    for strip in pieces(first..block.columns.end, block.strip_width()) {
        // SAFETY: the strip is the block's, and the strategy has room for a panel unless all are whole.
        unsafe { multiply_strip(block, tile, a, strip) };
    }
    // SAFETY: the whole panels and the strips after them are all the block's columns.
    unsafe { block.finish(tile, block.columns.clone()) };
}
