//! The path for a few tiles of rows at most, which reads `b` in place.

use super::block::Block;
use super::sweep::{across_whole_panels, finish_with_the_rest, whole_panels};
use crate::cpu::path::Path;

#[inline]
pub(super) fn multiply(block: &Block<'_>) {
    let (a, mut tile) = block.start(Path::FewRows);
    if whole_panels(block) > 0 {
        tile.a = a.ptr;
        // SAFETY: the strategy takes this path only for a `b` with adjacent columns.
        unsafe { across_whole_panels(block, &mut tile, block.b(block.columns.start)) };
    }
    // SAFETY: the sweep wrote the sums of the whole panels, and kept the settings that `start` made.
    unsafe { finish_with_the_rest(block, &mut tile, a) };
}
