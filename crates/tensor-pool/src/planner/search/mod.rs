//! Tightening a greedy plan by search.

mod fit;
mod group;

use tensor_core::__private::release_free_pages;

use super::{Greedy, Planner};
use crate::block::{Block, peak};
use fit::{Fit, Outcome};
use group::{Group, groups};

/// The largest group that is searched. At each depth the search keeps a copy of the blocks that are not
/// placed yet, so its memory grows with the square of this.
const MOST_BLOCKS: usize = 2000;
/// One unit of effort, in visits of a block to a section. It needs at most 2 MiB of those copies.
const UNIT: u64 = 1_000_000;

/// Starts from [`Greedy`]'s plan, and searches for one that fits the capacity or, with none, for one
/// at the lower bound. Failing that, it gives the smallest that it has found.
///
/// Its effort is counted and not timed, so it gives the same plan on every machine, and for the
/// blocks in any order. Where more than 2,000 blocks are linked by being live together, they keep
/// their greedy places.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    effort: u64,
}

impl Default for Search {
    fn default() -> Search {
        Search::with_effort(3000)
    }
}

impl Search {
    /// A search that gives up after `effort` units of work. One takes a millisecond or two, and the
    /// default is 3,000.
    pub fn with_effort(effort: u32) -> Search {
        Search { effort: u64::from(effort) * UNIT }
    }
}

impl Planner for Search {
    fn place(&self, blocks: &[Block], capacity: Option<usize>) -> Vec<usize> {
        let (mut offsets, bound) = (Greedy.place(blocks, capacity), peak(blocks).bytes);
        let mut groups = groups(blocks);
        groups.retain(|group| group.spans.len() <= MOST_BLOCKS);
        // Most of the effort goes to the size that was asked for. The rest halves the distance
        // between a size that has failed and the best so far.
        let goal = capacity.unwrap_or(0).max(bound);
        let (mut left, mut failed) = (self.effort, goal);
        let mut share = if capacity >= Some(bound) { left / 8 * 7 } else { left / 2 };
        let mut target = goal;
        while left > 0 {
            let mut effort = share.clamp(1, left);
            left -= effort;
            if !groups.iter().all(|group| tighten(group, target, &mut offsets, &mut effort)) {
                failed = target;
            }
            left += effort;
            let best = groups.iter().map(|group| top(group, &offsets)).max().unwrap_or(0);
            if best.saturating_sub(failed) <= 1 {
                break;
            }
            (target, share) = (failed + (best - failed) / 2, (left / 4).max(self.effort / 64));
        }
        if self.effort - left >= UNIT {
            release_free_pages();
        }
        offsets
    }
}

fn top(group: &Group, offsets: &[usize]) -> usize {
    group.spans.iter().map(|span| offsets[span.block] + span.bytes).max().unwrap_or(0)
}

/// Moves the group's blocks below `capacity`, if it finds how.
fn tighten(group: &Group, capacity: usize, offsets: &mut [usize], effort: &mut u64) -> bool {
    if top(group, offsets) <= capacity {
        return true;
    }
    let mut fit = Fit::new(group, capacity);
    let fits = fit.search(*effort) == Outcome::Fits;
    *effort = effort.saturating_sub(fit.work);
    if fits {
        group.spans.iter().zip(fit.offsets).for_each(|(span, offset)| offsets[span.block] = offset);
    }
    fits
}
