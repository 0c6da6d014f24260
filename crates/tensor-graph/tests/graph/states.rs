//! Values that last from one run to the next.

use tensor_core::{DType, Result, View};
use tensor_fixtures::decoder::Decoder;
use tensor_graph::{Compiler, Context, Dim, Module, Offload, Value};
use tensor_testkit::TestDevice;

use crate::{call, cpu, module_of};

#[test]
fn a_decoder_stepping_through_its_cache_agrees_with_recomputing() -> Result<()> {
    let (decoder, module) = Decoder::new(&cpu(1))?;
    decoder.check(&Compiler::new().passes(&[]).compile(&module, &cpu(1))?)?;
    decoder.check(&module.compile(&cpu(3))?)?;
    decoder.check(&module.into_program(&cpu(1))?.to_device(&TestDevice::new())?)
}

#[test]
fn a_decoder_writes_only_its_slice() -> Result<()> {
    let (decoder, module) = Decoder::new(&cpu(1))?;
    let program = module.compile(&cpu(1))?;
    let listing = program.to_string();
    let writes = Vec::from_iter(listing.lines().filter(|line| line.contains("write_slice")));
    assert_eq!(writes.len(), decoder.caches.len());
    for (line, cache) in writes.iter().zip(&decoder.caches) {
        assert!(line.contains(&format!("= write_slice({cache:?}, ")), "{line}");
        assert!(line.ends_with(&format!("(over {cache:?})")), "{line}");
    }
    assert!(!listing.contains("copy"), "{listing}");
    Ok(())
}

#[test]
fn each_context_has_its_own_states_which_the_caller_can_set() -> Result<()> {
    let (module, x) = module_of([2], |f, x| {
        let sum = f.state::<f32>("sum", [2])?;
        f.assign(sum, f.add(sum, x)?).map(|()| sum)
    })?;
    let (program, sum) = (module.compile(&TestDevice::new())?, module.find("sum")?);
    let (mut a, mut b) = (program.context()?, program.context()?);
    assert_eq!(call(&mut a, "f", x, &[1.0, 2.0])?, [0.0, 0.0]);
    assert_eq!(call(&mut b, "f", x, &[5.0, 5.0])?, [0.0, 0.0]);
    assert_eq!(call(&mut a, "f", x, &[1.0, 2.0])?, [1.0, 2.0]);
    View::from_slice([2], &[7.0f32, 8.0])?.transfer_into(b.state_mut(sum)?)?;
    assert_eq!(call(&mut b, "f", x, &[1.0, 1.0])?, [7.0, 8.0]);
    b.reset()?;
    assert_eq!(a.state::<f32>(sum)?.to_vec()?, [2.0, 4.0]);
    assert_eq!(b.state::<f32>(sum)?.to_vec()?, [0.0, 0.0]);
    Ok(())
}

#[test]
fn a_context_that_was_reset_answers_every_call_as_a_new_one_does() -> Result<()> {
    let at = Dim::symbol("at", 2)?;
    let (module, x) = module_of([Dim::symbol("len", 32)?], |f, x| {
        let log = f.state::<f32>("log", [40])?;
        #[cfg(feature = "train")]
        let x = f.dropout(x, 0.5)?;
        let next = f.write_slice(log, 0, at, x)?;
        f.assign(log, next).map(|()| next)
    })?;
    let answers = |context: &mut Context| {
        let unbound = context.run("f").map(drop).map_err(|error| error.to_string());
        let sizeless = call(context, "f", x, &[1.0; 20]).map_err(|error| error.to_string());
        context.set_size(at, 1)?;
        assert!(unbound.is_err() && sizeless.is_err());
        Result::<_>::Ok((unbound, sizeless, context.run("f")?.get::<f32>("y")?.to_vec()?))
    };
    let program = module.compile(&cpu(1))?;
    let mut used = program.context()?;
    used.set_size(at, 2)?;
    call(&mut used, "f", x, &[7.0; 32])?;
    used.reset()?;
    assert_eq!(answers(&mut used)?, answers(&mut program.context()?)?);
    Ok(())
}

#[test]
fn three_states_rotate() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("rotate")?;
    let states = [f.state::<i32>("a", [1])?, f.state::<i32>("b", [1])?, f.state::<i32>("c", [1])?];
    (0..3).try_for_each(|i| f.assign(states[i], states[(i + 1) % 3]))?;
    let mut context = module.compile(&cpu(1))?.context()?;
    (0..3).try_for_each(|i| context.state_mut(states[i])?.set([0], i as i32))?;
    for turn in 1..5 {
        context.run("rotate")?;
        for (i, &state) in states.iter().enumerate() {
            assert_eq!(context.state::<i32>(state)?.get([0])?, ((i + turn) % 3) as i32);
        }
    }
    Ok(())
}

/// Its function writes a row of a cache twice, adds to a total and to a table, and only then divides by
/// the input's last element and looks up its first.
fn bookkeeping() -> Result<(Module, Value, Dim)> {
    let (mut module, row) = (Module::new(), Dim::symbol("row", 7)?);
    let f = module.function("f")?;
    let x = f.placeholder::<i32>("x", [1, 64])?;
    let (cache, total) = (f.state::<i32>("cache", [8, 64])?, f.state::<i32>("total", [1, 64])?);
    let table = f.state::<i32>("table", [4])?;
    let written = f.write_slice(f.write_slice(cache, 0, row, x)?, 0, 3, f.add(x, x)?)?;
    f.assign(cache, written)?;
    f.assign(total, f.add(total, x)?)?;
    let element = |at: usize| f.slice(f.squeeze(x, 0)?, 0, at, at + 1);
    f.assign(table, f.scatter_add(table, 0, element(1)?, element(2)?)?)?;
    f.output("y", f.gather(f.div(written, element(63)?)?, 0, element(0)?)?)?;
    Ok((module, x, row))
}

#[test]
fn a_run_that_fails_for_its_data_leaves_every_state_as_it_was() -> Result<()> {
    let (module, x, row) = bookkeeping()?;
    let roomy = module.compile(&cpu(1))?;
    assert!(roomy.to_string().contains(&format!("(over {:?})", module.find("cache")?)), "{roomy}");
    let tight = Compiler::new().budget(roomy.context_bytes() - 256).compile(&module, &cpu(1))?;
    assert!(tight.memory_plan().offload_bytes() > 0);
    for program in [roomy, tight, Compiler::new().passes(&[]).compile(&module, &TestDevice::new())?]
    {
        let mut context = program.context_with_offload(Offload::Device(cpu(1)))?;
        let mut model = [vec![0; 8 * 64], vec![0; 64], vec![0; 4]];
        // Every other run has one bad element: the row to look up, the table's index or the divisor.
        for turn in 0..16 {
            let mut given = [turn as i32 + 1; 64];
            given[..2].fill(turn as i32 % 4);
            let bad = (turn % 2 == 1).then(|| [(0, 8), (1, 4), (63, 0)][turn % 3]);
            bad.inspect(|&(at, value)| given[at] = value);
            context.bind(x, View::from_slice([1, 64], &given)?)?;
            context.set_size(row, turn % 5)?;
            let outcome = context.run("f").map(drop).map_err(|error| error.to_string());
            assert_eq!(outcome.is_ok(), bad.is_none(), "{outcome:?}");
            if let Err(message) = outcome {
                assert!(!message.contains("may have changed"), "{message}");
            } else {
                model[0][turn % 5 * 64..][..64].copy_from_slice(&given);
                model[0][3 * 64..][..64].copy_from_slice(&given.map(|x| 2 * x));
                model[1].iter_mut().zip(given).for_each(|(total, x)| *total += x);
                model[2][given[1] as usize] += given[2];
            }
            for (name, want) in ["cache", "total", "table"].into_iter().zip(&model) {
                let got = context.state::<i32>(module.find(name)?)?.to_vec()?;
                assert_eq!(&got, want, "{name} after run {turn}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_scatter_into_a_state_is_in_place_and_a_bad_index_changes_nothing() -> Result<()> {
    let mut module = Module::new();
    let f = module.function("f")?;
    let (table, at) = (f.state::<f32>("table", [4096])?, f.placeholder::<i64>("at", [2])?);
    f.assign(table, f.scatter_add(table, 0, at, f.full([2], DType::F32, 1.0)?)?)?;
    let program = module.compile(&cpu(1))?;
    assert!(program.context_bytes() < 2 * 4 * 4096, "{program}");
    let mut context = program.context()?;
    context.bind(at, View::from_slice([2], &[0i64, 4096])?)?;
    assert!(!context.run("f").unwrap_err().to_string().contains("may have changed"));
    assert_eq!(context.state::<f32>(table)?.get([0])?, 0.0);
    Ok(())
}
