//! Training a transformer block with dropout, clipping and AdamW, against the CPU in f64.

use std::fs;

use tensor_core::{DType, Device, Result};
use tensor_fixtures::block::{Block, Sizes, elements};
use tensor_graph::{AdamW, Offload, Trainer, Training};

use crate::compare::{FLOATS, Near, assert_near, assert_same, epsilon, traffic};
use crate::target::{Target, host};

cases! {
    Nothing => [
        steps_give_the_cpus_losses_and_parameters for FLOATS,
        steps_agree_when_offloaded_to for ["the_host", "a_file"],
        a_checkpoint_moves_to_the_device_and_back,
    ];
    OwnMemory => [a_step_allocates_nothing_and_uploads_only_the_optimisers_factors];
}

const STEPS: usize = 4;
const MAX_NORM: f64 = 0.1;

fn model(device: &Device, dtype: DType) -> Result<(Block, Training)> {
    let block = Block::new(device, dtype, Sizes { batch: 3, tokens: 9, width: 32 }, 0.25)?;
    // With the usual epsilon, a gradient near zero would turn its rounding error into a whole step.
    let training = block.training(AdamW::new(0.02).epsilon(1e-3)).clip_norm(MAX_NORM);
    Ok((block, training))
}

pub fn start(device: &Device, dtype: DType) -> Result<(Block, Trainer)> {
    let (block, training) = model(device, dtype)?;
    let trainer = block.compile(&training, device)?.start(block.store.try_clone()?)?;
    Ok((block, trainer))
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}

/// Checks a trainer that has made [`STEPS`] steps with these losses.
fn check(trainer: &mut Trainer, dtype: DType, losses: &[f64]) -> Result<()> {
    let (block, mut reference) = start(&host(), DType::F64)?;
    // A half type's error is that of storing each result, and the others' is that of their sums.
    let slack = epsilon(dtype) * if dtype.size() == 2 { 4.0 } else { 64.0 };
    let want = block.train(&mut reference, STEPS)?.into_iter().map(|value| Near { value, slack });
    assert_near(dtype, losses, &Vec::from_iter(want), "the losses");

    let (got, want) = (trainer.parameters(&host())?, reference.parameters(&host())?);
    let (got, want) = (elements(&got)?, elements(&want)?);
    let (error, way) = (distance(&got, &want), distance(&elements(&block.store)?, &want));
    assert!(error < 8.0 * slack * way, "the parameters moved {way:e}, and are off by {error:e}");

    let norm = reference.step()?.get::<f64>("gradient_norm")?.get([])?;
    assert!(norm > MAX_NORM, "a norm of {norm} is not clipped");
    Ok(())
}

fn steps_give_the_cpus_losses_and_parameters(target: Target, dtype: DType) -> Result<()> {
    let (block, mut trainer) = start(&target.open()?, dtype)?;
    let losses = block.train(&mut trainer, STEPS)?;
    check(&mut trainer, dtype, &losses)
}

fn steps_agree_when_offloaded_to(target: Target, place: &str) -> Result<()> {
    let (device, folder) = (target.open()?, tempfile::tempdir().unwrap());
    let (block, training) = model(&host(), DType::F32)?;
    let to = match place {
        "the_host" => Offload::Device(host()),
        _ => Offload::Folder(folder.path().into()),
    };
    let program = block.squeeze(&training, &device)?;
    let mut trainer = program.start_with_offload(block.store.try_clone()?, to)?;
    let losses = block.train(&mut trainer, STEPS)?;
    check(&mut trainer, DType::F32, &losses)
}

fn a_checkpoint_moves_to_the_device_and_back(target: Target) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [saved, again] = ["saved", "again"].map(|name| folder.path().join(name));
    let (mut losses, mut last) = (Vec::new(), None::<Trainer>);
    for (device, steps) in [(host(), 1), (target.open()?, STEPS - 2), (host(), 1)] {
        let (block, mut trainer) = start(&device, DType::F32)?;
        if let Some(mut last) = last {
            last.save(&saved)?;
            trainer.load(&saved)?;
            trainer.save(&again)?;
            assert_same(&fs::read(&again).unwrap(), &fs::read(&saved).unwrap(), "the file");
        }
        losses.extend(block.train(&mut trainer, steps)?);
        last = Some(trainer);
    }
    check(&mut last.unwrap(), DType::F32, &losses)
}

fn a_step_allocates_nothing_and_uploads_only_the_optimisers_factors(target: Target) -> Result<()> {
    let device = target.open()?;
    let (block, mut trainer) = start(&device, DType::F32)?;
    for _ in 0..2 {
        block.feed(&mut trainer)?;
        let (allocations, [uploads, bytes, ..]) = (device.stats().allocations, traffic(&device));
        trainer.step()?;
        assert_eq!(device.stats().allocations, allocations);
        // Three f64s are for the step, and three for each parameter.
        let factors = 3 + 3 * block.store.names().count() as u64;
        assert_eq!(traffic(&device)[..2], [uploads + 1, bytes + 8 * factors]);
    }
    device.synchronize()
}
