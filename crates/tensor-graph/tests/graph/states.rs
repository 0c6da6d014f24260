//! Values that last from one run to the next.

use tensor_core::{Result, View};
use tensor_graph::{Compiler, Context, Dim, Module};
use tensor_testkit::TestDevice;

use crate::decoder::Decoder;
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
