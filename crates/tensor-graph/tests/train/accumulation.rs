//! Steps that are made of micro-batches.

use tensor_core::ErrorKind::{InvalidArgument, NotFinite};
use tensor_core::{Result, View};
use tensor_graph::{AdamW, Dim, Module, Optimizer, Parameters, Sgd, Trainer, Training, Value};
use tensor_rand::{Generator, Normal};
use tensor_testkit::TestDevice;

use crate::{assert_close, cpu, fails, minimise, saved, values};

/// Its gradient is the mean of the placeholder, and its parameter starts at 0.
fn slope() -> Result<(Trainer, Value)> {
    let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(1), 0));
    store.scope("").full("w", [], 0.0f64)?;
    let f = module.function("f")?;
    let x = f.placeholder::<f64>("x", [Dim::symbol("tokens", 100)?])?;
    let loss = f.mean(f.mul(x, f.add(f.parameter(&store, "w")?, 1.0)?)?, ..)?;
    let training = Training::new("f", loss, Sgd::new(1.0)).accumulating();
    Ok((training.compile(&module, &store, &cpu(1))?.start(store)?, x))
}

fn add((trainer, x): &mut (Trainer, Value), gradient: f64, tokens: usize) -> Result<()> {
    trainer.bind(*x, View::from_slice([tokens], &vec![gradient; tokens])?)?;
    trainer.accumulate(tokens as f64).map(drop)
}

#[test]
fn micro_batches_count_by_their_weights() -> Result<()> {
    let mut run = slope()?;
    for step in 1..=2 {
        add(&mut run, 1.0, 10)?;
        add(&mut run, 0.0, 100)?;
        let loss = run.0.apply()?.get::<f64>("loss")?.get([])?;
        let before = -f64::from(step - 1) / 11.0;
        assert_close(
            &[loss, values(&mut run.0)?[0]],
            &[(1.0 + before) / 11.0, before - 1.0 / 11.0],
            1e-15,
            "a step",
        );
    }
    assert_eq!(run.0.steps(), 2);
    Ok(())
}

#[test]
fn a_micro_batch_that_fails_or_is_discarded_leaves_no_trace() -> Result<()> {
    let (mut run, mut clean) = (slope()?, slope()?);
    fails(run.0.apply(), InvalidArgument, "apply: no micro-batch*");
    add(&mut run, 7.0, 3)?;
    fails(run.0.step(), InvalidArgument, "step: some micro-batches would be lost*");
    fails(saved(&mut run.0), InvalidArgument, "save: some micro-batches would be lost*");
    run.0.discard();
    add(&mut run, 2.0, 5)?;
    fails(add(&mut run, f64::NAN, 5), NotFinite, "*");
    fails(run.0.accumulate(-1.0), InvalidArgument, "accumulate: *weight*");
    add(&mut clean, 2.0, 5)?;
    run.0.apply()?;
    clean.0.apply()?;
    assert!(saved(&mut run.0)? == saved(&mut clean.0)?);

    run.0.accumulate(0.0).unwrap_err();
    add(&mut run, 2.0, 5)?;
    run.0.discard();
    run.0.accumulate(0.0)?;
    run.0.apply()?;
    assert_eq!(values(&mut run.0)?, [-2.0]);

    let mut store = Parameters::new(&cpu(1), 0);
    store.scope("").full("w", [], 0.0f32)?;
    let mut plain = minimise(store, Sgd::new(1.0), &|f, get| f.exp(get("w")?))?;
    fails(plain.accumulate(1.0), InvalidArgument, "*`accumulating()`");
    Ok(())
}

#[test]
fn clipping_brings_a_sum_whose_squares_overflow_into_range() -> Result<()> {
    let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(1), 0));
    store.scope("").full("w", [2], 0.0f32)?;
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", [2])?;
    let loss = f.sum(f.mul(x, f.parameter(&store, "w")?)?, ..)?;
    let training = Training::new("f", loss, Sgd::new(1.0)).clip_norm(1.0).accumulating();
    for device in [&cpu(1), &TestDevice::new()] {
        let mut trainer = training.compile(&module, &store, device)?.start(store.clone())?;
        let bind = |trainer: &mut Trainer, _| {
            trainer.bind(x, View::from_slice([2], &[3e24f32, 4e24])?).map(|()| 100.0)
        };
        let norm = trainer.step_over(2, bind)?.get::<f64>("gradient_norm")?.get([])?;
        let got = [&[norm / 1e24], &values(&mut trainer)?[..]].concat();
        assert_close(&got, &[5.0, -0.6, -0.8], 1e-6, "the norm and the parameters");
    }
    Ok(())
}

#[test]
fn accumulating_agrees_with_one_large_batch() -> Result<()> {
    let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(1), 3));
    // The table is large enough for its gradient to hold only the rows that were used.
    for (name, shape) in [("table", [70_000, 8]), ("head.weight", [5, 8])] {
        store.scope("").random::<f32>(name, shape, Normal::new(0.0, 0.5)?)?;
    }
    let (f, rows) = (module.function("f")?, Dim::symbol("rows", 24)?);
    let (ids, labels) =
        (f.placeholder::<i64>("ids", [rows])?, f.placeholder::<i64>("labels", [rows])?);
    let hidden = f.tanh(f.gather(f.parameter(&store, "table")?, 0, ids)?)?;
    let loss = f.cross_entropy(f.linear_layer(&store, "head", hidden)?, labels)?;
    let all = Generator::new(1).permutation(&cpu(1), 24)?.to_vec()?;
    let bind = |trainer: &mut Trainer, part: &[i64]| {
        let [own, classes] = [7, 5].map(|count| {
            Vec::from_iter(part.iter().map(|x| x % count * if count == 7 { 9_999 } else { 1 }))
        });
        trainer.bind(ids, View::from_slice([part.len()], &own)?)?;
        trainer.bind(labels, View::from_slice([part.len()], &classes)?)
    };
    for optimizer in [Optimizer::from(AdamW::new(0.01)), Sgd::new(0.5).momentum(0.9).into()] {
        let training = Training::new("f", loss, optimizer).clip_norm(0.1);
        let start = |training: Training| {
            Result::<_>::Ok(training.compile(&module, &store, &cpu(1))?.start(store.clone())?)
        };
        let (mut whole, mut parts) = (start(training.clone())?, start(training.accumulating())?);
        for _ in 0..3 {
            bind(&mut whole, &all)?;
            let want = whole.step()?.get::<f64>("gradient_norm")?.get([])?;
            for part in [&all[..3], &all[3..19], &all[19..]] {
                bind(&mut parts, part)?;
                parts.accumulate(part.len() as f64)?;
            }
            let got = parts.apply()?.get::<f64>("gradient_norm")?.get([])?;
            assert!(want > 0.1 && (got - want).abs() < 1e-6, "{got} and {want}");
        }
        assert_close(&values(&mut parts)?, &values(&mut whole)?, 1e-6, "the parameters");
        crate::load(&mut parts, &saved(&mut whole)?)?;
    }
    Ok(())
}
