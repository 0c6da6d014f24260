//! The unit of planning: some bytes, for some steps.

use std::ops::Range;

use tensor_core::{Result, bail};

/// Bytes that need a place of their own during a range of steps.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Block {
    /// When it is live.
    pub steps: Range<usize>,
    /// Its size.
    pub bytes: usize,
}

impl Block {
    /// A block with no steps or no bytes is allowed, and is in no other's way.
    pub fn new(steps: Range<usize>, bytes: usize) -> Block {
        Block { steps, bytes }
    }

    pub(crate) fn takes_room(&self) -> bool {
        self.bytes > 0 && !self.steps.is_empty()
    }
}

/// The sum of the sizes. Once this has succeeded, no sum of offsets and sizes overflows.
pub(crate) fn total_bytes(sizes: impl IntoIterator<Item = usize>) -> Result<usize> {
    let total: u128 = sizes.into_iter().map(|bytes| bytes as u128).sum();
    if total > isize::MAX as u128 {
        bail!(Overflow, "plan: the sizes add up to {total} bytes, more than can be addressed");
    }
    Ok(total as usize)
}

/// A block starts or stops being live.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Event {
    pub step: usize,
    pub starts: bool,
    pub block: usize,
}

/// The events of the blocks that take room, in order. At each step, the ends come first.
pub(crate) fn events(blocks: &[Block]) -> Vec<Event> {
    let mut events = Vec::with_capacity(2 * blocks.len());
    for (block, Block { steps, .. }) in blocks.iter().enumerate().filter(|(_, b)| b.takes_room()) {
        events.push(Event { step: steps.start, starts: true, block });
        events.push(Event { step: steps.end, starts: false, block });
    }
    events.sort_unstable();
    events
}

/// The largest sum of live sizes, and the first step that has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Peak {
    pub bytes: usize,
    pub step: usize,
}

pub(crate) fn peak(blocks: &[Block]) -> Peak {
    let (mut live, mut most) = (0, Peak::default());
    for Event { step, starts, block } in events(blocks) {
        live = if starts { live + blocks[block].bytes } else { live - blocks[block].bytes };
        if live > most.bytes {
            most = Peak { bytes: live, step };
        }
    }
    most
}

/// The bytes that an arena needs for the blocks at these offsets.
pub(crate) fn extent(blocks: &[Block], offsets: &[usize]) -> usize {
    let placed = blocks.iter().zip(offsets).filter(|(block, _)| block.takes_room());
    placed.map(|(block, offset)| offset + block.bytes).max().unwrap_or(0)
}
