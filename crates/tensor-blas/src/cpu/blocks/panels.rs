//! The general path.
//!
//! A block of `a` stays in the second-level cache while the panels of `b` pass by. Each panel meets
//! every tile of the block's rows, and the next one is prefetched meanwhile. So `b` is never packed
//! as a whole: where a panel is better copied, the first tile copies it as it multiplies.

use std::ops::Range;

use super::block::Block;
use crate::cpu::kernels::{Ahead, Moves, Tile};
use crate::cpu::path::Path;
use crate::cpu::product::{Matrix, pieces};

/// With no more tiles than this, the next panel would have to be asked for in bursts that stall them.
const FEW_TILES: usize = 3;

#[inline]
pub(super) fn multiply(block: &Block<'_>) {
    let (a, mut tile) = block.start(Path::Panels);
    tile.fetch_c = true;
    for strip in pieces(block.columns.clone(), block.strip_width()) {
        // SAFETY: `a` and the tile come from `start`, and `pieces` cut the strip from the block. The
        // first call writes the sums that the second reads.
        unsafe {
            multiply_strip(block, &mut tile, a, strip.clone());
            block.finish(&mut tile, strip);
        }
    }
}

/// Multiplies the block of `a` by one panel of `b`, and leaves the sums unfinished.
///
/// # Safety
/// `a` and `tile` are as [`Block::start`] gave them. `strip` is one of the block's strips, and the
/// scratch has room for a panel.
#[inline]
pub(super) unsafe fn multiply_strip(
    block: &Block<'_>,
    tile: &mut Tile,
    a: Matrix,
    strip: Range<usize>,
) {
    let (kernels, mut b, room) = (block.kernels(), block.b(strip.start), block.panel_room());
    let (mut rows, tile_rows, width) = (block.rows.len(), kernels.direct.len(), kernels.width());
    let mut tiles = kernels.tiles_for(strip.len(), tile);
    (tile.a, tile.c) = (a.ptr, block.sums(strip.start).ptr);

    // With few tiles, the copying tile asks for the next panel row by row. Otherwise it asks for its own
    // later rows, which some strides push out of the cache again.
    let count = rows.div_ceil(tiles.len());
    tile.ahead = next_panel(block, strip.end, count, tile.depth);
    tile.b_panel = match count <= FEW_TILES {
        true => (width * b.dtype.size()) as isize,
        false => b.steps()[0].wrapping_mul(16),
    };

    let in_vectors = kernels.masks && b.strides[1] == 1 || has_whole_vectors(block, b, strip.len());
    if in_vectors && !block.strategy.copy_b {
        // The tiles read the panel where it lies.
    } else if kernels.small_tiles_mask && b.strides[1] == 1 && !block.strategy.copy_b {
        tiles = kernels.tiles_in_place(strip.len(), tile);
    } else if in_vectors
        && strip.len().next_multiple_of(kernels.lanes) == width
        && rows >= tile_rows
    {
        (tile.b, tile.b_step, tile.copy) = (b.ptr, b.steps()[0], room.ptr);
        (tile.repeat, tile.moves) = (1, Moves::down(tile, tile_rows));
        // SAFETY: the conditions above give this kernel its whole panel and its `tile_rows` rows.
        unsafe { (kernels.copying)(tile) };
        (b, rows) = (room, rows - tile_rows);
    } else {
        // SAFETY: the strip is inside `b`, and the room has a panel's width for each row of it.
        unsafe { (kernels.widen)(b, [block.inner.len(), strip.len()], room) };
        b = room;
    }
    (tile.b, tile.b_step) = (b.ptr, b.steps()[0]);
    // SAFETY: `b` now has the sums' type, because `copy_b` is set for any other type, and it has whole
    // vectors unless the tiles mask the last.
    // The tile points at the first of the block's `rows` remaining rows.
    unsafe { tile.run_down(tiles, rows) };
}

/// Whether a strip of `b` with this many columns can be read in whole vectors where it lies.
#[inline]
pub(super) fn has_whole_vectors(block: &Block<'_>, b: Matrix, columns: usize) -> bool {
    let padded = columns.next_multiple_of(block.kernels().lanes);
    b.strides[1] == 1
        && (padded == columns || block.product.packing.is_some_and(|room| padded <= room))
}

/// The panel after the one that ends at `column`, to be fetched during `tiles` tiles of this depth.
#[inline]
pub(super) fn next_panel(block: &Block<'_>, column: usize, tiles: usize, depth: usize) -> Ahead {
    if tiles <= FEW_TILES {
        return Ahead::NOTHING;
    }
    let (row, column) = match column < block.columns.end {
        true => (block.inner.start, column),
        false => (block.inner.end, block.columns.start),
    };
    let size = [
        block.inner.len().min(block.product.sizes[1] - row),
        block.strip_width().min(block.columns.end - column),
    ];
    Ahead::new(block.product.b_at(row, column), size, tiles, depth)
}
