//! The way of the weights and the states from a store into a trainer, and on into inference.

use tensor_core::ErrorKind::{Backend, DType as Elements, Io, OutOfMemory, Shape};
use tensor_core::{Cpu, Device, Result, Tensor, View};
use tensor_graph::{Context, Module, Offload, Parameters, Returned, Sgd, Trainer, Training, Value};
use tensor_testkit::{Call, TestDevice};

use crate::store::scalars;
use crate::{SMALL, cpu, elements, fails, full_training, start, values};

#[test]
fn a_start_that_fails_gives_the_whole_store_back() -> Result<()> {
    fn is_an_ordinary_error<E: std::error::Error + Send + Sync + 'static>() {}
    is_an_ordinary_error::<Returned<Parameters>>();
    is_an_ordinary_error::<Returned<Trainer>>();

    let ((block, training), remote) = (full_training(SMALL)?, TestDevice::new());
    let (want, mut store) = (elements(&block.store)?, block.store.clone());
    let small = Cpu::builder().memory_limit(4096).build()?;
    let cases = [
        (block.compile(&training, &small)?, Offload::Device(cpu(1)), OutOfMemory),
        (block.squeeze(&training, &cpu(1))?, Offload::Folder("no/such/folder".into()), Io),
        (block.compile(&training, &remote)?, Offload::Device(cpu(1)), Backend),
        (block.squeeze(&training, &cpu(1))?, Offload::Device(Device::clone(&remote)), Backend),
    ];
    for (program, offload, kind) in cases {
        remote.probe().fail_after(Call::Upload, 7);
        let failed = program.start_with_offload(store, offload).unwrap_err();
        assert_eq!(failed.kind(), kind, "{failed}");
        store = failed.into_inner();
        assert_eq!(elements(&store)?, want);
    }
    assert_eq!(values(&mut block.compile(&training, &cpu(1))?.start(store)?)?, want);
    Ok(())
}

#[test]
fn the_weights_come_back_under_any_limit_that_training_fitted_in() -> Result<()> {
    let (block, training) = full_training(SMALL)?;
    let limit = block.compile(&training, &cpu(1))?.program().context_bytes();
    let device = Cpu::builder().threads(1).memory_limit(limit).build()?;
    let mut trainer = start(&block, &training, &device)?;
    block.train(&mut trainer, 2)?;
    let (want, store) = (values(&mut trainer)?, trainer.into_parameters()?);
    assert_eq!((elements(&store)?, device.stats().live_bytes), (want.clone(), 4 * want.len()));

    // These weights never fitted the device all at once.
    let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(1), 0));
    let f = module.function("f")?;
    let mut loss = f.full((), tensor_core::DType::F32, 0.0)?;
    for name in ["a", "b", "c", "d", "e", "f"] {
        store.scope("").full(name, [1024], 1.0f32)?;
        loss = f.add(loss, f.sum(f.parameter(&store, name)?, ..)?)?;
    }
    let device = Cpu::builder().threads(1).memory_limit(16 << 10).build()?;
    let training = Training::new("f", loss, Sgd::new(0.25));
    let training = training.compiler(tensor_graph::Compiler::new().budget(16 << 10));
    let program = training.compile(&module, &store, &device)?;
    let mut trainer = program.start_with_offload(store, Offload::Device(cpu(1)))?;
    trainer.step()?;
    assert_eq!(elements(&trainer.into_parameters()?)?, [0.75; 6 * 1024]);
    Ok(())
}

#[test]
fn a_trainer_that_cannot_give_its_parameters_comes_back() -> Result<()> {
    let ((block, training), device) = (full_training(SMALL)?, TestDevice::new());
    let mut trainer = start(&block, &training, &device)?;
    block.train(&mut trainer, 1)?;
    let want = values(&mut trainer)?;
    device.probe().fail_next(Call::Allocation);
    device.probe().fail_after(Call::Download, 3);
    let failed = trainer.into_parameters().unwrap_err();
    assert_eq!(failed.kind(), Backend);
    assert_eq!(elements(&failed.into_inner().into_parameters()?)?, want);
    Ok(())
}

/// `train` adds its input to `total`, the caller sets `offset`, and `predict` counts its runs in `cache`.
fn with_states(store: &Parameters) -> Result<(Module, Value, Training)> {
    let mut module = Module::new();
    let x = module.placeholder::<f64>("x", ())?;
    let [total, offset, cache] = ["total", "offset", "cache"].map(|x| module.state::<f64>(x, []));
    let (total, cache) = (total?, cache?);
    let f = module.function("predict")?;
    f.assign(cache, f.add(cache, 1.0)?)?;
    let all = [f.parameter(store, "w")?, total, offset?, cache].map(|x| f.reshape(x, [1]));
    f.output("y", f.concat(&all.into_iter().collect::<Result<Vec<_>>>()?, 0)?)?;
    let f = module.function("train")?;
    f.assign(total, f.add(total, x)?)?;
    let loss = f.mul(f.parameter(store, "w")?, x)?;
    Ok((module, x, Training::new("train", loss, Sgd::new(1.0))))
}

fn predict(context: &mut Context) -> Result<Vec<f64>> {
    context.run("predict")?.get("y")?.to_vec()
}

#[test]
fn the_states_that_belong_to_a_model_go_with_it_and_a_cache_does_not() -> Result<()> {
    let mut store = scalars(&cpu(1), &[("w", 0.0)])?;
    store.set_state("another model's", Tensor::from_slice(&cpu(1), [1], &[true])?)?;
    let ((module, x, training), mut target) = (with_states(&store)?, store.clone());
    let program = training.compile(&module, &store, &TestDevice::new())?;
    for round in [1.0, 2.0] {
        let mut trainer = program.start(store)?;
        if round == 1.0 {
            trainer.state_mut::<f64>(module.find("offset")?)?.set([], 7.0)?;
        }
        trainer.bind(x, View::from_slice([], &[5.0])?)?;
        trainer.step()?;
        trainer.run("predict")?;
        trainer.blend_into(&mut target, 1.0)?;
        store = trainer.into_parameters()?;
        let names = Vec::from_iter(store.states().map(|(name, _)| name));
        assert_eq!(names, ["another model's", "offset", "total"]);

        let mut copy = scalars(&cpu(1), &[("w", 0.0)])?;
        copy.copy_from(&store)?;
        for store in [&store, &target, &copy, &store.try_clone()?] {
            let program = module.with_parameters(store)?.compile(&cpu(1))?;
            let mut context = program.to_device(&TestDevice::new())?.context()?;
            context.bind(x, View::from_slice([], &[1.0])?)?;
            let want = [-5.0 * round, 5.0 * round, 7.0, 0.0];
            assert_eq!(predict(&mut context)?, want);
            context.run("train")?;
            context.reset()?;
            assert_eq!(predict(&mut context)?, want, "after a reset");
        }
    }
    let before = module.with_parameters(&store)?;
    store.remove_state("total").unwrap();
    let after = module.with_parameters(&store)?;
    assert!(before != after);
    assert_eq!(predict(&mut after.compile(&cpu(1))?.context()?)?, [-10.0, 0.0, 7.0, 0.0]);
    Ok(())
}

#[test]
fn a_stores_state_of_another_type_or_shape_is_refused() -> Result<()> {
    let mut store = scalars(&cpu(1), &[("w", 0.0)])?;
    let (module, _, training) = with_states(&store)?;
    let program = training.compile(&module, &store, &cpu(1))?;
    store.set_state("total", Tensor::from_slice(&cpu(1), [2], &[1.0, 2.0])?)?;
    let message = "*: node * (state \"total\") is f64 [], and was given f64 [2]";
    fails(module.with_parameters(&store), Shape, message);
    store.set_state("total", Tensor::from_slice(&cpu(1), [], &[1.0f32])?)?;
    fails(program.start(store), Elements, "start: node * is f64 [], and was given f32 []");
    Ok(())
}
