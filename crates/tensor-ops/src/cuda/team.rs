//! Sharing out rows among teams of a block's threads.

use tensor_cuda::__private::Grid;

pub(super) const WARP: usize = 32;
/// The most threads in a block.
pub(super) const MOST_THREADS: usize = 1024;
/// The most blocks in a grid. Only a reduction or a search of a broadcast operand can want more, and those loop.
pub(super) const MOST_BLOCKS: usize = i32::MAX as usize;
/// The threads in a block whose teams need no barrier.
const SMALL_BLOCK: usize = 128;
/// About the number of multiprocessors on a large card. No choice that changes a result asks the card itself.
pub(super) const MULTIPROCESSORS: usize = 128;

/// Mirrors the struct of this name in `team.cuh`, which explains the fields.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Teams {
    groups: usize,
    rows_in_group: u32,
    size: u32,
    spacing: u32,
    span: u32,
    in_span: u32,
    size_shift: u32,
    spacing_shift: u32,
}

impl Teams {
    /// Gives each of `rows` at least `size` threads, which are `spacing` apart in the block. That is a power
    /// of two up to a warp, and the product is at most [`MOST_THREADS`].
    pub(super) fn new(rows: usize, size: usize, spacing: usize) -> Teams {
        let (span, block, in_span) = match size.max(1) * spacing {
            least @ ..=WARP => {
                let span = least.next_power_of_two();
                (span, SMALL_BLOCK, span as u32 - 1)
            }
            least => (least.next_multiple_of(WARP), least.next_multiple_of(WARP), u32::MAX),
        };
        let size = span / spacing;
        Teams {
            groups: rows.div_ceil(block / size),
            rows_in_group: (block / size) as u32,
            size: size as u32,
            spacing: spacing as u32,
            span: span as u32,
            in_span,
            size_shift: size.ilog2(),
            spacing_shift: spacing.ilog2(),
        }
    }

    /// The threads that share a row.
    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    /// A block for each of `parts` of each group of rows.
    pub(super) fn grid(&self, parts: usize) -> Grid {
        let threads = (self.rows_in_group * self.size) as usize;
        Grid { blocks: (self.groups * parts).min(MOST_BLOCKS), threads, shared_bytes: 0 }
    }
}

/// Whether rows that start `across` apart have nearer neighbours in each other than along their own `step`.
pub(super) fn side_by_side((rows, across): (usize, isize), step: isize) -> bool {
    rows > 1 && across != 0 && across.unsigned_abs() < step.unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rows_with_nearer_neighbours_lie_side_by_side() {
        assert!(side_by_side((100, 1), 100) && side_by_side((100, -1), 100));
        assert!(!side_by_side((100, 500), 1));
        assert!(!side_by_side((100, 0), 1), "broadcast rows are not side by side");
    }
}
