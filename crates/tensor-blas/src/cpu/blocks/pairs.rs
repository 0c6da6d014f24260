//! The general path for bf16, on a processor whose dot product takes two steps of the depth at once.

use super::block::Block;
use super::panels::{has_whole_vectors, next_panel};
use crate::cpu::path::Path;
use crate::cpu::product::{Matrix, pieces};

pub(super) fn multiply(block: &Block<'_>) {
    let (a, mut tile) = block.start(Path::Pairs);
    let (kernels, room) = (block.kernels(), block.panel_room());
    let (rows, depth) = (block.rows.len(), block.inner.len());
    let pairs = kernels.pairs.as_ref().expect("only kernels with pairs take this path");
    // SAFETY: on this path, `start` gives the block of `a` as bf16 with adjacent columns.
    let least_in_a = unsafe { (pairs.search)(a, [rows, depth]) };
    (tile.fetch_c, tile.depth) = (true, depth.div_ceil(2));
    for strip in pieces(block.columns.clone(), block.strip_width()) {
        let (mut b, padded) = (block.b(strip.start), strip.len().next_multiple_of(kernels.lanes));
        if !has_whole_vectors(block, b, strip.len()) {
            let staged = Matrix { dtype: b.dtype, ..room }.at(depth.next_multiple_of(2), 0);
            // SAFETY: the strip is inside `b`, and this path's room has a panel of bf16 after the pairs.
            unsafe { (kernels.copy)(b, [depth, strip.len()], staged) };
            b = staged;
        }
        // SAFETY: `b` now has whole vectors of bf16, and the room starts with a panel of pairs.
        let least_in_b = unsafe { (pairs.interleave)(b, [depth, padded], room) };
        let tiles = pairs.tiles_for(padded / kernels.lanes, least_in_a, least_in_b);
        (tile.a, tile.c) = (a.ptr, block.sums(strip.start).ptr);
        (tile.b, tile.b_step, tile.last) =
            (room.ptr, room.steps()[0], strip.len() + kernels.lanes - padded);
        tile.ahead = next_panel(block, strip.end, rows.div_ceil(tiles.len()), tile.depth);
        // SAFETY: the tiles are as wide as the pairs that were just written. Each row of `a` has whole
        // pairs too, since the strategy copies and pads `a` when `k` is odd. The tiles write the sums
        // that `finish` reads.
        unsafe {
            tile.run_down(tiles, rows);
            block.finish(&mut tile, strip);
        }
    }
}
