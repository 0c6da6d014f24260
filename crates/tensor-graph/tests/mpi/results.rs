//! The same bits on any number of ranks, in less memory.

use tensor_core::{Cpu, DType, Device, Result, View};
use tensor_dist::World;
use tensor_graph::{Compiler, Dim, Module, Outputs, Parameters, Sgd, Trainer, Training};
use tensor_testkit::TestDevice;
use tensor_testkit::mpi::on_ranks;

use crate::model::Model;
use crate::{load, saved};

/// The micro-batches of each step.
const COUNTS: [usize; 4] = [5, 2, 4, 7];

type Bind<'a> = &'a dyn Fn(&mut Trainer, usize) -> Result<f64>;

fn figures(outputs: Outputs<'_>) -> Result<(f32, f64)> {
    Ok((outputs.get("loss")?.get([])?, outputs.get("gradient_norm")?.get([])?))
}

fn by_hand(trainer: &mut Trainer, count: usize, bind: Bind<'_>) -> Result<(f32, f64)> {
    for number in 0..count {
        let weight = bind(trainer, number)?;
        trainer.accumulate(weight)?;
    }
    figures(trainer.apply()?)
}

/// Trains on the ranks and alone. Halfway, each goes on from the other's checkpoint. Returns the trainer on the ranks.
fn compare(
    world: &World,
    model: &Model,
    trainings: [&Training; 2],
    device: &Device,
    bind: Bind<'_>,
) -> Result<Trainer> {
    let start = || {
        Result::<_>::Ok((
            model.start(&trainings[0].clone().ranks(world), device)?,
            model.start(trainings[1], device)?,
        ))
    };
    let (mut ours, mut alone) = start()?;
    for (step, count) in COUNTS.into_iter().enumerate() {
        let want = by_hand(&mut alone, count, bind)?;
        assert_eq!(figures(ours.step_over(count, bind)?)?, want, "step {step}");
        assert!(want.1 > 0.1, "the step is clipped");
        if step % 2 == 1 {
            let (got, want) = (saved(world, &mut ours)?, saved(&World::alone(), &mut alone)?);
            assert!(got == want, "after step {step}");
            (ours, alone) = start()?;
            load(&mut ours, &want)?;
            load(&mut alone, &got)?;
        }
    }
    Ok(ours)
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn checkpoints_have_the_bytes_of_one_process_and_resume_there() -> Result<()> {
    on_ranks(&[2, 3, 4], |world| {
        let cpu = Cpu::builder().threads(1 + world.rank() % 2).build()?;
        for dtype in [DType::F32, [DType::F64, DType::Bf16, DType::F16][world.size() - 2]] {
            let model = Model::new(&cpu, dtype, 1)?;
            compare(&world, &model, [&model.training; 2], &cpu, &|x, number| {
                model.bind(x, number)
            })?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn a_budget_holds_and_changes_no_byte_and_neither_do_the_passes_or_another_device() -> Result<()> {
    on_ranks(&[3], |world| {
        const BUDGET: usize = 9 << 20;
        let cpu = Cpu::builder().threads(1).build()?;
        let model = Model::new(&Device::cpu(), DType::F32, 1)?;
        let bind: Bind<'_> = &|trainer, number| model.bind(trainer, number);
        let tight = model.training.clone().compiler(Compiler::new().budget(BUDGET));
        compare(&world, &model, [&tight, &model.training], &cpu, bind)?;

        let limited = Cpu::builder().threads(1).memory_limit(BUDGET).build()?;
        let mut trainer = model.start(&tight.ranks(&world), &limited)?;
        assert!(trainer.parameter::<f32>("table").is_err(), "it is in tiles");
        trainer.step_over(4, bind)?;
        saved(&world, &mut trainer)?;

        let plain = model.training.clone().compiler(Compiler::new().passes(&[]));
        compare(&world, &model, [&plain; 2], &cpu, bind)?;
        compare(&world, &model, [&model.training; 2], &TestDevice::new(), bind).map(drop)
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn a_micro_batch_that_overflows_lowers_the_scale_as_in_one_process() -> Result<()> {
    on_ranks(&[3], |world| {
        let cpu = Device::cpu();
        for (dtype, gain) in [(DType::F16, 40.0f32), (DType::F32, 1e24)] {
            let model = Model::new(&cpu, dtype, 1)?;
            let bind: Bind<'_> = &|trainer, number| {
                let gain = [1.0, gain, 8.0 * gain][(number + trainer.steps() as usize) % 3];
                let rows = model.bind(trainer, number)?;
                trainer.bind(model.gain, View::from_slice([], &[gain])?).map(|()| rows)
            };
            let mut trainer = compare(&world, &model, [&model.training; 2], &cpu, bind)?;
            // In f32, it is the sums of squares that overflow.
            let (_, norm) = figures(trainer.step_over(3, bind)?)?;
            assert!(if dtype == DType::F16 { trainer.loss_scale() <= 1024.0 } else { norm > 1e20 });
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn the_mean_is_over_the_examples_and_a_rank_may_have_none() -> Result<()> {
    on_ranks(&[1, 2, 4], |world| {
        let (mut module, mut store) = (Module::new(), Parameters::new(&Device::cpu(), 0));
        store.scope("").full("w", [], 1.0f64)?;
        let f = module.function("f")?;
        let x = f.placeholder::<f64>("x", [Dim::symbol("examples", 2)?])?;
        let loss = f.mean(f.mul(x, f.parameter(&store, "w")?)?, ..)?;
        let training = Training::new("f", loss, Sgd::new(1.0)).ranks(&world);
        let mut trainer = training.compile(&module, &store, &Device::cpu())?.start(store)?;
        let mut bound = Vec::new();
        let outputs = trainer.step_over(2, |trainer, number| {
            let part = [&[1.0, 1.0][..], &[4.0]][number];
            bound.push(number);
            trainer.bind(x, View::from_slice([part.len()], part)?).map(|()| part.len() as f64)
        })?;
        assert_eq!(outputs.get::<f64>("loss")?.get([])?, 2.0);
        assert_eq!(trainer.parameter::<f64>("w")?.get([])?, -1.0);
        assert_eq!(bound, Vec::from_iter((world.rank()..2).step_by(world.size())));
        Ok(())
    })
}

#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn each_rank_holds_a_share_of_the_optimisers_state() -> Result<()> {
    on_ranks(&[2, 4], |world| {
        let (cpu, ranks) = (Device::cpu(), world.size() as f64);
        let model = Model::new(&cpu, DType::F32, 1)?;
        let weights =
            4 * model.store.iter().map(|(_, x)| x.shape().iter().product::<usize>()).sum::<usize>();
        let program =
            model.training.clone().ranks(&world).compile(&model.module, &model.store, &cpu)?;
        // Beside the parameters are shares of two averages, of the gradients' sum and of the new values.
        let copies = program.program().context_bytes() as f64 / weights as f64;
        assert!(copies < 1.05 + 4.0 / ranks, "{copies}");
        Ok(())
    })
}

#[cfg(feature = "conv")]
#[test]
#[ignore = "needs MPI; `cargo xtask test --mpi` runs it"]
fn batch_norms_statistics_move_as_in_one_process() -> Result<()> {
    use tensor_core::Uninit;
    use tensor_graph::ConvOptions;
    use tensor_rand::{Generator, Normal};

    on_ranks(&[3], |world| {
        let (cpu, normal) = (Device::cpu(), Normal::new(0.5, 1.0)?);
        let (mut module, mut store) = (Module::new(), Parameters::new(&cpu, 0));
        for (name, shape) in [("filters", &[4, 2, 3, 3][..]), ("scale", &[4]), ("shift", &[4])] {
            store.scope("").random::<f32>(name, shape, normal)?;
        }
        let running = [module.state::<f32>("mean", [4])?, module.state::<f32>("variance", [4])?];
        let (f, images) = (module.function("f")?, Dim::symbol("images", 7)?);
        let (x, p) =
            (f.placeholder::<f32>("x", (images, 2, 5, 5))?, |name| f.parameter(&store, name));
        let y = f.conv(x, p("filters")?, None, ConvOptions::new())?;
        let y = f.batch_norm_training(y, running, p("scale")?, p("shift")?, 1e-5, 0.1)?;
        let training = Training::new("f", f.mean(f.exp(y)?, ..)?, Sgd::new(0.1).momentum(0.9));
        let training = training.clip_norm(1.0).accumulating();
        let start = |world| {
            Result::<_>::Ok(
                training
                    .clone()
                    .ranks(world)
                    .compile(&module, &store, &cpu)?
                    .start(store.clone())?,
            )
        };
        let bind: Bind<'_> = &|trainer, number| {
            let mut generator = Generator::with_stream(trainer.steps(), number as u64);
            let images =
                generator.fill(Uninit::<f32>::new(&cpu, [number + 1, 2, 5, 5])?, normal)?;
            trainer.bind(x, &images).map(|()| number as f64 + 1.0)
        };
        let one = World::alone();
        let (mut ours, mut alone) = (start(&world)?, start(&one)?);
        for count in COUNTS {
            assert_eq!(figures(ours.step_over(count, bind)?)?, by_hand(&mut alone, count, bind)?);
        }
        assert!(saved(&world, &mut ours)? == saved(&one, &mut alone)?);
        assert!(ours.state::<f32>(running[0])? == alone.state::<f32>(running[0])?);
        Ok(())
    })
}

#[test]
fn one_micro_batch_of_weight_1_gives_the_bits_of_a_whole_step() -> Result<()> {
    let (cpu, one) = (Device::cpu(), World::alone());
    for dtype in [DType::F32, DType::F16] {
        let model = Model::new(&cpu, dtype, 1)?;
        let (mut whole, mut dealt) =
            (model.start(&model.training, &cpu)?, model.start(&model.training, &cpu)?);
        for _ in 0..6 {
            model.bind(&mut whole, 0)?;
            assert_eq!(
                figures(dealt.step_over(1, |x, number| model.bind(x, number).map(|_| 1.0))?)?,
                figures(whole.step()?)?
            );
        }
        assert!(saved(&one, &mut whole)? == saved(&one, &mut dealt)?);
    }
    Ok(())
}
