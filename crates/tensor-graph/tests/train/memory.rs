//! What a step holds and allocates.

use tensor_core::{DType, Device, Result};
use tensor_graph::{AdamW, Compiler, Module, Offload, Optimizer, Parameters, Pass, Sgd, Training};
use tensor_rand::{Generator, Init, Normal};
use tensor_testkit::{CountingHeap, TestDevice};

use crate::{Block, SMALL, Sizes, cpu, full_training, saved};

const MEDIUM: Sizes = Sizes { batch: 4, tokens: 16, width: 64 };

#[test]
fn each_update_is_one_fused_step_in_place() -> Result<()> {
    let optimizers: [Optimizer; _] =
        [AdamW::new(0.1).into(), Sgd::new(0.1).momentum(0.9).weight_decay(0.1).into()];
    for (optimizer, dtype) in
        optimizers.into_iter().flat_map(|x| [(x, DType::F32), (x, DType::Bf16), (x, DType::F16)])
    {
        let block = Block::new(&cpu(1), dtype, SMALL, 0.0)?;
        let program = block.compile(&block.training(optimizer).clip_norm(1.0), &cpu(1))?;
        let mut trainer = program.start(block.store.clone())?;
        block.feed(&mut trainer)?;
        let profile = trainer.profile_step()?;
        // From the first update on, nothing else runs: no part of a formula, and no copy to a state.
        let steps = profile.steps().map(|(node, _)| node).skip_while(|x| !x.contains("update of"));
        let updated = steps.map(|node| node.split('"').nth(1)?.strip_prefix("update of "));
        let names = block.store.iter().map(|(name, _)| Some(name));
        assert_eq!(Vec::from_iter(updated), Vec::from_iter(names), "{}", program.program());
    }
    Ok(())
}

#[test]
fn a_step_needs_room_for_a_gradient_and_no_other_copy_of_a_parameter() -> Result<()> {
    const BYTES: usize = 512 * 512 * 4;
    let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(1), 0));
    store.scope("").full("weight", [512, 512], 1.0f32)?;
    let f = module.function("f")?;
    let y = f.linear(f.placeholder::<f32>("x", [2, 512])?, f.parameter(&store, "weight")?, None)?;
    let loss = f.sum(f.tanh(y)?, ..)?;
    let optimizers: [(Optimizer, usize); _] = [
        (Sgd::new(0.1).into(), 2),
        (Sgd::new(0.1).momentum(0.5).into(), 3),
        (AdamW::new(0.1).into(), 4),
    ];
    for (optimizer, copies) in optimizers {
        let training = Training::new("f", loss, optimizer).clip_norm(1.0);
        let bytes = training.compile(&module, &store, &cpu(1))?.program().context_bytes();
        assert_eq!(bytes / BYTES, copies, "{optimizer:?} takes {bytes} bytes");
    }
    Ok(())
}

#[test]
fn recomputing_saves_memory_in_an_mlp_with_gelu_and_changes_no_bit() -> Result<()> {
    const LAYERS: usize = 8;
    let (device, shape) = (cpu(1), [512, 64]);
    let (mut module, mut store) = (Module::new(), Parameters::new(&device, 1));
    let input = module.placeholder::<f32>("x", shape)?;
    let (f, mut x) = (module.function("f")?, input);
    for layer in 0..LAYERS {
        let [weight, bias] = ["weight", "bias"].map(|name| format!("{layer}.{name}"));
        store.scope("").random::<f32>(&weight, [64, 64], Init::kaiming_normal())?;
        store.scope("").full(&bias, [64], 0.1f32)?;
        x = f.gelu(f.linear(x, f.parameter(&store, &weight)?, f.parameter(&store, &bias)?)?)?;
    }
    let training = Training::new("f", f.mean_squared_error(x, input)?, AdamW::new(0.01));
    let batch = Generator::new(2).tensor::<f32>(&device, shape, Normal::new(0.0, 1.0)?)?;
    let outcome = |passes: &[Pass]| {
        let training = training.clone().compiler(Compiler::new().passes(passes));
        let program = training.compile(&module, &store, &device)?;
        let mut trainer = program.start(store.clone())?;
        trainer.bind(input, &batch)?;
        (0..2).try_for_each(|_| trainer.step().map(drop))?;
        Result::<_>::Ok((program.program().context_bytes(), saved(&mut trainer)?))
    };
    let others = Vec::from_iter(Pass::ALL.iter().copied().filter(|&pass| pass != Pass::Recompute));
    let (with, without) = (outcome(Pass::ALL)?, outcome(&others)?);
    assert!(with.1 == without.1, "the checkpoints differ");
    let activation = 512 * 64 * 4;
    assert!(with.0 + LAYERS / 2 * activation <= without.0, "{} and {} bytes", with.0, without.0);
    Ok(())
}

#[test]
fn the_devices_peak_is_the_plan_and_the_store_is_freed() -> Result<()> {
    let (block, training) = full_training(MEDIUM)?;
    for tight in [false, true] {
        for device in [cpu(3), Device::clone(&TestDevice::new())] {
            let program =
                if tight { Block::squeeze } else { Block::compile }(&block, &training, &device)?;
            let (store, before) = (block.store.clone(), device.stats());
            let (home, held) = (block.store.device(), block.store.device().stats().live_bytes);
            device.reset_peak();
            let mut trainer = program.start_with_offload(store, Offload::Device(cpu(1)))?;
            let elements = crate::elements(&block.store)?.len();
            assert_eq!(home.stats().live_bytes, held - 4 * elements);
            block.train(&mut trainer, 3)?;
            let (after, program) = (device.stats(), program.program());
            assert_eq!(after.peak_bytes, before.live_bytes + program.context_bytes());
            assert_eq!(after.allocations, before.allocations + 1, "on {device}");
        }
    }
    Ok(())
}

#[test]
fn no_step_touches_the_heap() -> Result<()> {
    let (block, training) = full_training(MEDIUM)?;
    let (device, folder) = (cpu(1), tempfile::tempdir().unwrap());
    for program in [block.compile(&training, &device)?, block.squeeze(&training, &device)?] {
        let to = Offload::Folder(folder.path().into());
        let mut trainer = program.start_with_offload(block.store.clone(), to)?;
        assert!(CountingHeap::measure(|| block.store.clone()).1.allocations > 0);
        for step in 0..4 {
            block.feed(&mut trainer)?;
            let ((), heap) = CountingHeap::measure(|| {
                trainer.set_learning_rate(0.01 / f64::from(step + 1)).unwrap();
                trainer.step().unwrap().get::<f32>("loss").unwrap();
            });
            assert_eq!(heap.allocations, 0, "step {step}");
        }
    }
    Ok(())
}
