//! Saving and loading.

use std::collections::BTreeMap;

use tensor_core::ErrorKind::{Format, InvalidArgument, Io, Shape};
use tensor_core::{DType, Device, Result, bf16};
use tensor_graph::{AdamW, Module, Offload, Optimizer, Parameters, Sgd, Trainer, Training};
use tensor_io::Safetensors;
use tensor_testkit::{TestDevice, mutants};

use crate::{
    Block, SMALL, Sizes, assert_close, cpu, fails, full_training, load, minimise, saved, start,
    values,
};

#[test]
fn threads_offload_and_resuming_change_no_byte() -> Result<()> {
    // Large enough for the kernels to share their work among threads.
    let (block, training) = full_training(Sizes { batch: 8, tokens: 48, width: 96 })?;
    let folder = tempfile::tempdir().unwrap();
    let squeezed = |device: &Device, to: Offload| {
        let program = block.squeeze(&training, device)?;
        Result::<_>::Ok(program.start_with_offload(block.store.clone(), to)?)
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
    Ok(Training::new("f", loss, AdamW::new(0.1)).compile(&module, &store, &cpu(1))?.start(store)?)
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
        ("layer.weight", "F32"),
        ("optimizer.mean.layer.weight", "F32"),
        ("optimizer.mean_square.layer.weight", "F32"),
    ];
    assert_eq!(types, BTreeMap::from(want));
    assert_eq!(file.load::<i64>("count", &cpu(1))?.get([])?, 3);
    let mut metadata = BTreeMap::from_iter(file.metadata().iter().map(|(k, v)| (&**k, &**v)));
    let lengths = ["checksum", "generator"].map(|key| metadata.remove(key).map(str::len));
    assert!(lengths[0] == Some(32) && lengths[1].is_some());
    assert!(metadata.remove("frozen.layer.frozen").is_some_and(|x| x.starts_with("f64 [] ")));
    metadata.remove("format");
    let want = [
        ("beta1", "0.9"),
        ("beta2", "0.999"),
        ("checkpoint_version", "2"),
        ("epsilon", "1e-8"),
        ("learning_rate", "0.1"),
        ("loss_scale", "1.0"),
        ("loss_scale_steps", "0"),
        ("optimizer", "adamw"),
        ("steps", "3"),
        ("weight_decay", "0.01"),
    ];
    assert_eq!(metadata, BTreeMap::from(want));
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
    const DAMAGED: &str = "the checkpoint is damaged: its contents do not match its checksum";
    let tensors = 8 + u64::from_le_bytes(*file.first_chunk().unwrap()) as usize;
    for at in tensors..file.len() {
        let mut file = file.clone();
        file[at] ^= 1 << (at % 8);
        fails(load(&mut trainer, &file), Format, &format!("load: *.ckpt: {DAMAGED}"));
    }
    let edits = [
        (
            "version\":\"2",
            "version\":\"3",
            "the checkpoint has format 3, and this library reads up to 2",
        ),
        ("version\":\"2", "version\":\"1", DAMAGED),
        ("steps\":\"1", "steps\":\"7", DAMAGED),
        ("rate\":\"0.1", "rate\":\"0.3", DAMAGED),
        ("checksum", "checksun", "it is not a checkpoint: its metadata has no \"checksum\""),
        (
            "_version",
            "_edition",
            "it is not a checkpoint: its metadata has no \"checkpoint_version\"",
        ),
        ("\"steps\":\"1", "\"steps\":\"x", "its metadata's \"steps\" cannot be read"),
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
    for part in [0..header.len(), value("checkpoint_version"), value("\"steps"), value("generator")]
    {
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
    assert!(
        counts[0] > 50 && counts[1] > 50 && counts[2] > 0,
        "not a file, refused, loaded: {counts:?}"
    );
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

#[test]
fn loading_restores_the_rate_and_refuses_settings_that_would_misread_the_state() -> Result<()> {
    let block = Block::new(&cpu(1), DType::F32, SMALL, 0.0)?;
    let trainer = |optimizer: Optimizer| start(&block, &block.training(optimizer), &cpu(1));
    let (adam, sgd) = (AdamW::new(0.1), Sgd::new(0.1).momentum(0.5));
    let cases: [(Optimizer, Optimizer, &str); _] = [
        (adam.into(), adam.betas(0.8, 0.999).into(), "beta1 is 0.9 and the trainer's 0.8"),
        (adam.into(), adam.betas(0.9, 0.95).into(), "beta2 is 0.999 and the trainer's 0.95"),
        (sgd.into(), sgd.momentum(0.9).into(), "momentum is 0.5 and the trainer's 0.9"),
    ];
    for (saver, loader, message) in cases {
        let mut first = trainer(saver)?;
        first.set_learning_rate(1e-3 / 7.0)?;
        block.train(&mut first, 1)?;
        let (file, mut other, mut same) = (saved(&mut first)?, trainer(loader)?, trainer(saver)?);
        let message = format!("load: *.ckpt: the checkpoint's {message}, *");
        fails(load(&mut other, &file), InvalidArgument, &message);
        assert_eq!((other.steps(), other.learning_rate()), (0, 0.1));
        load(&mut same, &file)?;
        assert_eq!(same.learning_rate(), 1e-3 / 7.0);
    }
    load(
        &mut trainer(adam.weight_decay(0.5).epsilon(0.1).into())?,
        &saved(&mut trainer(adam.into())?)?,
    )
}

#[test]
fn half_types_resume_with_their_master_copies_and_their_loss_scale() -> Result<()> {
    for dtype in [DType::F16, DType::Bf16] {
        let block = Block::new(&cpu(1), dtype, SMALL, 0.2)?;
        let training = block.training(AdamW::new(1e-4));
        let (mut first, mut second) =
            (start(&block, &training, &cpu(1))?, start(&block, &training, &TestDevice::new())?);
        block.train(&mut first, 3)?;
        let file = saved(&mut first)?;
        load(&mut second, &file)?;
        assert!(saved(&mut second)? == file, "{dtype}");
        let mut third = start(&block, &training, &cpu(1))?;
        load(&mut third, &file)?;
        [&mut first, &mut third].into_iter().try_for_each(|x| block.train(x, 2).map(drop))?;
        assert!(saved(&mut first)? == saved(&mut third)?, "{dtype}");
    }
    Ok(())
}

/// The file has the bf16 `weight` of `[1, 2]` after one step of this training, from the release that had no
/// master copies. It must never be made again.
#[test]
fn a_half_type_from_version_1_gets_its_master_copy_from_the_parameter() -> Result<()> {
    let mut store = Parameters::new(&cpu(1), 0);
    store.scope("").full("weight", [2], bf16::from_f32(9.0))?;
    let mut trainer = minimise(store, Sgd::new(0.25), &|f, p| f.sum(p("weight")?, ..))?;
    trainer.step()?;
    trainer
        .load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/train/data/version1-bf16.safetensors"))?;
    assert_eq!((trainer.steps(), values(&mut trainer)?), (1, vec![0.75, 1.75]));
    trainer.step()?;
    assert_eq!(values(&mut trainer)?, [0.5, 1.5]);
    Ok(())
}
