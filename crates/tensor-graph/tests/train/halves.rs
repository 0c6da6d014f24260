//! What a half type must not round away.

use tensor_core::ErrorKind::{InvalidArgument, NotFinite};
use tensor_core::{DType, Element, Result, bf16, f16, with_float};
use tensor_graph::{AdamW, Function, Module, Parameters, Sgd, Value};

use crate::{assert_close, cpu, elements, fails, load, minimise, saved, values};

/// A store of one parameter `w`, with two equal elements.
fn pair(dtype: DType, value: f64) -> Result<Parameters> {
    let mut store = Parameters::new(&cpu(1), 0);
    with_float!(dtype, T => store.scope("").full("w", [2], value.cast::<T>()))?;
    Ok(store)
}

/// The elements of a value that needs no binding.
fn evaluate(build: impl FnOnce(&Function<'_>) -> Result<Value>) -> Result<Vec<f64>> {
    let mut module = Module::new();
    let f = module.function("f")?;
    f.output("y", f.cast(build(&f)?, DType::F64)?)?;
    module.compile(&cpu(1))?.context()?.run("f")?.get("y")?.to_vec()
}

#[test]
fn a_row_that_is_gathered_thousands_of_times_gets_all_of_its_gradient() -> Result<()> {
    for dtype in [DType::F16, DType::Bf16] {
        let got = evaluate(|f| {
            let table = f.full([2], dtype, 1.0)?;
            let rows = f.gather(table, 0, f.full([4096], DType::I32, 1)?)?;
            Ok(f.gradients(f.sum(rows, ..)?, &[table])?[0])
        })?;
        assert_eq!(got, [0.0, 4096.0], "{dtype}");
    }
    Ok(())
}

#[test]
fn dropout_does_not_round_its_factor() -> Result<()> {
    // Rounding the factor first would give 1.65625.
    let got = evaluate(|f| f.max(f.dropout(f.full([64], DType::Bf16, 1.5)?, 0.1)?, 0))?;
    assert_close(&got, &[1.6640625], 0.0, "1.5 / 0.9");
    // This factor is past the largest f16.
    let got = evaluate(|f| f.max(f.dropout(f.full([1 << 20], DType::F16, 0.25)?, 0.99999)?, 0))?;
    assert_close(&got, &[25000.0], 8.0, "0.25 / 0.00001");
    Ok(())
}

#[test]
fn a_value_that_is_used_hundreds_of_times_gets_all_of_its_gradient() -> Result<()> {
    let got = evaluate(|f| {
        let x = f.full([2], DType::Bf16, 1.0)?;
        let mut uses = (0..300).map(|_| f.cast(x, DType::F32)).collect::<Result<Vec<_>>>()?;
        for _ in 0..340 {
            uses.push(f.cast(f.slice(x, 0, 0, 1)?, DType::F32)?);
        }
        Ok(f.gradients(f.sum(f.concat(&uses, 0)?, ..)?, &[x])?[0])
    })?;
    assert_eq!(got, [640.0, 300.0]);
    Ok(())
}

#[test]
fn steps_that_are_each_too_small_for_a_half_parameter_add_up() -> Result<()> {
    for (dtype, rate, slack) in [(DType::Bf16, 1e-3, 2e-3), (DType::F16, 1e-4, 3e-4)] {
        let optimizers: [tensor_graph::Optimizer; _] =
            [AdamW::new(rate).weight_decay(0.0).into(), Sgd::new(rate).into()];
        for optimizer in optimizers {
            let mut trainer = minimise(pair(dtype, 1.0)?, optimizer, &|f, p| f.sum(p("w")?, ..))?;
            (0..100).try_for_each(|_| trainer.step().map(drop))?;
            assert_close(&values(&mut trainer)?, &[1.0 - 100.0 * rate; 2], slack, "the weight");
        }
    }
    Ok(())
}

#[test]
fn a_master_copy_follows_an_element_that_is_set_and_keeps_the_others() -> Result<()> {
    let mut trainer =
        minimise(pair(DType::Bf16, 1.0)?, Sgd::new(0.0015), &|f, p| f.sum(p("w")?, ..))?;
    trainer.step()?;
    assert_eq!(values(&mut trainer)?, [1.0; 2]);
    trainer.parameter_mut::<bf16>("w")?.set([0], bf16::from_f32(3.0))?;
    trainer.step()?;
    assert_eq!(values(&mut trainer)?, [3.0, 1.0 - 1.0 / 256.0]);
    Ok(())
}

#[test]
fn an_f16_parameter_stays_finite() -> Result<()> {
    let loss: crate::Loss<'_> = &|f, p| f.mean(f.cast(p("w")?, DType::F32)?, ..);
    let mut trainer = minimise(pair(DType::F16, -65000.0)?, Sgd::new(400.0), loss)?;
    (0..5).try_for_each(|_| trainer.step().map(drop))?;
    assert_eq!(values(&mut trainer)?, [-65504.0; 2]);
    Ok(())
}

/// The gradient that reaches `w` through f16 is `slope`.
fn through_f16(slope: f64) -> Result<tensor_graph::Trainer> {
    minimise(pair(DType::F32, 0.0)?, Sgd::new(1.0), &|f, p| {
        f.sum(f.mul(f.cast(f.cast(p("w")?, DType::F16)?, DType::F32)?, slope)?, ..)
    })
}

#[test]
fn a_gradient_through_f16_neither_vanishes_nor_overflows() -> Result<()> {
    for (slope, scale) in [(1e-8, 65536.0), (1.0, 32768.0), (1000.0, 64.0), (60000.0, 1.0)] {
        let mut trainer = through_f16(slope)?;
        trainer.step()?;
        assert_close(&values(&mut trainer)?, &[-slope; 2], slope * 1e-3, "the weight");
        assert_eq!((trainer.steps(), trainer.loss_scale()), (1, scale));
    }
    let mut trainer = through_f16(70000.0)?;
    let before = saved(&mut trainer)?;
    fails(
        trainer.step(),
        NotFinite,
        "step: the gradient of \"w\" is not finite; nothing has changed",
    );
    assert!(saved(&mut trainer)? == before && trainer.loss_scale() == 65536.0);
    Ok(())
}

#[test]
fn the_loss_scale_doubles_after_2000_good_steps_counted_across_a_checkpoint() -> Result<()> {
    let (mut first, mut second) = (through_f16(1e-8)?, through_f16(1e-8)?);
    (0..1999).try_for_each(|_| first.step().map(drop))?;
    load(&mut second, &saved(&mut first)?)?;
    assert_eq!(second.loss_scale(), 65536.0);
    second.step()?;
    assert_eq!(second.loss_scale(), 131072.0);
    Ok(())
}

#[test]
fn an_f32_store_keeps_the_moving_average_of_a_half_model() -> Result<()> {
    let (mut half, model) = (pair(DType::Bf16, 1.0)?, pair(DType::Bf16, 2.0)?);
    let mut trainer = minimise(model.clone(), Sgd::new(0.0), &|f, p| f.sum(p("w")?, ..))?;
    let message = "*: the weight is 0.001, and \"w\" is bf16, which rounds away a move of less than 0.03125: *";
    fails(half.blend_from(&model, 0.001), InvalidArgument, message);
    fails(trainer.blend_into(&mut half, 0.001), InvalidArgument, message);

    let mut average = half.widened()?;
    for _ in 0..500 {
        average.blend_from(&model, 0.001)?;
        trainer.blend_into(&mut average, 0.001)?;
    }
    let want = 2.0 - 0.999f64.powi(1000);
    assert_close(&elements(&average)?, &[want; 2], 1e-5, "the average");
    half.copy_from(&average)?;
    assert_eq!(half.get::<bf16>("w")?.to_vec()?, [bf16::from_f64(want); 2]);
    let mut other = pair(DType::F16, 0.0)?;
    assert!(other.copy_from(&half).is_err() && other.get::<f16>("w")?.get([0])? == f16::ZERO);
    Ok(())
}
