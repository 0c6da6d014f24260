//! Saving and loading.

use std::collections::BTreeMap;

use tensor_core::ErrorKind::{Format, Io, Shape};
use tensor_core::{DType, Device, Result};
use tensor_graph::{AdamW, Module, Offload, Parameters, Sgd, Trainer, Training};
use tensor_io::Safetensors;
use tensor_testkit::{TestDevice, mutants};

use crate::{
    Block, SMALL, Sizes, assert_close, cpu, fails, full_training, load, saved, start, values,
};

#[test]
fn threads_offload_and_resuming_change_no_byte() -> Result<()> {
    // Large enough for the kernels to share their work among threads.
    let (block, training) = full_training(Sizes { batch: 8, tokens: 48, width: 96 })?;
    let folder = tempfile::tempdir().unwrap();
    let squeezed = |device: &Device, to: Offload| {
        block.squeeze(&training, device)?.start_with_offload(block.store.clone(), to)
    };
    let mut trainers = [
        start(&block, &training, &cpu(1))?,
        start(&block, &training, &cpu(3))?,
        squeezed(&cpu(1), Offload::Folder(folder.path().into()))?,
        squeezed(&cpu(3), Offload::Device(Device::clone(&TestDevice::new())))?,
    ];
    let two_steps = |trainer: &mut Trainer| block.train(trainer, 2).and_then(|_| saved(trainer));
    let (half, whole) = (two_steps(&mut trainers[0])?, two_steps(&mut trainers[0])?);
    assert!(half != whole);
    for (i, trainer) in trainers.iter_mut().enumerate().skip(1) {
        assert!(two_steps(trainer)? == half && two_steps(trainer)? == whole, "trainer {i}");
    }
    let mut fresh = squeezed(&cpu(3), Offload::Folder(folder.path().into()))?;
    for (i, trainer) in trainers.iter_mut().chain([&mut fresh]).enumerate() {
        load(trainer, &half)?;
        assert_eq!(trainer.steps(), 2);
        assert!(two_steps(trainer)? == whole, "trainer {i}, resumed");
    }
    Ok(())
}

/// Shrinks `layer.weight` under dropout, and counts its steps in a state.
fn tiny(seed: u64) -> Result<Trainer> {
    let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(1), seed));
    store.scope("layer").full("weight", [8], 1.0f32)?;
    store.scope("layer").full("frozen", [], 0.5f64)?;
    store.freeze("layer.frozen")?;
    store.tie("tied", "layer.weight")?;
    let f = module.function("f")?;
    let count = f.state::<i64>("count", [])?;
    f.assign(count, f.add(count, 1)?)?;
    let kept = f.dropout(f.parameter(&store, "tied")?, 0.5)?;
    let loss = f.sum(f.mul(kept, kept)?, ..)?;
    Training::new("f", loss, AdamW::new(0.1)).compile(&module, &store, &cpu(1))?.start(store)
}

/// The file is `tiny(1)` after two steps. It must never be made again: later releases have to open it.
#[test]
fn a_checkpoint_of_version_1_opens_and_goes_on_as_it_did() -> Result<()> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/train/data/version1.safetensors");
    let mut trainer = tiny(99)?;
    trainer.load(path)?;
    assert_eq!(trainer.steps(), 2);
    trainer.step()?;
    let want = [
        0.7495909, 0.8370589, 0.8370589, 0.8370589, 0.9331217, 0.6989112, 0.6989112, 0.7207434, 0.5,
    ];
    assert_close(&values(&mut trainer)?, &want, 1e-6, "the parameters");
    Ok(())
}

#[test]
fn a_checkpoint_has_the_documented_names() -> Result<()> {
    let (file, mut trainer) = (tempfile::NamedTempFile::new().unwrap(), tiny(1)?);
    (0..3).try_for_each(|_| trainer.step().map(drop))?;
    trainer.save(&file)?;
    let file = Safetensors::open(&file)?;
    let types = BTreeMap::from_iter(file.entries().map(|x| (x.name(), x.dtype_name())));
    let want = [
        ("count", "I64"),
        ("layer.frozen", "F64"),
        ("layer.weight", "F32"),
        ("optimizer.mean.layer.weight", "F32"),
        ("optimizer.mean_square.layer.weight", "F32"),
    ];
    assert_eq!(types, BTreeMap::from(want));
    assert_eq!(file.load::<i64>("count", &cpu(1))?.get([])?, 3);
    let metadata = file.metadata();
    assert_eq!(Vec::from_iter(metadata.keys()), ["checkpoint_version", "generator", "steps"]);
    assert_eq!([&metadata["checkpoint_version"], &metadata["steps"]], ["1", "3"]);
    Ok(())
}

/// The file with a piece of its header replaced by one as long.
fn edited(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let at = bytes.windows(old.len()).position(|piece| piece == old.as_bytes()).unwrap();
    let mut bytes = bytes.to_vec();
    bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    bytes
}

#[test]
fn a_damaged_or_newer_checkpoint_is_refused_and_changes_nothing() -> Result<()> {
    let (mut trainer, mut other) = (tiny(1)?, tiny(2)?);
    other.step()?;
    let (before, file) = (saved(&mut trainer)?, saved(&mut other)?);
    for len in 0..file.len() {
        fails(load(&mut trainer, &file[..len]), Format, "*.ckpt: *");
    }
    let edits = [
        ("version\":\"1", "version\":\"2", "the checkpoint has format 2, and this library reads 1"),
        (
            "_version",
            "_edition",
            "it is not a checkpoint: its metadata has no \"checkpoint_version\"",
        ),
        ("steps\":\"1", "steps\":\"x", "its metadata's \"steps\" cannot be read"),
        ("generator\":\"5", "generator\":\"+", "its metadata's \"generator\" cannot be read"),
        ("generator\":\"5", "generator\":\"z", "its metadata's \"generator\" cannot be read"),
    ];
    for (old, new, message) in edits {
        fails(
            load(&mut trainer, &edited(&file, old, new)),
            Format,
            &format!("load: *.ckpt: {message}"),
        );
    }
    fails(trainer.load("no/such.ckpt"), Io, "*no/such.ckpt*");
    fails(trainer.save("no/such.ckpt"), Io, "*no/such.ckpt*");
    assert_eq!(saved(&mut trainer)?, before);
    Ok(())
}

#[test]
fn a_mutated_header_is_loaded_or_is_refused_and_changes_nothing() -> Result<()> {
    let (mut trainer, mut other) = (tiny(1)?, tiny(2)?);
    other.step()?;
    let (file, mut counts) = (saved(&mut other)?, [0; 3]);
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, tensors) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let (header, mut before) = (str::from_utf8(header).unwrap(), values(&mut trainer)?);
    let words = ["0", "f", "-", "+", "\"", ",", "é", "\\u0000", "18446744073709551615", "F64"];
    // Most changes to the whole break its JSON, so each field that we read also gets its own.
    let value = |key: &str| {
        let start = header.find(key).unwrap() + key.len() + r#"":""#.len();
        start..start + header[start..].find('"').unwrap()
    };
    for part in [0..header.len(), value("checkpoint_version"), value("steps"), value("generator")] {
        for mutant in mutants(header[part.clone()].as_bytes(), &words).take(400) {
            let (start, end) = (&header[..part.start], &header[part.end..]);
            let header = [start.as_bytes(), &mutant, end.as_bytes()].concat();
            let file = [&(header.len() as u64).to_le_bytes()[..], &header, tensors].concat();
            let (steps, shown) = (trainer.steps(), String::from_utf8_lossy(&header));
            if let Err(error) = load(&mut trainer, &file) {
                let (kind, message) = (error.kind(), error.to_string());
                assert!(matches!(kind, Format | Shape) && message.contains(".ckpt: "), "{error}");
                assert!(trainer.steps() == steps && values(&mut trainer)? == before, "{shown}");
                counts[usize::from(message.starts_with("load: "))] += 1;
            } else {
                assert_eq!(values(&mut trainer)?, values(&mut other)?, "{shown}");
                trainer.step()?;
                (before, counts[2]) = (values(&mut trainer)?, counts[2] + 1);
            }
        }
    }
    assert!(counts.iter().all(|&count| count > 50), "not a file, refused, loaded: {counts:?}");
    Ok(())
}

#[test]
fn a_checkpoint_of_another_model_is_refused_with_what_differs() -> Result<()> {
    let trainer = |dtype, sizes, momentum| {
        let block = Block::new(&cpu(1), dtype, sizes, 0.0)?;
        start(&block, &block.training(Sgd::new(0.1).momentum(momentum)), &cpu(1))
    };
    let mut ours = trainer(DType::F32, SMALL, 0.0)?;
    let before = saved(&mut ours)?;
    let others = [
        (
            trainer(DType::F32, Sizes { tokens: 6, ..SMALL }, 0.0)?,
            "has \"places\" as f32 [6, 8], not f32 [5, 8]",
        ),
        (trainer(DType::F64, SMALL, 0.0)?, "has \"attend.in\" as f64 [24, 8], not f32 [24, 8]; *"),
        (
            trainer(DType::F32, SMALL, 0.9)?,
            "also has \"optimizer.velocity.attend.in\", f32 [24, 8]; *",
        ),
        (
            tiny(1)?,
            "lacks \"attend.in\", f32 [24, 8]; *; also has \"count\", i64 []; *; and differs in 3 more",
        ),
    ];
    for (mut other, differences) in others {
        let message = format!(
            "load: *.ckpt: the checkpoint is for another model or optimiser: it {differences}"
        );
        fails(load(&mut ours, &saved(&mut other)?), Shape, &message);
    }
    assert!(saved(&mut ours)? == before);
    Ok(())
}
