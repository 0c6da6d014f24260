//! Gradients and training, through the public API.

mod accumulation;
mod checkpoints;
#[cfg(feature = "conv")]
mod conv;
mod differences;
mod errors;
mod extremes;
mod failures;
mod frozen;
mod halves;
mod handover;
mod losses;
mod memory;
#[cfg(target_os = "linux")]
mod pages;
mod pytorch;
mod rates;
mod rules;
mod store;
mod tiles;

use tensor_core::{Cpu, DType, Device, Error, ErrorKind, Result};
use tensor_fixtures::block::{Block, Sizes, elements};
use tensor_graph::{AdamW, Function, Module, Optimizer, Parameters, Trainer, Training, Value};
use tensor_testkit::CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

const SMALL: Sizes = Sizes { batch: 3, tokens: 5, width: 8 };

fn cpu(threads: usize) -> Device {
    Cpu::builder().threads(threads).build().unwrap()
}

/// An f32 block and a training with every part: dropout, clipping and AdamW.
fn full_training(sizes: Sizes) -> Result<(Block, Training)> {
    let block = Block::new(&cpu(1), DType::F32, sizes, 0.2)?;
    let training = block.training(AdamW::new(0.01)).clip_norm(0.5);
    Ok((block, training))
}

fn start(block: &Block, training: &Training, device: &Device) -> Result<Trainer> {
    Ok(block.compile(training, device)?.start(block.store.clone())?)
}

type Loss<'a> = &'a dyn Fn(&Function<'_>, &dyn Fn(&str) -> Result<Value>) -> Result<Value>;

/// A trainer for a loss of the store's parameters, which the loss asks for by name.
fn minimise(store: Parameters, optimizer: impl Into<Optimizer>, loss: Loss<'_>) -> Result<Trainer> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let loss = loss(&f, &|name| f.parameter(&store, name))?;
    Ok(Training::new("f", loss, optimizer).compile(&module, &store, &cpu(1))?.start(store)?)
}

fn values(trainer: &mut Trainer) -> Result<Vec<f64>> {
    elements(&trainer.parameters(&Device::cpu())?)
}

/// The bytes of a checkpoint, which are all that a trainer remembers.
fn saved(trainer: &mut Trainer) -> Result<Vec<u8>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    trainer.save(&file).map(|()| std::fs::read(&file).unwrap())
}

fn load(trainer: &mut Trainer, bytes: &[u8]) -> Result<()> {
    let file = tempfile::Builder::new().suffix(".ckpt").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    trainer.load(&file)
}

#[track_caller]
fn assert_close(got: &[f64], want: &[f64], slack: f64, what: &str) {
    assert_eq!(got.len(), want.len(), "{what}: the length");
    for (i, (got, want)) in got.iter().zip(want).enumerate() {
        assert!(
            (got - want).abs() <= slack,
            "{what}: element {i} is {got}, not {want} +- {slack:e}"
        );
    }
}

/// Checks an error's kind and message, in which each `*` stands for any text.
#[track_caller]
fn fails<T>(result: Result<T, impl Into<Error>>, kind: ErrorKind, pattern: &str) {
    let Err(error) = result.map_err(Into::into) else {
        panic!("succeeded, instead of failing with: {pattern}")
    };
    let (message, pattern) = (format!("^{error}$"), format!("^{pattern}$"));
    let rest = pattern.split('*').try_fold(&*message, |rest, part| Some(rest.split_once(part)?.1));
    assert!(
        error.kind() == kind && rest.is_some(),
        "{:?}: {error}\nnot {kind:?}: {pattern}",
        error.kind()
    );
}
