//! What one rank gets wrong is an error on all, and changes nothing.

use std::fs;

use tensor_core::ErrorKind::{
    self, Format, InvalidArgument, Io, NotFinite, OutOfBounds, Unsupported, Unwritten,
};
use tensor_core::{Cpu, DType, Device, Error, Isa, Result, Tensor, View};
use tensor_dist::World;
use tensor_graph::{Compiler, Dim, Module, Parameters, Schedule, Sgd, Trainer, Training};
use tensor_testkit::mpi::on_ranks;
use tensor_testkit::{Call, TestDevice};

use crate::model::{CLASSES, Model};
use crate::{load, saved};

/// Checks that every rank has the same error, of this kind and with these words.
#[track_caller]
fn all_fail<T>(
    world: &World,
    result: Result<T, impl Into<Error>>,
    kind: ErrorKind,
    words: &[&str],
) {
    let error = result.map(drop).map_err(Into::into).expect_err("it must fail");
    world.check_same([("the error", &error)]).unwrap();
    let has_words = words.iter().all(|word| error.to_string().contains(word));
    assert!(error.kind() == kind && has_words, "{:?}: {error}", error.kind());
}

fn bad_steps_leave_no_trace(world: &World) -> Result<()> {
    let cpu = Device::cpu();
    let model = Model::new(&cpu, DType::F32, 1)?;
    let start = || model.start(&model.training.clone().ranks(world), &cpu);
    let (mut trainer, mut clean) = (start()?, start()?);
    let good = |trainer: &mut Trainer, number| model.bind(trainer, number);
    // It is in the first round or a later one, beside other micro-batches or alone.
    for bad in [1, 4, 6] {
        let mut spoilt = |spoil: &dyn Fn(&mut Trainer, usize) -> Result<f64>| {
            let outcome = trainer.step_over(7, |trainer, number| {
                let rows = model.bind(trainer, number)?;
                if number == bad { spoil(trainer, rows as usize) } else { Ok(rows) }
            });
            outcome.map(drop)
        };
        let place = &*format!("micro-batch {bad}: ");
        let label = spoilt(&|trainer, rows| {
            trainer
                .bind(model.labels, View::from_slice([rows], &vec![CLASSES as i64; rows])?)
                .map(|()| 1.0)
        });
        all_fail(world, label, OutOfBounds, &[place, "cross_entropy"]);
        let nan = spoilt(&|trainer, _| {
            trainer.bind(model.gain, View::from_slice([], &[f32::NAN])?).map(|()| 1.0)
        });
        all_fail(world, nan, NotFinite, &[place, "the loss is NaN"]);
        all_fail(world, spoilt(&|_, _| Ok(-1.0)), InvalidArgument, &[place, "the weight is -1"]);
        all_fail(world, spoilt(&|_, _| Err(Error::new(Io, "no data"))), Io, &[place, "no data"]);
        for change in [
            &|x: &mut Trainer| x.run("noise").map(drop),
            &|x: &mut Trainer| x.run("forget").map(drop),
            &|x: &mut Trainer| x.set_learning_rate(1.0),
            &|x: &mut Trainer| x.parameter_mut::<f32>("table").map(drop),
            &|x: &mut Trainer| x.apply().map(drop),
            &|x: &mut Trainer| {
                x.run("peek").map(drop).map(|()| x.set_schedule(Schedule::constant()))
            },
        ] as [&dyn Fn(&mut Trainer) -> Result<()>; _]
        {
            let changed = spoilt(&|trainer, _| change(trainer).map(|()| 1.0));
            all_fail(world, changed, InvalidArgument, &[place, "inside `step_over`"]);
        }
        // Only the sum overflows.
        all_fail(world, spoilt(&|_, _| Ok(1e300)), NotFinite, &["is not finite"]);
        let stale =
            trainer.step_over(7, |x, number| if number == bad { Ok(1.0) } else { good(x, number) });
        all_fail(world, stale, Unwritten, &[place, "is not bound"]);
        trainer.step_over(3, good)?;
        clean.step_over(3, good)?;
    }
    all_fail(world, trainer.step_over(0, good), InvalidArgument, &["at least one micro-batch"]);
    assert!(saved(world, &mut trainer)? == saved(world, &mut clean)?);
    let [ours, theirs] = [trainer, clean].map(|mut x| x.parameters(&cpu));
    let (ours, theirs) = (ours?, theirs?);
    assert!(ours.get::<f32>("table")? == theirs.get::<f32>("table")?);
    assert!(
        ours.states().zip(theirs.states()).all(|(a, b)| a.1.view::<f32>().ok() == b.1.view().ok())
    );
    Ok(())
}

#[test]
fn a_step_that_fails_in_a_later_micro_batch_changes_nothing() -> Result<()> {
    bad_steps_leave_no_trace(&World::alone())
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn a_bad_micro_batch_on_one_rank_changes_nothing_on_any() -> Result<()> {
    on_ranks(&[3], |world| bad_steps_leave_no_trace(&world))
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn ranks_that_differ_are_refused_with_what_differs() -> Result<()> {
    on_ranks(&[2], |world| {
        let (cpu, odd) = (Device::cpu(), world.rank() == 1);
        let new = || Model::new(&cpu, DType::F32, 1);
        let refused = |change: &dyn Fn(&mut Model) -> Result<()>, words: &[&str]| {
            let mut model = new()?;
            odd.then(|| change(&mut model)).transpose()?;
            let outcome = model.start(&model.training.clone().ranks(&world), &cpu);
            all_fail(
                &world,
                outcome,
                InvalidArgument,
                &[&["rank 1: it differs from rank 0: "], words].concat(),
            );
            Result::<_>::Ok(())
        };
        let with = |change: fn(Training) -> Training| {
            move |model: &mut Model| {
                model.training = change(model.training.clone());
                Ok(())
            }
        };
        refused(&with(|x| x.clip_norm(2.0)), &["the clipping is 2 and not 0.1"])?;
        refused(
            &with(|x| x.compiler(Compiler::new().budget(1))),
            &["the budget is 1 and not none"],
        )?;
        refused(
            &|x| x.store.unfreeze("frozen"),
            &["\"frozen.weight\" is f32 [67, 67] and not f32 [67, 67], frozen"],
        )?;
        refused(
            &|x| x.store.get_mut::<f32>("table")?.set([20_000, 5], 9.0),
            &["the hash of \"table\""],
        )?;
        refused(
            &|x| Model::new(&cpu, DType::F32, 2).map(|new| *x = new),
            &["the generator is seed 2"],
        )?;
        refused(
            &|x| x.module.edit_function("train")?.output("more", x.gain),
            &["listing", "\"more\""],
        )?;

        let mut model = new()?;
        let training = model.training.clone().ranks(&world);
        if Isa::best() != Isa::Portable {
            let capped =
                Cpu::builder().max_isa(if odd { Isa::Portable } else { Isa::best() }).build()?;
            all_fail(
                &world,
                model.start(&training, &capped),
                InvalidArgument,
                &["the device is a CPU with"],
            );
        }
        let mut trainer = model.start(&training, &cpu)?;
        let bind = |trainer: &mut Trainer, number| model.bind(trainer, number);
        let counts = trainer.step_over(2 + world.rank(), bind);
        all_fail(&world, counts, InvalidArgument, &["the number of micro-batches is 3 and not 2"]);
        all_fail(&world, trainer.step(), InvalidArgument, &["on 2 ranks: use `step_over`"]);
        all_fail(
            &world,
            trainer.accumulate(1.0),
            InvalidArgument,
            &["on 2 ranks: use `step_over`"],
        );
        trainer.set_learning_rate(world.rank() as f64)?;
        all_fail(
            &world,
            trainer.step_over(2, bind),
            InvalidArgument,
            &["the learning rate is 1 and not 0"],
        );

        model.module.constant("c", Tensor::from_slice(&cpu, [], &[world.rank() as f32])?)?;
        all_fail(&world, model.start(&training, &cpu), InvalidArgument, &["constant", "\"c\""]);
        Ok(())
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn a_file_that_one_rank_cannot_use_fails_on_all() -> Result<()> {
    on_ranks(&[2], |world| {
        let cpu = Device::cpu();
        let model = Model::new(&cpu, DType::F32, 1)?;
        let mut trainer = model.start(&model.training.clone().ranks(&world), &cpu)?;
        let first = saved(&world, &mut trainer)?;
        trainer.step_over(2, |x, number| model.bind(x, number))?;
        let second = saved(&world, &mut trainer)?;

        let stale = load(&mut trainer, [&second, &first][world.rank()]);
        all_fail(&world, stale, InvalidArgument, &["the file's steps is 0 and not 1"]);
        let cut = load(&mut trainer, &first[..first.len() - world.rank()]);
        all_fail(&world, cut, Format, &["rank 1: "]);
        all_fail(&world, trainer.save("/none/file"), Io, &["rank 0: ", "/none/file"]);
        if fs::exists("/dev/full").is_ok_and(|exists| exists) {
            all_fail(&world, trainer.save("/dev/full"), Io, &["rank 0: "]);
        }
        assert!(saved(&world, &mut trainer)? == second);
        Ok(())
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn a_device_that_fails_anywhere_in_a_step_leaves_no_rank_waiting_or_wrong() -> Result<()> {
    on_ranks(&[2], |world| {
        let device = TestDevice::new();
        let model = Model::new(&Device::cpu(), DType::F32, 1)?;
        let mut trainer = model.start(&model.training.clone().ranks(&world), &device)?;
        let step = |x: &mut Trainer| x.step_over(3, |x, number| model.bind(x, number)).map(drop);
        let (before, uploads) =
            (saved(&world, &mut trainer)?, || device.probe().calls(Call::Upload));
        let first = uploads();
        step(&mut trainer)?;
        let mut count = [(uploads() - first) as i64];
        world.broadcast(tensor_core::ViewMut::from_slice([1], &mut count)?, 1)?;
        let (after, mut torn) = (saved(&world, &mut trainer)?, Vec::new());
        for earlier in (0..count[0] as u64).rev().step_by(5) {
            load(&mut trainer, &before)?;
            _ = (world.rank() == 1).then(|| device.probe().fail_after(Call::Upload, earlier));
            all_fail(&world, step(&mut trainer), ErrorKind::Backend, &["rank 1: "]);
            let again = step(&mut trainer);
            torn.push(again.is_err());
            match again {
                Ok(()) => assert!(saved(&world, &mut trainer)? == after),
                refused => all_fail(&world, refused, Unwritten, &["load a checkpoint"]),
            }
        }
        assert!(torn.contains(&true) && torn.contains(&false));
        Ok(())
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn states_that_tie_one_micro_batch_to_the_next_are_refused() -> Result<()> {
    on_ranks(&[2], |world| {
        for (is_read, words) in
            [(true, "the loss depends on node %0 (state"), (false, "a fixed shape")]
        {
            let (mut module, mut store) = (Module::new(), Parameters::new(&Device::cpu(), 0));
            store.scope("").full("w", [], 1.0f32)?;
            let memory = module.state::<f32>("memory", [])?;
            let f = module.function("f")?;
            let x = f.placeholder::<f32>("x", [Dim::symbol("n", 4)?])?;
            let y = f.mul(x, f.parameter(&store, "w")?)?;
            let mixed = f.sum(f.maximum(y, memory)?, ..)?;
            f.assign(memory, mixed)?;
            let loss = if is_read { mixed } else { f.sum(y, ..)? };
            let training = Training::new("f", loss, Sgd::new(1.0)).ranks(&world);
            all_fail(
                &world,
                training.compile(&module, &store, &Device::cpu()),
                Unsupported,
                &[words],
            );
        }
        Ok(())
    })
}
