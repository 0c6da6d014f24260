//! What a step lends, and what it refuses.

use tensor_core::{ErrorKind::*, Result, Tensor};
use tensor_fill::{fill, full};
use tensor_pool::{Greedy, Lifespan::*, Pool, Requests};
use tensor_testkit::{Call, TestDevice, fails};

use crate::{add, cpu};

fn no_value(op: &str, name: &str) -> String {
    format!("{op}: {name:?} has no value: it has had no write of all of it, or its last one failed")
}

#[test]
fn a_reused_slot_never_shows_another_tensors_bytes() -> Result<()> {
    let mut requests = Requests::new();
    let old = add(&mut requests, "old", 64, Transient, &[0])?;
    let new = add(&mut requests, "new", 64, Transient, &[1, 2])?;
    let device = TestDevice::new();
    let mut pool = Pool::new(&device, &requests.plan(&Greedy)?)?;
    assert_eq!(device.stats().live_bytes, 64);
    for _ in 0..2 {
        let mut iteration = pool.iteration()?;
        let step = iteration.step(0)?;
        fails(step.read(old), Unwritten, &no_value("read", "old"));
        fill(step.write(old)?, 7)?;
        fails(
            step.read(new),
            OutOfBounds,
            r#"read: "new" is valid in steps 1..3, and this is step 0"#,
        );

        let step = iteration.step(1)?;
        fails(
            step.read(old),
            OutOfBounds,
            r#"read: "old" is valid in steps 0..1, and this is step 1"#,
        );
        fails(step.update(new), Unwritten, &no_value("update", "new"));
        fails(step.write(new.slice(0, 1..)?), Unwritten, &no_value("write", "new"));
        // A destination that no op is given.
        step.write(new)?;
        fails(iteration.step(1)?.read(new), Unwritten, &no_value("read", "new"));

        fill(iteration.step(1)?.write(new)?, 8)?;
        device.probe().fail_next(Call::Kernel);
        assert!(fill(iteration.step(1)?.write(new)?, 9).is_err());
        fails(iteration.step(2)?.read(new), Unwritten, &no_value("read", "new"));
        fill(iteration.step(2)?.write(new)?, 10)?;
        assert_eq!(iteration.step(2)?.read(new)?.to_vec()?, [10; 64]);
    }
    Ok(())
}

#[test]
fn a_tensor_is_lent_to_many_readers_or_to_one_writer() -> Result<()> {
    let mut requests = Requests::new();
    let a = add(&mut requests, "a", 4, Transient, &[0, 1])?;
    let b = add(&mut requests, "b", 4, Transient, &[0, 1])?;
    let mut pool = Pool::new(&cpu(), &requests.plan(&Greedy)?)?;
    let mut iteration = pool.iteration()?;
    let step = iteration.step(0)?;
    let (to_a, to_b) = (step.write(a)?, step.write(b)?);
    fails(step.write(a), InvalidArgument, r#"write: step 0 has already lent "a" to be written"#);
    fill(to_a, 1)?;
    fill(to_b, 2)?;
    fails(step.read(a), InvalidArgument, r#"read: step 0 has already lent "a" to be written"#);

    let step = iteration.step(1)?;
    let (first, second) = (step.read(a)?, step.read(a.slice(0, ..2)?)?);
    let message = r#"update: step 1 has already lent "a" to be read"#;
    fails(step.update(a.slice(0, 2..)?), InvalidArgument, message);
    let wide = b.slice(0, ..1)?.broadcast_to([4])?;
    let message = r#"write: this view of "b" is a broadcast, which cannot be written"#;
    fails(step.write(wide), InvalidArgument, message);
    fails(requests.write(wide, 1), InvalidArgument, message);
    second.copy_into(step.write(b.slice_step(0, .., 2)?)?)?;
    assert_eq!(first.to_vec()?, [1; 4]);
    assert_eq!(iteration.step(1)?.read(b)?.to_vec()?, [1, 2, 1, 2]);

    for step in [0, 2] {
        let message = format!("step: {step} is not among the steps that are left, 1..2");
        fails(iteration.step(step), OutOfBounds, &message);
    }
    Ok(())
}

#[test]
fn an_external_tensor_is_bound_for_each_iteration_to_memory_that_fits() -> Result<()> {
    let (mut requests, cpu) = (Requests::new(), cpu());
    let x = add(&mut requests, "x", 4, External, &[0])?;
    let own = add(&mut requests, "own", 4, Transient, &[0])?;
    let mut pool = Pool::new(&cpu, &requests.plan(&Greedy)?)?;
    let (mut memory, long) = (full(&cpu, [4], 1u8)?, full(&cpu, [8], 1u8)?);
    let far: Tensor<u8> = full(&TestDevice::new(), [4], 1)?;
    let unbound = r#"read: the external tensor "x" is not bound in this iteration"#;

    let mut iteration = pool.iteration()?;
    fails(iteration.bind(own, &memory), InvalidArgument, r#"bind: "own" is not external"#);
    let message = r#"bind: the handle is a view of "x", not the tensor itself"#;
    fails(iteration.bind(x.slice(0, 1..)?, &memory), InvalidArgument, message);
    for wrong in [long.view(), long.slice_step(0, .., 2)?] {
        assert_eq!(iteration.bind(x, wrong).unwrap_err().kind(), Shape);
    }
    assert_eq!(iteration.bind(x, &far).unwrap_err().kind(), WrongDevice);
    fails(iteration.step(0)?.read(x), Unwritten, unbound);
    iteration.bind(x, &memory)?;
    let message = r#"write: "x" is bound read-only: use `bind_mut`"#;
    fails(iteration.step(0)?.write(x), InvalidArgument, message);

    let mut iteration = pool.iteration()?;
    fails(iteration.step(0)?.read(x), Unwritten, unbound);
    iteration.bind_mut(x, &mut memory)?;
    fill(iteration.step(0)?.write(x)?, 5)?;
    assert_eq!(memory.to_vec()?, [5; 4]);
    Ok(())
}

#[test]
fn only_a_persistent_tensor_is_lent_between_iterations_and_an_empty_one_is_ordinary() -> Result<()>
{
    for len in [0, 3] {
        let mut requests = Requests::new();
        let w = add(&mut requests, "w", len, Persistent, &[0])?;
        let x = add(&mut requests, "x", len, Transient, &[0])?;
        let mut pool = Pool::new(&cpu(), &requests.plan(&Greedy)?)?;
        fails(pool.read(w), Unwritten, &no_value("read", "w"));
        let message = r#"read: "x" is not persistent, so only a step can lend it"#;
        fails(pool.read(x), InvalidArgument, message);
        fill(pool.write(w)?, 4)?;
        let mut iteration = pool.iteration()?;
        let step = iteration.step(0)?;
        assert_eq!(step.read(w)?.copy_into(step.write(x)?)?.to_vec()?, vec![4; len]);
    }
    Ok(())
}
