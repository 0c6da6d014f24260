//! Groups and schedules.

use tensor_core::ErrorKind::InvalidArgument;
use tensor_core::Result;
use tensor_graph::{Group, Module, Parameters, Schedule, Sgd, Trainer, Training};

use crate::{assert_close, cpu, fails, load, saved, values};

/// Three parameters that start at 1, each with a gradient of 1.
fn trainer(change: impl FnOnce(Training) -> Training) -> Result<Trainer> {
    let (mut module, mut store) = (Module::new(), Parameters::new(&cpu(1), 0));
    ["a", "b", "c"].into_iter().try_for_each(|name| store.scope("").full(name, [], 1.0f64))?;
    let f = module.function("f")?;
    let loss = f.add(
        f.add(f.parameter(&store, "a")?, f.parameter(&store, "b")?)?,
        f.parameter(&store, "c")?,
    )?;
    let training = change(Training::new("f", loss, Sgd::new(0.1).weight_decay(1.0)));
    Ok(training.compile(&module, &store, &cpu(1))?.start(store)?)
}

#[test]
fn each_group_has_its_own_rate_and_decay_and_the_later_one_counts() -> Result<()> {
    let mut grouped = trainer(|x| {
        x.group(Group::new(|name| name != "a").learning_rate(0.25).weight_decay(2.0))
            .group(Group::new(|name| name == "c").weight_decay(0.0))
    })?;
    grouped.set_learning_rate(0.2)?;
    grouped.step()?;
    assert_close(&values(&mut grouped)?, &[0.6, 0.25, 0.75], 1e-15, "the parameters");
    fails(
        trainer(|x| x.group(Group::new(|name| name == "typo"))),
        InvalidArgument,
        "*group 0 has none*",
    );
    fails(
        trainer(|x| x.group(Group::new(|_| true).learning_rate(-1.0))),
        InvalidArgument,
        "group: *",
    );
    Ok(())
}

#[test]
fn schedules_have_their_shapes() {
    let root = 0.5f64.sqrt() / 2.0;
    for (schedule, want) in [
        (Schedule::constant().warm_up(4), [0.25, 0.5, 0.75, 1.0, 1.0, 1.0, 1.0, 1.0]),
        (Schedule::linear(6).warm_up(2), [0.5, 1.0, 1.0, 0.75, 0.5, 0.25, 0.0, 0.0]),
        (Schedule::cosine(4), [1.0, 0.5 + root, 0.5, 0.5 - root, 0.0, 0.0, 0.0, 0.0]),
        (Schedule::linear(1).warm_up(2), [0.5, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]),
    ] {
        assert_close(
            &Vec::from_iter((0..8).map(|step| schedule.factor(step))),
            &want,
            1e-15,
            &schedule.to_string(),
        );
    }
}

#[test]
fn a_checkpoint_carries_the_schedule_and_the_callers_metadata() -> Result<()> {
    let group = || Group::new(|_| true).learning_rate(1.0).weight_decay(0.0);
    let mut first = trainer(|x| x.group(group()).schedule(Schedule::linear(4)))?;
    first.metadata().insert("steps".into(), "my own, with \"quotes\"".into());
    first.step()?;
    let mut second = trainer(|x| x.group(group()))?;
    second.metadata().insert("stale".into(), String::new());
    load(&mut second, &saved(&mut first)?)?;
    assert_eq!(second.metadata(), first.metadata());
    second.step()?;
    assert_eq!(values(&mut second)?, [1.0 - 1.0 - 0.75; 3]);
    Ok(())
}
