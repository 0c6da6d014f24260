//! The path for few rows and a transposed `b`. It sums along whole vectors, so it transposes nothing.

use super::block::Block;
use super::sweep::{Group, groups};
use crate::cpu::kernels::DOT_COLUMNS;
use crate::cpu::path::Path;

#[inline]
pub(super) fn multiply(block: &Block<'_>) {
    let (a, mut tile) = block.start(Path::Dots);
    let (kernels, start) = (block.kernels(), block.columns.start);
    let (b, sums) = (block.product.b.at(block.inner.start, start), block.sums(start));
    for Group { first, apart, count } in groups(block.columns.len(), DOT_COLUMNS) {
        (tile.a, tile.b, tile.c) = (a.ptr, b.at(0, first).ptr, sums.at(0, first).ptr);
        tile.b_step = b.steps()[1].wrapping_mul(apart as isize);
        (tile.c_column, tile.last) = ((apart * kernels.size) as isize, count);
        // SAFETY: `groups` stays within the block's columns, and the strategy takes this path only if
        // each column of `b` is adjacent in memory.
        unsafe { tile.run_down(kernels.dots, block.rows.len()) };
    }
    // SAFETY: the groups are all the block's columns, so every sum is written.
    unsafe { block.finish(&mut tile, block.columns.clone()) };
}
