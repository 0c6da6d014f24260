//! Sharing out the rows along one axis among teams of a block's threads.

use tensor_core::__private::Walk;
use tensor_core::MAX_RANK;
use tensor_cuda::__private::{Axes, Param, THREADS};

use crate::backend::AxisArgs;

const WARP: usize = 32;
/// The elements of a row that are worth a thread.
const GRAIN: usize = 4;
/// The longest row that one warp takes. A longer one is worth a block's barriers.
const WARP_ROW: usize = 1024;
/// The f32 elements in the least that the card reads from memory.
const SECTOR: usize = 8;
/// The blocks that keep a large card busy.
pub(super) const ENOUGH_BLOCKS: usize = 1024;
/// The smallest team that a row of more than `GRAIN` times as many elements gets.
pub(super) const LEAST_TEAM: usize = THREADS / WARP;

/// Mirrors the struct of this name in `rows.cuh`.
#[repr(C)]
pub(super) struct Rows {
    /// Where each row starts in the operand and in the result.
    starts: Axes<2>,
    len: usize,
    /// The step along a row in the operand and in the result.
    steps: [isize; 2],
    /// The threads that share a row, a power of two.
    team: u32,
    /// The distance between them in the block, a power of two. Those between have the next rows.
    spacing: u32,
}

// SAFETY: `repr(C)` of scalars and parameters.
unsafe impl Param for Rows {}

impl Rows {
    /// The rows of an op whose result has the shape of its operand.
    pub(super) fn mapped(&AxisArgs { x, axis, out }: &AxisArgs<'_>) -> Rows {
        let shape: [usize; MAX_RANK] =
            std::array::from_fn(|i| x.shape().get(i).filter(|_| i != axis).map_or(1, |&size| size));
        let starts = Walk::unordered(&shape[..x.shape().len()], [x.strides(), out.strides()]);
        let steps = [x, out].map(|view| view.strides()[axis]);
        Rows::new(starts.axes().iter().copied(), x.shape()[axis], steps)
    }

    /// `starts` has the fastest axis first. Neighbouring threads go along a row or across rows,
    /// whichever reads nearer elements.
    pub(super) fn new(
        starts: impl Iterator<Item = (usize, [isize; 2])> + Clone,
        len: usize,
        steps: [isize; 2],
    ) -> Rows {
        let (neighbours, [across, _]) = starts.clone().next().unwrap_or_default();
        let starts = Axes::new(starts);
        let side_by_side = across != 0 && across.unsigned_abs() < steps[0].unsigned_abs();
        // With few rows, narrow groups make more blocks.
        let widest = if starts.count() >= WARP * ENOUGH_BLOCKS { WARP } else { SECTOR };
        let spacing = if side_by_side { neighbours.min(widest).next_power_of_two() } else { 1 };
        let most = if spacing == 1 && len <= WARP_ROW { WARP } else { THREADS / spacing };
        let team = len.div_ceil(GRAIN).min(most).next_power_of_two();
        Rows { starts, len, steps, team: team as u32, spacing: spacing as u32 }
    }

    /// The threads that share a row.
    pub(super) fn team(&self) -> usize {
        self.team as usize
    }

    /// The number of sets of rows that a block does at once.
    pub(super) fn groups(&self) -> usize {
        self.starts.count().div_ceil(THREADS / self.team())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn teams(count: usize, across: isize, len: usize, along: isize) -> (u32, u32) {
        let rows = Rows::new([(count, [across, 1])].into_iter(), len, [along, 1]);
        (rows.team, rows.spacing)
    }

    #[test]
    fn a_packed_row_gets_a_thread_a_warp_or_a_block_by_its_length() {
        let packed = |len: usize| teams(100, len as isize, len, 1);
        assert_eq!([0, 3, 40, 1024, 1025].map(packed), [1, 1, 16, 32, 256].map(|team| (team, 1)));
    }

    #[test]
    fn rows_that_lie_side_by_side_go_to_neighbouring_threads() {
        assert_eq!(teams(1 << 20, 1, 500, 1 << 20), (8, 32));
        assert_eq!(teams(100, -1, 500, 100), (32, 8));
        assert_eq!(teams(3, 1, 1 << 20, 3), (64, 4));
        assert_eq!(teams(1 << 20, 1, 2, 1 << 20), (1, 32));
        assert_eq!(teams(100, 0, 500, 1), (32, 1), "broadcast rows are not side by side");
    }
}
