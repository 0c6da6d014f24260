//! The path for one tile of rows at most, where `b` has long rows. It reads a few distant rows of `b`
//! at a time, from end to end, because a few long streams get more of the memory's bandwidth than one.

use super::block::Block;
use super::sweep::{Group, across_whole_panels, finish_with_the_rest, groups, whole_panels};
use crate::cpu::kernels::{STREAMS, Tile};
use crate::cpu::path::Path;
use crate::cpu::product::Matrix;

/// The most rows of `b` in one sweep.
const MOST_STREAMS: usize = 8;
/// No tile has more rows than this.
const MOST_ROWS: usize = 8;

pub(super) fn multiply(block: &Block<'_>) {
    let (a, mut tile) = block.start(Path::Streams);
    if whole_panels(block) > 0 {
        let Tile { depth, a_step, add, watch, .. } = tile;
        let (rows, b) = (block.rows.len(), block.b(block.columns.start));
        let mut gathered = [0u64; MOST_ROWS * MOST_STREAMS];
        tile.a_step = (MOST_STREAMS * block.kernels().size) as isize;
        for group in groups(depth, if rows == 1 { STREAMS } else { MOST_STREAMS }) {
            let Group { first, apart, count } = group;
            // SAFETY: `groups` stays within the block's depth, and this path has one tile of rows.
            unsafe { gather_columns(a, rows, group, &mut gathered) };
            (tile.a, tile.depth) = (gathered.as_ptr().cast(), count);
            tile.watch = watch && first + (count - 1) * apart + 1 == depth;
            let spread = Matrix { strides: [b.strides[0] * apart as isize, 1], ..b.at(first, 0) };
            // SAFETY: the tile reads the gathered columns of `a` and the same rows of `b`, whose
            // columns are adjacent on this path. Only sweeps after the first start to add.
            unsafe { across_whole_panels(block, &mut tile, spread) };
            tile.add = true;
        }
        (tile.depth, tile.a_step, tile.add, tile.watch) = (depth, a_step, add, watch);
    }
    // SAFETY: the sweeps wrote the sums of the whole panels, and the tile has its first settings again.
    unsafe { finish_with_the_rest(block, &mut tile, a) };
}

/// Puts the group's columns of `a` side by side, in rows of [`MOST_STREAMS`] elements.
///
/// # Safety
/// `a` is f32 or f64, and has these rows and columns. `rows` is at most [`MOST_ROWS`].
#[inline(always)]
unsafe fn gather_columns(
    a: Matrix,
    rows: usize,
    group: Group,
    to: &mut [u64; MOST_ROWS * MOST_STREAMS],
) {
    let (size, to) = (a.dtype.size(), to.as_mut_ptr());
    for row in 0..rows {
        for i in 0..group.count {
            let (from, place) =
                (a.at(row, group.first + i * group.apart).ptr, row * MOST_STREAMS + i);
            // SAFETY: `from` is an element of `a`, and `to` has room for `place` at either size.
            unsafe {
                match size {
                    4 => to.cast::<u32>().add(place).write(*from.cast()),
                    _ => to.add(place).write(*from.cast()),
                }
            }
        }
    }
}
