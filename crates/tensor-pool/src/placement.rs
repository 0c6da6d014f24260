//! Blocks with their checked offsets.

use tensor_core::{Result, bail};

use crate::Planner;
use crate::block::{Block, Peak, extent, peak, total_bytes};
use crate::check::check;

/// Where each of some blocks lies in one arena. No two that are live together overlap.
///
/// ```
/// use tensor_pool::{Block, Placement, Search};
///
/// let blocks = vec![Block::new(0..2, 30), Block::new(1..3, 50), Block::new(2..4, 20)];
/// let placement = Placement::new(blocks, &Search::default(), None)?;
/// assert_eq!((placement.bytes(), placement.bytes_without_reuse()), (80, 100));
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    blocks: Vec<Block>,
    offsets: Vec<usize>,
    bytes: usize,
    /// The lower bound, and the first step that reaches it.
    peak: Peak,
}

impl Placement {
    /// Runs `planner`, and checks its answer. The result may be over `capacity`, which is only the
    /// planner's goal: see [`Placement::check_fits`].
    ///
    /// # Errors
    /// Fails if a block's steps run backwards, if the sizes overflow, or if the answer is not
    /// valid.
    pub fn new(blocks: Vec<Block>, planner: &dyn Planner, capacity: Option<usize>) -> Result<Self> {
        if let Some(i) = blocks.iter().position(|block| block.steps.start > block.steps.end) {
            bail!(
                InvalidArgument,
                "plan: the steps of block {i}, {:?}, run backwards",
                blocks[i].steps
            );
        }
        total_bytes(blocks.iter().map(|block| block.bytes))?;
        let offsets = planner.place(&blocks, capacity);
        Placement::checked(blocks, offsets)
    }

    pub(crate) fn checked(blocks: Vec<Block>, offsets: Vec<usize>) -> Result<Self> {
        check(&blocks, &offsets)?;
        Ok(Placement { bytes: extent(&blocks, &offsets), peak: peak(&blocks), blocks, offsets })
    }

    /// The blocks, in the order that they were given.
    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The offset of each.
    pub fn offsets(&self) -> &[usize] {
        &self.offsets
    }

    /// The size of the arena.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The largest sum of live sizes. No plan is smaller, and there may be none as small.
    pub fn lower_bound(&self) -> usize {
        self.peak.bytes
    }

    /// The sum of the sizes of the blocks that are ever live.
    pub fn bytes_without_reuse(&self) -> usize {
        self.blocks.iter().filter(|block| block.takes_room()).map(|block| block.bytes).sum()
    }

    /// Checks that the arena fits in `capacity` bytes.
    ///
    /// # Errors
    /// Fails if the arena is bigger than `capacity`. The error says whether no plan can fit, or
    /// only that the planner gave up.
    pub fn check_fits(&self, capacity: usize) -> Result<()> {
        let (bytes, Peak { bytes: bound, step }) = (self.bytes, self.peak);
        if bound > capacity {
            bail!(
                OutOfMemory,
                "plan: nothing fits {capacity} bytes, since {bound} are live at step {step}; the best plan found takes {bytes}"
            );
        }
        if bytes > capacity {
            bail!(
                OutOfMemory,
                "plan: the planner gave up on {capacity} bytes, and its best plan takes {bytes}; one may exist, since the lower bound is {bound}"
            );
        }
        Ok(())
    }
}
