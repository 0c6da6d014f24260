//! Planning with no reuse of memory.

use super::Planner;
use crate::Block;

/// Gives every block bytes of its own, to rule reuse out when debugging.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoReuse;

impl Planner for NoReuse {
    fn place(&self, blocks: &[Block], _capacity: Option<usize>) -> Vec<usize> {
        let next = |top: &mut usize, block: &Block| {
            Some(std::mem::replace(top, *top + if block.takes_room() { block.bytes } else { 0 }))
        };
        blocks.iter().scan(0, next).collect()
    }
}
