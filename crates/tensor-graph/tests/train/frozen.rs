//! Frozen weights, adapters, and stores as plain files.

use tensor_core::ErrorKind::{InvalidArgument, Shape};
use tensor_core::{Result, Tensor};
use tensor_graph::{AdamW, Compiler, Function, Module, Parameters, Trainer, Training, Value};
use tensor_io::Safetensors;
use tensor_rand::{Generator, Normal};

use crate::{assert_close, cpu, fails, load, saved, values};

fn layers(seed: u64) -> Result<Parameters> {
    let mut store = Parameters::new(&cpu(1), seed);
    for (name, shape) in [("base.weight", [48, 40]), ("head.weight", [3, 48])] {
        store.scope("").random::<f32>(name, shape, Normal::new(0.0, 0.2)?)?;
    }
    Ok(store)
}

fn frozen(seed: u64) -> Result<Parameters> {
    let mut store = layers(seed)?;
    store.freeze("base").map(|()| store)
}

fn model(f: &Function<'_>, name: &str, store: &Parameters) -> Result<Value> {
    let x = f.constant(
        name,
        Generator::new(5).tensor::<f32>(&cpu(1), [6, 40], Normal::new(0.0, 1.0)?)?,
    )?;
    f.linear_layer(store, "head", f.dropout(f.tanh(f.linear_layer(store, "base", x)?)?, 0.25)?)
}

/// `compiled_for` gives the names and says what is frozen.
fn start_from(compiled_for: &Parameters, store: Parameters, compiler: Compiler) -> Result<Trainer> {
    let mut module = Module::new();
    let f = module.function("predict")?.evaluating();
    f.output("y", model(&f, "test", &store)?)?;
    let f = module.function("f")?;
    let loss = f.mean(f.exp(model(&f, "x", &store)?)?, ..)?;
    let training = Training::new("f", loss, AdamW::new(0.01)).compiler(compiler);
    Ok(training.compile(&module, compiled_for, &cpu(1))?.start(store)?)
}

fn trained(store: Parameters, steps: usize) -> Result<Trainer> {
    let mut trainer = start_from(&store.clone(), store, Compiler::new())?;
    (0..steps).try_for_each(|_| trainer.step().map(drop)).map(|()| trainer)
}

fn predict(trainer: &mut Trainer) -> Result<Vec<f64>> {
    trainer.run("predict")?.get::<f32>("y")?.convert::<f64>()?.to_vec()
}

#[test]
fn a_checkpoint_only_identifies_frozen_weights_and_is_refused_for_others() -> Result<()> {
    let mut first = trained(frozen(1)?, 2)?;
    let bytes = saved(&mut first)?;
    assert!(bytes.len() < 48 * 40 * 4, "{} bytes", bytes.len());
    fails(first.parameter_mut::<f32>("base.weight"), InvalidArgument, "*is frozen*");
    first.step()?;
    // With a budget they are states, which the arena holds.
    for compiler in [Compiler::new(), Compiler::new().budget(1 << 30)] {
        let mut other = start_from(&frozen(2)?, frozen(2)?, compiler.clone())?;
        let before = saved(&mut other)?;
        fails(load(&mut other, &bytes), InvalidArgument, "*other frozen weights*\"base.weight\"*");
        assert!(saved(&mut other)? == before);

        let mut same = start_from(&frozen(2)?, frozen(1)?, compiler)?;
        load(&mut same, &bytes)?;
        same.step()?;
        assert!(saved(&mut same)? == saved(&mut first)?);
    }
    Ok(())
}

#[test]
fn a_checkpoint_that_holds_weights_which_are_frozen_now_restores_them_and_the_next_keeps_them()
-> Result<()> {
    let mut first = trained(layers(1)?, 2)?;
    let (mut second, mut third) = (trained(frozen(2)?, 0)?, trained(frozen(3)?, 0)?);
    load(&mut second, &saved(&mut first)?)?;
    load(&mut third, &saved(&mut second)?)?;
    assert_eq!(values(&mut third)?, values(&mut first)?);
    assert_close(&predict(&mut third)?, &predict(&mut first)?, 1e-6, "the results");
    Ok(())
}

#[test]
fn a_layer_that_is_unfrozen_starts_as_in_a_first_step() -> Result<()> {
    let (mut thawed, mut resumed) = (trained(layers(1)?, 0)?, trained(layers(2)?, 0)?);
    load(&mut thawed, &saved(&mut trained(frozen(1)?, 50)?)?)?;
    load(&mut resumed, &saved(&mut thawed)?)?;
    let before = values(&mut resumed)?;
    resumed.step()?;
    // Adam's first step is the rate times the gradient's sign.
    let moves =
        values(&mut resumed)?.into_iter().zip(before).take(48 * 40).map(|(a, b)| (a - b).abs());
    assert_close(&[moves.fold(0.0, f64::max)], &[0.01], 1e-4, "the largest move");
    Ok(())
}

#[test]
fn an_export_has_the_adapters_merged() -> Result<()> {
    let (mut store, file) = (layers(1)?, tempfile::NamedTempFile::new().unwrap());
    fails(store.add_adapter("base.weight", 41, 1.0), InvalidArgument, "*cannot have a rank of 41*");
    store.add_adapter("base.weight", 4, 8.0)?;
    assert_close(
        &predict(&mut trained(store.clone(), 0)?)?,
        &predict(&mut trained(layers(1)?, 0)?)?,
        1e-6,
        "at first",
    );
    let mut adapted = trained(store, 10)?;
    assert_eq!(
        adapted.parameter::<f32>("base.weight")?.to_vec()?,
        layers(1)?.get::<f32>("base.weight")?.to_vec()?
    );
    adapted.export(&file)?;
    let mut plain = layers(2)?;
    let unmatched = plain.load(&file)?;
    assert!(unmatched.missing.is_empty() && unmatched.left_over.is_empty(), "{unmatched:?}");
    assert_close(&predict(&mut trained(plain, 0)?)?, &predict(&mut adapted)?, 1e-5, "the results");
    Ok(())
}

#[test]
fn an_adapter_is_refused_for_a_tied_weight_and_its_checkpoint_for_another_alpha() -> Result<()> {
    let [mut first, mut second] = [layers(1)?, layers(1)?];
    first.add_adapter("base.weight", 4, 8.0)?;
    second.add_adapter("base.weight", 4, 4.0)?;
    fails(first.tie("other", "base.weight"), InvalidArgument, "*has an adapter*");
    let bytes = saved(&mut trained(first, 1)?)?;
    fails(load(&mut trained(second, 0)?, &bytes), InvalidArgument, "*is 2.0 and not 1.0");
    let mut tied = layers(1)?;
    tied.tie("other", "base.weight")?;
    fails(tied.add_adapter("base.weight", 4, 8.0), InvalidArgument, "*is tied*");
    Ok(())
}

#[test]
fn restoring_a_frozen_weights_own_value_does_not_add_it_to_later_checkpoints() -> Result<()> {
    let (whole, want) =
        (saved(&mut trained(layers(1)?, 0)?)?, saved(&mut trained(frozen(1)?, 0)?)?);
    for compiler in [Compiler::new(), Compiler::new().budget(1 << 30)] {
        let mut trainer = start_from(&frozen(1)?, frozen(1)?, compiler)?;
        load(&mut trainer, &whole)?;
        assert!(saved(&mut trainer)? == want);
    }
    Ok(())
}

#[test]
fn a_store_loads_by_name_and_reports_the_rest() -> Result<()> {
    let (mut source, file) = (layers(1)?, tempfile::NamedTempFile::new().unwrap());
    source.set_state("mean", Tensor::from_slice(&cpu(1), [1], &[4.0f32])?)?;
    source.save(&file)?;
    let mut store = Parameters::new(&cpu(1), 0);
    store.scope("base").full("weight", [48, 40], 0.0f64)?;
    store.scope("new").full("bias", [2], 7.0f32)?;
    let unmatched = store.load(&file)?;
    assert_eq!(
        (unmatched.missing, unmatched.left_over),
        (vec!["new.bias".into()], vec!["head.weight".into(), "mean".into()])
    );
    let want = source.get::<f32>("base.weight")?.convert::<f64>()?.to_vec()?;
    assert_eq!(store.get::<f64>("base.weight")?.to_vec()?, want);

    store.scope("head").full("weight", [4, 48], 0.0f32)?;
    fails(store.load(&file), Shape, "*head.weight*[3, 48]*");
    Ok(())
}

#[test]
fn parameters_that_stay_in_their_file_train_as_those_in_memory_do() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    layers(1)?.save(&file)?;
    let (source, mut lazy, mut loaded) =
        (Safetensors::open(&file)?, Parameters::new(&cpu(1), 9), Parameters::new(&cpu(1), 9));
    for name in ["base.weight", "head.weight"] {
        lazy.scope("").lazy::<f32>(name, source.lazy(name)?)?;
        loaded.scope("").insert(name, source.load::<f32>(name, &cpu(1))?)?;
    }
    for _ in 0..2 {
        assert!(saved(&mut trained(lazy.clone(), 2)?)? == saved(&mut trained(loaded.clone(), 2)?)?);
        [&mut lazy, &mut loaded].into_iter().try_for_each(|store| store.freeze("base"))?;
    }
    Ok(())
}
