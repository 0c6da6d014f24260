//! The memory of training. The allocator counts every thread, so this file has one test.

#[path = "cli/synthetic.rs"]
mod synthetic;

use std::alloc::System;

use anyhow::Result;
use digits::{Digits, Learner};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tensor_core::Cpu;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn an_epoch_allocates_nothing_with_or_without_offload() -> Result<()> {
    // Two whole batches and a short one.
    let digits = Digits::parse(synthetic::csv(200).as_bytes())?;
    let folder = tempfile::tempdir()?;
    for (threads, budget) in [(1, None), (2, None), (1, Some(1_200_000))] {
        let (cpu, mut heap) = (Cpu::builder().threads(threads).build()?, Region::new(HEAP));
        let mut learner = Learner::new(&digits, &cpu, 1, budget, Some(folder.path()))?;
        let [arena, offloaded] = learner.bytes();
        assert_eq!((cpu.stats().live_bytes, offloaded > 0), (arena, budget.is_some()));
        // Threads allocate as they start.
        if threads > 1 || budget.is_some() {
            learner.epoch()?;
        }
        assert!(heap.change_and_reset().bytes_allocated >= arena);

        let (before, first) = (cpu.stats(), learner.epoch()?);
        assert!(learner.epoch()? < first);
        let change = heap.change();
        assert_eq!((change.allocations, change.reallocations, cpu.stats()), (0, 0, before));
    }
    Ok(())
}
