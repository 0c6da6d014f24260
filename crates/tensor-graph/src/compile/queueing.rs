//! Planning a run on a device with a command queue: where the host waits.
//!
//! A check of indices or divisors only writes a fault word there. The host reads that word before a
//! state is written for good, before it runs an op from outside, and otherwise when the run ends. Every
//! check comes before the first such write, so a run with no op from outside waits once.

use tensor_core::op::Queueing;

use super::code::Routine;

/// What one step does with the fault word.
#[derive(Clone, Copy, Default)]
pub(crate) struct FaultWordUse {
    /// The word is cleared before the step's check.
    pub clears: bool,
    /// The step's check writes the word, and does not wait.
    pub writes: bool,
    /// The word holds what the host has yet to read.
    pub is_live: bool,
    /// The host reads the word between the step's check and its launch.
    pub reads: bool,
}

/// The use that each step makes of the fault word. `tears` says which steps write a state for good.
pub(super) fn fault_word_uses(
    routine: &Routine,
    tears: impl Iterator<Item = bool>,
) -> Vec<FaultWordUse> {
    let (mut uses, mut unread) = (Vec::new(), false);
    for (step, tears) in routine.steps.iter().zip(tears) {
        let queueing = step.op().queueing();
        let writes = queueing == Queueing::CheckAndLaunch;
        // A random mask has no operand, and any other unknown op must never see what a fault has spoilt.
        let is_outside = queueing == Queueing::Unknown && !step.op().draws();
        let (clears, is_live) = (writes && !unread, writes || unread);
        let reads = is_live && (tears || is_outside);
        uses.push(FaultWordUse { clears, writes, is_live, reads });
        unread = is_live && !reads;
    }
    uses
}
