//! A graph, from compiling it to reading its results.

use tensor_core::{Device, Result};
use tensor_graph::{Context, Module, Program};
use tensor_testkit::{Failures, Sweep, Trial};

use crate::model::{ROWS, Setting, WEIGHTS, WIDTH, has_changed_states, network, settings};
use crate::{bits, expect, wave};

/// Its constants are on `home`. One is folded, two are packed, and the state adds up the results.
fn module(home: &Device) -> Result<Module> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let x = f.placeholder::<f32>("x", [ROWS, WIDTH])?;
    let total = f.state::<f32>("total", [ROWS, WIDTH])?;
    let [up, bias, down] = WEIGHTS.map(|(name, shape)| f.constant(name, wave(home, shape)?));
    let weights = [up?, f.mul(bias?, 0.5)?, down?];
    let y = network(&f, f.add(x, total)?, weights)?;
    let next = f.add(total, y)?;
    f.assign(total, next)?;
    f.output("y", f.softmax(network(&f, next, weights)?, 0)?)?;
    Ok(module)
}

/// Two requests in one context. A failed run is repeated as it stands, unless it says that it may have
/// changed the state.
fn serve(trial: &Trial, setting: &Setting, module: &Module, program: &Program) -> Result<Vec<u32>> {
    setting.check_plan(program);
    let (x, total, mut seen) = (module.find("x")?, module.find("total")?, Vec::new());
    let mut context: Context = trial.stage("context", |_| match &setting.offload {
        Some(offload) => program.context_with_offload(offload.clone()),
        None => program.context(),
    });
    let input = trial.stage("input", |_| wave(&Device::cpu(), &[WIDTH, ROWS]));
    trial.stage("bind", |_| context.bind(x, input.t()));
    for _ in 0..2 {
        let saved =
            trial.stage("state", |_| context.state::<f32>(total)?.to_device(&Device::cpu()));
        seen.extend(trial.stage("run", |failed| {
            if failed.is_some_and(has_changed_states) {
                saved.transfer_into(context.state_mut(total)?)?;
            }
            let y = context.run("f")?.get::<f32>("y")?;
            Ok(trial.stage("read", |_| bits(y)))
        }));
    }
    trial.stage("reset", |_| context.reset());
    seen.extend(trial.stage("state", |_| bits(context.state::<f32>(total)?)));
    Ok(seen)
}

fn sweep_setting(sweep: &Sweep, setting: &Setting) -> Result<Failures> {
    let module = module(&sweep.cpu)?;
    let compiler = setting.compiler(&module.compile(setting.device)?, 3);
    Ok(sweep.run(|trial| {
        let program = trial.stage("compile", |_| compiler.compile(&module, setting.device));
        serve(trial, setting, &module, &program)
    }))
}

#[test]
fn a_graph_from_compilation_onward() -> Result<()> {
    let sweep = Sweep::alone();
    for setting in settings(&sweep) {
        setting.check_reach(&sweep_setting(&sweep, &setting)?, ["context", "run"]);
    }
    Ok(())
}

#[test]
fn a_graph_that_is_folded_on_one_device_and_moves_to_another() -> Result<()> {
    let sweep = Sweep::alone();
    let (module, setting) =
        (module(&sweep.first)?, Setting { device: &sweep.second, offload: None });
    let failures = sweep.run(|trial| {
        let program = trial.stage("compile", |_| module.clone().into_program(&sweep.first));
        let moved = trial.stage("move", |_| program.to_device(setting.device));
        serve(trial, &setting, &module, &moved)
    });
    let stages = [
        ("first Allocation", "compile move"),
        ("first Download", "move"),
        ("cpu Allocation", "move"),
        ("second Allocation", "move context"),
        ("second Upload", "move bind"),
        ("second Kernel", "move run reset"),
    ];
    expect(&failures, &stages);
    Ok(())
}
