//! Compiled graphs, against the eager ops.

use tensor_core::Result;
use tensor_fixtures::decoder::{self, Decoder};
use tensor_fixtures::random_graph::Model;
use tensor_graph::{Compiler, Offload};

use crate::compare::traffic;
use crate::target::{Target, host};

cases! {
    Nothing => [
        random_graphs_agree_with_eager_ops for ["all_passes", "no_passes", "constants_on_the_device"],
        random_graphs_agree_within_a_budget,
        a_consumed_program_moves_there_and_back,
        a_decoder_agrees_with_recomputing_in_one_allocation,
    ];
}

fn random_graphs_agree_with_eager_ops(target: Target, form: &str) -> Result<()> {
    let device = target.open()?;
    let (seeds, compiler, home) = match form {
        "all_passes" => (0..12, Compiler::new(), host()),
        "no_passes" => (12..16, Compiler::new().passes(&[]), host()),
        _ => (16..20, Compiler::new(), device.clone()),
    };
    seeds.into_iter().try_for_each(|seed| {
        let model = Model::random(seed, &home, false)?;
        model.check(compiler.compile(&model.module, &device)?.context()?, 4)
    })
}

fn random_graphs_agree_within_a_budget(target: Target) -> Result<()> {
    let (device, mut offloaded) = (target.open()?, 0);
    for seed in 20..24 {
        let model = Model::random(seed, &host(), false)?;
        let program = model.squeeze(Compiler::new(), &device)?;
        offloaded += usize::from(program.memory_plan().bytes_in() > 0);
        model.check(program.context_with_offload(Offload::Device(host()))?, 4)?;
    }
    assert!(offloaded >= 2, "only {offloaded} programs offloaded");
    Ok(())
}

fn a_consumed_program_moves_there_and_back(target: Target) -> Result<()> {
    let (device, home) = (target.open()?, host());
    for seed in 24..28 {
        let (module, twins) = Model::random(seed, &home, false)?.split();
        let there = module.into_program(&home)?.to_device(&device)?;
        twins.check(there.context()?, 4)?;
        twins.check(there.to_device(&home)?.context()?, 4)?;
    }
    let (decoder, module) = Decoder::new(&home)?;
    let there = module.into_program(&home)?.to_device(&device)?;
    decoder.check(&there)?;
    decoder.check(&there.to_device(&home)?)
}

fn a_decoder_agrees_with_recomputing_in_one_allocation(target: Target) -> Result<()> {
    let (device, (decoder, module)) = (target.open()?, Decoder::new(&host())?);
    let program = module.compile(&device)?;
    let (before, moved) = (device.stats(), traffic(&device));
    let second = module.compile(&device)?;
    assert_eq!((device.stats().live_bytes, traffic(&device)), (before.live_bytes, moved));
    device.reset_peak();
    let mut context = second.context()?;
    for (past, new) in [(0, 6), (6, 1), (7, 0), (decoder::LONGEST - 3, 3)] {
        decoder.step(&mut context, past, &[5; 6][..new])?;
    }
    let after = device.stats();
    assert_eq!(after.allocations, before.allocations + 1);
    assert_eq!(after.peak_bytes, before.live_bytes + program.context_bytes());
    decoder.check(&program)
}
