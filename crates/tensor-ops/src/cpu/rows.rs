//! Sharing out the rows along one axis among threads.

use tensor_core::__private::Walk;
use tensor_core::backend::{RawView, Work};
use tensor_core::{Cpu, MAX_RANK, Result};

use super::line::{Line, STAGED, Stage};
use crate::backend::AxisArgs;

/// While every view has fewer elements than this, only attention uses a second thread.
pub(super) const SERIAL: usize = 1 << 13;
/// The elements that are worth a thread.
pub(super) const GRAIN: usize = 1 << 14;

/// The work memory of a thread for a row that is not packed. A short one is on the stack.
fn spare_bytes(x: RawView<'_>, len: usize) -> usize {
    if len <= STAGED { 0 } else { padded_bytes(x, len) }
}

/// What [`Work::take`] uses up for `len` elements of the type of `x`.
pub(super) fn padded_bytes(x: RawView<'_>, len: usize) -> usize {
    len.saturating_mul(x.dtype().size()).div_ceil(64).saturating_mul(64)
}

/// The most that [`Rows::map`] takes.
pub(super) fn work_bytes(cpu: &Cpu, x: RawView<'_>, axis: usize) -> usize {
    let (all, len) = (x.layout().len(), x.shape()[axis]);
    (all / len.max(GRAIN)).clamp(1, cpu.threads()).saturating_mul(spare_bytes(x, len))
}

/// Rows that are neighbours along the axis on which the operand is densest.
#[derive(Clone, Copy)]
pub(super) struct Group {
    /// The position of the first among all the rows.
    pub(super) index: usize,
    /// Where the first starts in the operand and in the result.
    pub(super) offsets: [isize; 2],
    pub(super) count: usize,
}

/// The rows of an operand along one axis, each with its place in the result.
pub(super) struct Rows {
    walk: Walk<2>,
    /// The elements in a row.
    pub(super) len: usize,
    /// The step along a row in the operand and in the result.
    pub(super) along: [isize; 2],
    /// The step from a row to its neighbour in the operand and in the result.
    pub(super) across: [isize; 2],
}

impl Rows {
    pub(super) fn new(&AxisArgs { x, axis, out }: &AxisArgs<'_>) -> Rows {
        let (rank, len, mut shape) = (x.shape().len(), x.shape()[axis], [1; MAX_RANK]);
        shape[..rank].copy_from_slice(x.shape());
        shape[axis] = 1;
        let along = if len > 1 { [x.strides()[axis], out.strides()[axis]] } else { [1, 1] };
        Rows::over(&shape[..rank], [x, out], len, along)
    }

    /// Rows that start at each place in `shape`.
    pub(super) fn over(
        shape: &[usize],
        views: [RawView<'_>; 2],
        len: usize,
        along: [isize; 2],
    ) -> Rows {
        let walk = Walk::unordered(shape, views.map(RawView::strides));
        Rows { walk, len, along, across: walk.steps() }
    }

    pub(super) fn count(&self) -> usize {
        self.walk.count()
    }

    /// The rows in the longest group that there can be.
    pub(super) fn neighbours(&self) -> usize {
        self.walk.axes()[0].0
    }

    /// Whether vectors are better laid across the operand's rows than along them.
    pub(super) fn lie_side_by_side(&self) -> bool {
        self.across[0] == 1 && self.neighbours() > 1 && (self.along[0] != 1 || self.len == 1)
    }

    /// The number of groups of at most `most` rows.
    pub(super) fn groups(&self, most: usize) -> usize {
        self.count() / self.neighbours() * self.neighbours().div_ceil(most)
    }

    /// One of [`Rows::groups`].
    pub(super) fn group(&self, most: usize, number: usize) -> Group {
        let per_line = self.neighbours().div_ceil(most);
        let first = number % per_line * most;
        let index = number / per_line * self.neighbours() + first;
        Group {
            index,
            offsets: self.walk.offsets(index),
            count: most.min(self.neighbours() - first),
        }
    }

    /// Calls `row(from, to)` for each row of `x` and `out`, packed. The two may be one pointer.
    ///
    /// # Safety
    /// `x` and `out` are those that the rows were made from, have one shape, and meet the contract
    /// of [`OpKernels`](crate::backend::OpKernels). `row` writes every element of `to`.
    pub(super) unsafe fn map(
        &self,
        cpu: &Cpu,
        [x, out]: [RawView<'_>; 2],
        mut work: Work<'_>,
        row: &(dyn Fn(*const u8, *mut u8) + Sync),
    ) -> Result<()> {
        let (count, len, per_task) = (self.count(), self.len, GRAIN.div_ceil(self.len));
        let threads = (count / per_task).clamp(1, cpu.threads());
        let packed = self.along == [1, 1];
        let spare_bytes = if packed { 0 } else { spare_bytes(x, len) };
        work.take_team(cpu, threads, spare_bytes)?.run(count.div_ceil(per_task), |task, lent| {
            let mut stage = Stage::new();
            let spare = if spare_bytes == 0 { stage.ptr() } else { lent };
            for run in self.walk.runs(task * per_task..count.min((task + 1) * per_task)) {
                for i in 0..run.len as isize {
                    let from = Line::of(x, run.offsets[0] + i * self.across[0], self.along[0]);
                    let to = Line::of(out, run.offsets[1] + i * self.across[1], self.along[1]);
                    // SAFETY: the walk gives the start of a row of `len` elements in each view. Each row
                    // is in one task, and the spare is this thread's own and holds a row that is not
                    // packed.
                    unsafe {
                        let from = from.read(len, spare);
                        to.write(len, spare, |to| row(from, to));
                    }
                }
            }
        });
        Ok(())
    }
}
