//! What a planner is asked, and what it must answer.

use crate::Block;

/// Chooses where blocks go. [`Placement::new`](crate::Placement::new) runs one and checks its answer.
pub trait Planner {
    /// An offset for each block, such that blocks which are live together do not overlap. A planner
    /// may stop improving once it is within `capacity`, and returns its best even if it is not.
    ///
    /// The sizes add up to at most `isize::MAX`. Offsets should be sums of sizes, which keeps any
    /// alignment that the sizes have.
    fn place(&self, blocks: &[Block], capacity: Option<usize>) -> Vec<usize>;
}
