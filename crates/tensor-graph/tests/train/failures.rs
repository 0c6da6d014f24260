//! A step, a load or a save that fails, for its data or because the device does. The sweeps of
//! every failure are in `tensor-testkit`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tensor_core::{DType, Device, ErrorKind, Result, View, with_float};
use tensor_fixtures::block::WORDS;
use tensor_graph::{AdamW, CustomOp, Module, Offload, Parameters, Sgd, Trainer, Training, Type};
use tensor_testkit::{Call, TestDevice};

use crate::store::scalars;
use crate::{SMALL, assert_close, cpu, fails, full_training, minimise, saved, start, values};

const TORN: &str =
    "*: an earlier failure left the parameters partly changed: load a checkpoint first";

#[test]
fn a_label_or_a_token_out_of_range_changes_nothing() -> Result<()> {
    let (block, training) = full_training(SMALL)?;
    let mut clean = start(&block, &training, &cpu(1))?;
    block.train(&mut clean, 2)?;
    for program in [block.compile(&training, &cpu(1))?, block.squeeze(&training, &cpu(1))?] {
        let mut trainer =
            program.start_with_offload(block.store.clone(), Offload::Device(cpu(1)))?;
        block.train(&mut trainer, 1)?;
        let before = saved(&mut trainer)?;
        let labels = (block.labels, "cross_entropy");
        for ((placeholder, name), word) in
            [(labels, WORDS as i32), (labels, -1), ((block.tokens, "gather"), 99)]
        {
            block.feed(&mut trainer)?;
            let mut words = [0; 15];
            words[7] = word;
            trainer.bind(placeholder, View::from_slice([3, 5], &words)?)?;
            let message = format!("run \"train\": node * ({name}): *{word}*11*");
            fails(trainer.step(), ErrorKind::OutOfBounds, &message);
            assert!(saved(&mut trainer)? == before);
        }
        block.train(&mut trainer, 1)?;
        assert!(saved(&mut trainer)? == saved(&mut clean)?);
    }
    Ok(())
}

#[test]
fn a_failed_save_keeps_the_old_file_and_a_failed_load_says_so() -> Result<()> {
    let ((block, training), device) = (full_training(SMALL)?, TestDevice::new());
    let (mut trainer, folder) = (start(&block, &training, &device)?, tempfile::tempdir().unwrap());
    let path = folder.path().join("a.ckpt");
    trainer.save(&path)?;
    let old = saved(&mut trainer)?;
    block.train(&mut trainer, 1)?;

    device.probe().fail_after(Call::Download, 5);
    fails(trainer.save(&path), ErrorKind::Backend, "*a.ckpt: tensor \"*");
    // The checksum has read each of the 30 tensors once by then.
    device.probe().fail_after(Call::Download, 35);
    fails(trainer.save(&path), ErrorKind::Backend, "*a.ckpt: tensor \"*");
    assert!(std::fs::read(&path).unwrap() == old);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);

    device.probe().fail_after(Call::Upload, 5);
    let message = "load: *a.ckpt*; some parameters may have changed already";
    fails(trainer.load(&path), ErrorKind::Backend, message);
    fails(trainer.step(), ErrorKind::Unwritten, TORN);
    trainer.load(&path)?;
    assert!(saved(&mut trainer)? == old);
    Ok(())
}

/// A copy, which panics for a 13.
struct Superstitious;

impl CustomOp for Superstitious {
    fn name(&self) -> &str {
        "superstitious"
    }

    fn output(&self, inputs: &[Type]) -> Result<Type> {
        Ok(inputs[0].clone())
    }

    fn run(&self, call: &tensor_graph::Call<'_>) -> Result<()> {
        assert!(call.input::<f64>(0)?.get([0])? != 13.0);
        call.input::<f64>(0)?.copy_into(call.output()?).map(drop)
    }
}

#[test]
fn a_bad_batch_changes_no_parameter_and_no_state_and_training_goes_on() -> Result<()> {
    let (mut module, store) = (Module::new(), scalars(&cpu(1), &[("a", 2.0), ("b", 4.0)])?);
    let f = module.function("f")?;
    let (x, total) = (f.placeholder::<f64>("x", [3])?, f.state::<f64>("total", [3])?);
    let log = f.state::<f64>("log", [6])?;
    f.assign(total, f.add(total, f.dropout(x, 0.5)?)?)?;
    f.assign(log, f.write_slice(log, 0, 2, x)?)?;
    let checked = f.custom(Superstitious, &[x])?;
    let [slope, under_root, bias] = [0, 1, 2].map(|i| f.select(checked, 0, i));
    let (a, b) = (f.parameter(&store, "a")?, f.parameter(&store, "b")?);
    let root = f.sqrt(f.add(f.sub(b, f.detach(b)?)?, under_root?)?)?;
    let loss = f.add(f.add(f.mul(a, slope?)?, root)?, bias?)?;

    let bad = [
        ([f64::NAN, 1.0, 0.0], "the loss is NaN, and the gradient of \"a\" is not finite"),
        ([1.0, 1.0, f64::NEG_INFINITY], "the loss is -inf"),
        ([1.0, 0.0, 0.0], "the gradient of \"b\" is not finite"),
        ([1e200, 1.0, 0.0], "the gradient of \"a\" has a norm of 1.00e200, *: use `clip_norm`"),
    ];
    for device in [cpu(1), Device::clone(&TestDevice::new())] {
        let program =
            Training::new("f", loss, AdamW::new(0.1)).compile(&module, &store, &device)?;
        let (mut trainer, mut clean) =
            (program.start(store.clone())?, program.start(store.clone())?);
        let step = |trainer: &mut Trainer, batch: [f64; 3]| {
            trainer.bind(x, View::from_slice([3], &batch)?)?;
            trainer.step().map(drop)
        };
        for (turn, (batch, cause)) in bad.into_iter().enumerate() {
            let message = format!("step: {cause}; nothing has changed");
            fails(step(&mut trainer, batch), ErrorKind::NotFinite, &message);
            fails(trainer.profile_step(), ErrorKind::NotFinite, &message);
            assert!(catch_unwind(AssertUnwindSafe(|| step(&mut trainer, [13.0; 3]))).is_err());
            assert!(saved(&mut trainer)? == saved(&mut clean)?, "{cause}");
            let good = [1.0, 2.0, turn as f64];
            step(&mut trainer, good).and(step(&mut clean, good))?;
        }
    }
    Ok(())
}

#[test]
fn a_gradient_whose_square_overflows_is_clipped_or_followed_as_any_other() -> Result<()> {
    for (dtype, huge) in [(DType::F32, 1e37), (DType::F64, 1e300)] {
        let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(1), 0));
        with_float!(dtype, T => store.scope("").full("w", [4], T::default()))?;
        let f = module.function("f")?;
        let loss = f.sum(f.mul(f.parameter(&store, "w")?, huge)?, ..)?;
        let start = |training: Training| training.compile(&module, &store, &cpu(1));

        let mut trainer =
            start(Training::new("f", loss, Sgd::new(1.0)).clip_norm(1.0))?.start(store.clone())?;
        let norm = trainer.step()?.get::<f64>("gradient_norm")?.get([])?;
        assert_close(&[norm / huge], &[2.0], 1e-6, "the norm");
        assert_close(&values(&mut trainer)?, &[-0.5; 4], 1e-6, "the clipped step");
        assert_eq!(trainer.loss_scale(), 1.0);

        let mut trainer =
            start(Training::new("f", loss, Sgd::new(1.0 / huge)))?.start(store.clone())?;
        trainer.step()?;
        assert_close(&values(&mut trainer)?, &[-1.0; 4], 1e-6, "the whole step");
    }
    Ok(())
}

#[test]
fn adam_with_no_epsilon_leaves_a_parameter_whose_gradient_is_zero() -> Result<()> {
    let adam = AdamW::new(0.1).epsilon(0.0).weight_decay(0.0);
    let store = scalars(&cpu(1), &[("zero", 1.0), ("tiny", 1.0)])?;
    let mut trainer =
        minimise(store, adam, &|f, p| f.add(f.mul(p("zero")?, 0.0)?, f.mul(p("tiny")?, 1e-200)?))?;
    trainer.step()?;
    let values = values(&mut trainer)?;
    assert!(values[0] == 1.0 && (0.9..=1.0).contains(&values[1]), "{values:?}");
    Ok(())
}
