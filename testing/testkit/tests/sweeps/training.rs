//! Training, from compiling it to taking its parameters, with checkpoints on the way.

use std::cell::Cell;
use std::fs;

use tensor_core::{Device, ErrorKind, Result};
use tensor_graph::{AdamW, Module, Parameters, Trainer, Training, Value};
use tensor_rand::Normal;
use tensor_testkit::{Failures, Sweep, fails};

use crate::model::{ROWS, Setting, WEIGHTS, WIDTH, has_changed_states, network, settings};
use crate::{bits, expect, wave};

/// With a constant to pack, dropout, clipping and an optimiser that has state.
fn training(host: &Device) -> Result<(Module, Parameters, Training, Value)> {
    let (mut module, mut store) = (Module::new(), Parameters::new(host, 5));
    for (name, shape) in WEIGHTS {
        store.scope("").random::<f32>(name, shape, Normal::new(0.0, 0.3)?)?;
    }
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", [ROWS, WIDTH])?;
    let mixed = f.matmul(x, f.constant("mix", wave(host, &[WIDTH, WIDTH])?)?)?;
    let [up, bias, down] = WEIGHTS.map(|(name, _)| f.parameter(&store, name));
    let y = network(&f, f.dropout(mixed, 0.25)?, [up?, bias?, down?])?;
    let training = Training::new("f", f.mean_squared_error(y, x)?, AdamW::new(0.01)).clip_norm(0.1);
    Ok((module, store, training, x))
}

fn check_torn(trainer: &mut Trainer, sweep: &Sweep, store: &Parameters) {
    let outcomes = [
        ("step", trainer.step().map(drop)),
        ("save", trainer.save(sweep.folder().join("torn"))),
        ("parameters", trainer.parameters(&sweep.cpu).map(drop)),
        ("blend_into", trainer.blend_into(&mut store.clone(), 0.5)),
    ];
    for (op, outcome) in outcomes {
        let why = "an earlier failure left the parameters partly changed: load a checkpoint first";
        fails(outcome, ErrorKind::Unwritten, &format!("{op}: {why}"));
    }
}

/// A failed step is repeated as it stands, unless its update has begun. Also counts those of each kind.
fn sweep_setting(sweep: &Sweep, setting: &Setting) -> Result<(Failures, [usize; 2])> {
    let (module, store, training, x) = training(&sweep.cpu)?;
    let roomy = training.compile(&module, &store, setting.device)?;
    let training = training.compiler(setting.compiler(roomy.program(), 2));
    drop(roomy);
    let (input, path) = (wave(&sweep.cpu, &[ROWS, WIDTH])?, sweep.folder().join("checkpoint"));
    let [whole, torn] = [(); 2].map(|()| Cell::new(0));
    let failures = sweep.run(|trial| {
        let program = trial.stage("compile", |_| training.compile(&module, &store, setting.device));
        setting.check_plan(program.program());
        let mut trainer = trial.stage("start", |_| match &setting.offload {
            Some(offload) => Ok(program.start_with_offload(store.try_clone()?, offload.clone())?),
            None => Ok(program.start(store.try_clone()?)?),
        });
        trial.stage("bind", |_| trainer.bind(x, &input));
        let mut seen = Vec::new();
        for steps in 0..2 {
            let old = fs::read(&path).ok();
            trial.stage("save", |_| {
                assert!(fs::read(&path).ok() == old, "a failed save has changed the file");
                trainer.save(&path)
            });
            seen.extend(trial.stage("step", |failed| {
                assert_eq!(trainer.steps(), steps);
                if failed.is_some_and(has_changed_states) {
                    torn.update(|count| count + 1);
                    check_torn(&mut trainer, sweep, &store);
                    trainer.load(&path)?;
                } else if failed.is_some() {
                    whole.update(|count| count + 1);
                }
                let loss = trainer.step()?.get::<f32>("loss")?;
                Ok(trial.stage("read", |_| bits(loss)))
            }));
        }
        let mut keep = |trainer: &mut Trainer| -> Result<()> {
            let copy = trial.stage("parameters", |_| trainer.parameters(&sweep.cpu));
            copy.iter().try_for_each(|(_, x)| bits(x.view::<f32>()?).map(|x| seen.extend(x)))
        };
        keep(&mut trainer)?;
        trial.stage("load", |failed| {
            failed.inspect(|_| check_torn(&mut trainer, sweep, &store));
            trainer.load(&path)
        });
        keep(&mut trainer)?;
        let checkpoint = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        Ok((seen, checkpoint))
    });
    Ok((failures, [whole.get(), torn.get()]))
}

#[test]
fn training_from_compilation_onward() -> Result<()> {
    let sweep = Sweep::alone();
    for setting in settings(&sweep) {
        let (failures, [whole, torn]) = sweep_setting(&sweep, &setting)?;
        setting.check_reach(&failures, ["start", "step"]);
        if setting.device.as_cpu().is_none() {
            let stages = [
                ("first Download", "save parameters"),
                ("first Upload", "start load"),
                ("cpu Allocation", "save load parameters"),
            ];
            expect(&failures, &stages);
            // Each parameter's update is one kernel, in each of two steps.
            let updates = 2 * WEIGHTS.len();
            assert!(whole > 50 && torn >= updates, "{whole} whole and {torn} torn");
            assert!(setting.offload.is_some() || torn == updates, "{torn} torn");
        }
    }
    Ok(())
}
