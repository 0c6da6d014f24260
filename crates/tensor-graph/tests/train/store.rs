//! The store of parameters, by itself and in a trainer.

use tensor_core::{DType, Device, Result, Tensor, View, bf16};
use tensor_graph::{AdamW, Module, Parameters, Sgd, Trainer, Training};
use tensor_rand::{Generator, Normal};
use tensor_testkit::TestDevice;

use crate::{
    Block, Loss, SMALL, assert_close, cpu, elements, full_training, minimise, start, values,
};

/// A store of f64 scalars.
pub fn scalars(device: &Device, values: &[(&str, f64)]) -> Result<Parameters> {
    let mut store = Parameters::new(device, 0);
    values.iter().try_for_each(|&(name, value)| store.scope("").full(name, [], value))?;
    Ok(store)
}

#[test]
fn scopes_nest_and_draw_in_turn_from_the_seed_on_the_stores_device() -> Result<()> {
    let (device, normal) = (TestDevice::new(), Normal::new(0.0, 1.0)?);
    let mut store = Parameters::new(&device, 3);
    let mut encoder = store.scope("encoder");
    encoder.scope("layer0").random::<f32>("weight", [2, 3], normal)?;
    encoder.full("bias", [2], 0.5f64)?;
    store.scope("").random::<f32>("last", [4], normal)?;
    assert_eq!(device.stats().transfers_in, 0);
    store.scope("").insert("given", Tensor::from_slice(&cpu(1), [1], &[2.0f32])?)?;

    let names = Vec::from_iter(store.iter().map(|(name, _)| name));
    assert_eq!(names, ["encoder.layer0.weight", "encoder.bias", "last", "given"]);
    assert!(store.iter().all(|(_, tensor)| tensor.device().shares_memory_with(&device)));
    let mut generator = Generator::new(3);
    for (name, shape) in [("encoder.layer0.weight", &[2, 3][..]), ("last", &[4])] {
        let want = generator.tensor::<f32>(&cpu(1), shape, normal)?;
        assert_eq!(store.get::<f32>(name)?.to_vec()?, want.to_vec()?);
    }
    assert_eq!(store.get::<f64>("encoder.bias")?.to_vec()?, [0.5; 2]);
    Ok(())
}

#[test]
fn a_clone_has_no_link_to_the_original_or_to_a_trainer() -> Result<()> {
    let mut store = scalars(&cpu(1), &[("a", 1.0), ("b", 2.0)])?;
    let (mut clone, second) = (store.clone(), store.try_clone()?);
    store.get_mut::<f64>("a")?.set([], 5.0)?;
    clone.get_mut::<f64>("b")?.set([], 7.0)?;
    clone.freeze("a")?;
    let mut trainer = minimise(store, Sgd::new(1.0), &|f, p| f.add(p("a")?, p("b")?))?;
    let snapshot = trainer.parameters(&cpu(1))?;
    trainer.step()?;
    let all = [trainer.into_parameters()?, snapshot, clone, second];
    let all = all.iter().map(elements).collect::<Result<Vec<_>>>()?;
    assert_eq!(all, [[4.0, 1.0], [5.0, 2.0], [1.0, 7.0], [1.0, 2.0]]);
    Ok(())
}

#[test]
fn a_parameter_that_is_frozen_unused_or_detached_does_not_even_decay() -> Result<()> {
    let names = ["a.x", "a.y", "ab", "unused", "detached", "compared"];
    let mut store = scalars(&cpu(1), &names.map(|name| (name, 2.0)))?;
    store.freeze("a")?;
    store.unfreeze("a.y")?;
    let mut trainer = minimise(store, Sgd::new(0.25).weight_decay(0.5), &|f, p| {
        let product = f.mul(f.mul(p("a.x")?, p("a.y")?)?, f.detach(p("detached")?)?)?;
        f.if_else(f.gt(p("compared")?, 0.0)?, f.add(product, p("ab")?)?, 0.0)
    })?;
    trainer.step()?;
    assert_eq!(values(&mut trainer)?, [2.0, 0.75, 1.5, 2.0, 2.0, 2.0]);
    Ok(())
}

#[test]
fn tied_names_have_one_value_and_the_sum_of_their_gradients() -> Result<()> {
    let mut store = scalars(&cpu(1), &[("a", 1.0)])?;
    store.tie("b", "a")?;
    let loss: Loss<'_> = &|f, p| f.add(f.mul(p("a")?, 2.0)?, f.mul(p("b")?, 3.0)?);
    let mut trainer = minimise(store, Sgd::new(1.0), loss)?;
    trainer.step()?;
    assert_eq!(trainer.parameter::<f64>("b")?.get([])?, -4.0);
    let mut store = trainer.into_parameters()?.clone();
    store.get_mut::<f64>("b")?.set([], 9.0)?;
    assert_eq!(elements(&store)?, [9.0]);
    Ok(())
}

#[test]
fn copying_and_blending_go_by_name_and_across_devices() -> Result<()> {
    let remote = Device::clone(&TestDevice::new());
    for (ours, theirs) in [(cpu(1), cpu(1)), (cpu(1), remote.clone()), (remote, cpu(1))] {
        let mut target = scalars(&ours, &[("a", 1.0), ("b", 2.0)])?;
        let source = scalars(&theirs, &[("b", 10.0), ("a", -3.0)])?;
        for (weight, want) in [(0.0, [1.0, 2.0]), (0.25, [0.0, 4.0])] {
            target.blend_from(&source, weight)?;
            assert_eq!(elements(&target)?, want);
        }
        target.copy_from(&source)?;
        assert_eq!([elements(&target)?, elements(&source)?], [[-3.0, 10.0], [10.0, -3.0]]);
    }
    Ok(())
}

#[test]
fn a_half_type_is_blended_with_one_rounding() -> Result<()> {
    let [mut ours, theirs] = [1, 2].map(|seed| {
        let mut store = Parameters::new(&cpu(1), seed);
        store.scope("").random::<bf16>("x", [200], Normal::new(0.0, 1.0).unwrap()).unwrap();
        store
    });
    let pairs = elements(&ours)?.into_iter().zip(elements(&theirs)?);
    let want = Vec::from_iter(pairs.map(|(a, b)| bf16::from_f64(a + 0.375 * (b - a)).to_f64()));
    ours.blend_from(&theirs, 0.375)?;
    assert_eq!(elements(&ours)?, want);
    Ok(())
}

#[test]
fn a_blend_needs_no_gap_that_is_finite() -> Result<()> {
    let mut ours = scalars(&cpu(1), &[("far", -f64::MAX), ("mask", f64::NEG_INFINITY)])?;
    ours.blend_from(&scalars(&cpu(1), &[("far", f64::MAX), ("mask", f64::NEG_INFINITY)])?, 0.5)?;
    assert_eq!(elements(&ours)?, [0.0, f64::NEG_INFINITY]);
    Ok(())
}

#[test]
fn a_target_network_follows_a_trainer() -> Result<()> {
    let (block, training) = full_training(SMALL)?;
    let (mut trainer, mut target) =
        (start(&block, &training, &TestDevice::new())?, block.store.clone());
    block.train(&mut trainer, 3)?;
    let pairs = elements(&target)?.into_iter().zip(values(&mut trainer)?);
    let want = Vec::from_iter(pairs.map(|(old, new)| 0.9 * old + 0.1 * new));
    trainer.blend_into(&mut target, 0.1)?;
    assert_close(&elements(&target)?, &want, 1e-7, "the blend");
    trainer.blend_into(&mut target, 1.0)?;
    assert_eq!(elements(&target)?, values(&mut trainer)?);
    Ok(())
}

#[test]
fn a_trainer_and_an_inference_program_predict_with_the_trained_values() -> Result<()> {
    let mut block = Block::new(&cpu(1), DType::F64, SMALL, 0.1)?;
    let mut trainer = start(&block, &block.training(AdamW::new(0.01)), &cpu(1))?;
    let tokens = View::from_slice([1, 5], &[3, 1, 4, 1, 5])?;
    let predict = |trainer: &mut Trainer| {
        trainer.bind(block.tokens, tokens)?;
        trainer.run("predict")?.get::<f64>("logits")?.to_vec()
    };
    let before = predict(&mut trainer)?;
    block.train(&mut trainer, 2)?;
    let (mut store, after) = (trainer.parameters(&cpu(1))?, predict(&mut trainer)?);
    assert_ne!(after, before);
    assert_eq!((values(&mut trainer)?, trainer.steps()), (elements(&store)?, 2));

    block.module.remove_function("train")?;
    let modules =
        [block.module.with_parameters(&block.store)?, block.module.with_parameters(&store)?];
    store.get_mut::<f64>("words")?.set([3, 0], 100.0)?;
    for (module, want) in modules.into_iter().zip([before, after]) {
        let mut context = module.into_program(&cpu(1))?.context()?;
        context.bind(block.tokens, tokens)?;
        let got = context.run("predict")?.get::<f64>("logits")?.to_vec()?;
        assert_close(&got, &want, 1e-13, "the logits");
    }
    Ok(())
}

#[test]
fn the_learning_rate_and_a_parameter_can_change_between_steps() -> Result<()> {
    let store = scalars(&cpu(1), &[("a", 0.0)])?;
    let mut trainer = minimise(store, Sgd::new(1.0), &|f, p| f.mul(p("a")?, -2.0))?;
    for (rate, want) in [(0.5, 1.0), (0.0, 1.0), (2.0, 5.0)] {
        trainer.set_learning_rate(rate)?;
        trainer.step()?;
        assert_eq!(values(&mut trainer)?, [want]);
    }
    trainer.parameter_mut::<f64>("a")?.set([], 10.0)?;
    assert_eq!(trainer.step()?.get::<f64>("loss")?.get([])?, -20.0);
    assert_eq!(values(&mut trainer)?, [14.0]);
    Ok(())
}

#[test]
fn clipping_takes_the_joint_norm_of_short_and_long_rows() -> Result<()> {
    let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(1), 0));
    // Their squares add up to 9, 9 and 7. The last has a prime number of elements.
    store.scope("").full("long", [2, 200, 100], 0.015f64)?;
    store.scope("").full("short", [4], 1.5f64)?;
    store.scope("").full("odd", [16411], (7.0f64 / 16411.0).sqrt())?;
    let f = module.function("f")?;
    let half_square = |name| f.mul(f.sum(f.pow(f.parameter(&store, name)?, 2.0)?, ..)?, 0.5);
    let loss = f.add(f.add(half_square("long")?, half_square("short")?)?, half_square("odd")?)?;
    let training = Training::new("f", loss, Sgd::new(1.0)).clip_norm(1.0);
    let mut trainer = training.compile(&module, &store, &cpu(1))?.start(store)?;
    let mut norm = || trainer.step()?.get::<f64>("gradient_norm")?.get([]);
    assert_close(&[norm()?, norm()?, norm()?], &[5.0, 4.0, 3.0], 1e-5, "the norms");
    Ok(())
}

#[test]
fn dropout_keeps_the_mean_and_draws_anew_for_each_node_and_run() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let ones = f.full([4096], DType::F64, 1.0)?;
    ["a", "b"].iter().try_for_each(|name| f.output(name, f.dropout(ones, 0.75)?))?;
    let mut context = module.compile(&cpu(1))?.context()?;
    let mut all = Vec::<Vec<f64>>::new();
    for _ in 0..2 {
        let outputs = context.run("f")?;
        all.extend([outputs.get("a")?.to_vec()?, outputs.get("b")?.to_vec()?]);
    }
    for (i, x) in all.iter().enumerate() {
        assert!(x.iter().all(|x| [0.0, 4.0].contains(x)));
        // Each slack is over four standard deviations.
        assert_close(&[x.iter().sum::<f64>() / 4096.0], &[1.0], 0.12, "the mean");
        for y in &all[..i] {
            let joint = x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>() / 4096.0;
            assert_close(&[joint], &[1.0], 0.27, "the mean of a product");
        }
    }
    Ok(())
}
