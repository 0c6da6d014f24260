//! The memory of training.

use anyhow::Result;
use digits::Model::{Cnn, Mlp};
use digits::{Digits, Learner};
use tensor_core::Cpu;
use tensor_testkit::{CountingHeap, in_own_process};

use crate::synthetic;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

#[test]
fn an_epoch_allocates_nothing_with_or_without_offload() -> Result<()> {
    in_own_process("memory::an_epoch_allocates_nothing_with_or_without_offload", count_allocations)
}

fn count_allocations() -> Result<()> {
    // Two whole batches and a short one.
    let digits = Digits::parse(synthetic::csv(200).as_bytes())?;
    let folder = tempfile::tempdir()?;
    for (model, threads, budget) in
        [(Mlp, 1, None), (Mlp, 2, None), (Mlp, 1, Some(1_200_000)), (Cnn, 1, None), (Cnn, 2, None)]
    {
        let cpu = Cpu::builder().threads(threads).build()?;
        let (learner, heap) = CountingHeap::measure(|| {
            Learner::new(model, &digits, &cpu, 1, budget, Some(folder.path()))
        });
        let mut learner = learner?;
        let [arena, offloaded] = learner.bytes();
        assert_eq!((cpu.stats().live_bytes, offloaded > 0), (arena, budget.is_some()));
        // Threads allocate as they start.
        if threads > 1 || budget.is_some() {
            learner.epoch()?;
        }
        assert!(heap.peak_bytes >= arena);

        let (before, first) = ((CountingHeap::allocations(), cpu.stats()), learner.epoch()?);
        assert!(learner.epoch()? < first);
        assert_eq!((CountingHeap::allocations(), cpu.stats()), before);
    }
    Ok(())
}
