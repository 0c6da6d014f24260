//! Transfers that fail. The test device spoils the destination of each.

use tensor_core::{Device, ErrorKind::Backend, Result};
use tensor_fill::fill;
use tensor_pool::{Greedy, Lifespan::*, Offload, Plan, Pool, Requests};
use tensor_testkit::{Call, Probe, TestDevice, fails};

use crate::{add, cpu, crowded};

/// A pool on the host that offloads to a device, and one on a device that offloads to a file. Each
/// comes with the calls that save and fetch.
fn pools(plan: &Plan) -> Result<[(Pool, Probe, Call, Call); 2]> {
    let (other, own) = (TestDevice::new(), TestDevice::new());
    let on_host = Pool::with_offload(&cpu(), plan, Offload::Device(Device::clone(&other)))?;
    let on_device = Pool::with_offload(&own, plan, Offload::Folder(std::env::temp_dir()))?;
    Ok([
        (on_host, other.probe().clone(), Call::Upload, Call::Download),
        (on_device, own.probe().clone(), Call::Download, Call::Upload),
    ])
}

fn unsaved(call: Call) -> String {
    format!(
        r#"pool: cannot offload "a", which is still in the arena: test: injected failure: {call:?}"#
    )
}

fn unfetched(op: &str, call: Call) -> String {
    format!(r#"{op}: "a" could not be brought back: test: injected failure: {call:?}"#)
}

#[test]
fn a_failed_write_stops_the_step_and_loses_nothing() -> Result<()> {
    for lifespan in [Transient, Persistent] {
        let (plan, a, b) = crowded(64, lifespan)?;
        for (mut pool, probe, save, _) in pools(&plan)? {
            let mut iteration = pool.iteration()?;
            fill(iteration.step(0)?.write(a)?, 7)?;
            for _ in 0..2 {
                probe.fail_next(save);
                fails(iteration.step(2), Backend, &unsaved(save));
            }
            fill(iteration.step(2)?.write(b)?, 9)?;
            assert_eq!(iteration.step(4)?.read(a)?.to_vec()?, [7; 64]);
        }
    }
    Ok(())
}

#[test]
fn writes_that_failed_in_the_background_are_forgotten_once_the_device_recovers() -> Result<()> {
    let mut requests = Requests::new();
    let a = add(&mut requests, "a", 64, Persistent, &[0])?;
    let b = add(&mut requests, "b", 64, Persistent, &[0])?;
    let c = add(&mut requests, "c", 128, Transient, &[9])?;
    for abandons in [false, true] {
        for (mut pool, probe, save, _) in pools(&requests.plan_within(128, &Greedy)?)? {
            let (mut iteration, calls) = (pool.iteration()?, probe.calls(save));
            fill(iteration.step(0)?.write(a)?, 7)?;
            fill(iteration.step(0)?.write(b)?, 8)?;
            probe.fail(save, 0..u64::MAX);
            match abandons {
                true => _ = iteration.step(1)?,
                false => fails(iteration.step(9), Backend, &unsaved(save)),
            }
            while probe.calls(save) < calls + 2 {
                std::thread::yield_now();
            }
            probe.cancel_failures();
            if abandons {
                iteration = pool.iteration()?;
            }
            fill(iteration.step(9)?.write(c)?, 9)?;
            assert_eq!([pool.read(a)?.get([63])?, pool.read(b)?.get([63])?], [7, 8]);
        }
    }
    Ok(())
}

#[test]
fn a_persistent_tensor_that_cannot_be_saved_can_still_be_read() -> Result<()> {
    let (plan, a, b) = crowded(64, Persistent)?;
    for (mut pool, probe, save, _) in pools(&plan)? {
        let mut iteration = pool.iteration()?;
        fill(iteration.step(0)?.write(a)?, 7)?;
        probe.fail_next(save);
        fails(iteration.finish(), Backend, &unsaved(save));
        probe.fail_next(save);
        fails(pool.iteration(), Backend, &unsaved(save));
        assert_eq!(pool.read(a)?.to_vec()?, [7; 64]);
        fill(pool.iteration()?.step(2)?.write(b)?, 9)?;
        assert_eq!(pool.read(a)?.to_vec()?, [7; 64]);
    }
    Ok(())
}

#[test]
fn a_failed_write_between_iterations_keeps_the_place_from_the_next_tensor() -> Result<()> {
    let mut requests = Requests::new();
    let a = add(&mut requests, "a", 64, Persistent, &[0])?;
    let b = add(&mut requests, "b", 64, Persistent, &[1])?;
    for (mut pool, probe, save, _) in pools(&requests.plan_within(64, &Greedy)?)? {
        fill(pool.write(a)?, 7)?;
        for _ in 0..2 {
            probe.fail_next(save);
            fails(pool.write(b), Backend, &unsaved(save));
        }
        fill(pool.write(b)?, 9)?;
        assert_eq!(pool.read(a)?.to_vec()?, [7; 64]);
        assert_eq!(pool.read(b)?.to_vec()?, [9; 64]);
    }
    Ok(())
}

#[test]
fn after_a_failed_read_a_tensor_is_an_error_until_it_is_read_or_written_again() -> Result<()> {
    let (plan, a, b) = crowded(64, Transient)?;
    for (mut pool, probe, _, fetch) in pools(&plan)? {
        for rewrite in [false, true] {
            let mut iteration = pool.iteration()?;
            fill(iteration.step(0)?.write(a)?, 7)?;
            fill(iteration.step(2)?.write(b)?, 9)?;
            probe.fail_next(fetch);
            let step = iteration.step(4)?;
            fails(step.read(a), Backend, &unfetched("read", fetch));
            fails(step.update(a), Backend, &unfetched("update", fetch));
            fails(step.write(a.slice(0, 1..)?), Backend, &unfetched("write", fetch));
            if rewrite {
                fill(step.write(a)?, 8)?;
            }
            for step in [4, 5] {
                assert_eq!(iteration.step(step)?.read(a)?.to_vec()?, [7 + u8::from(rewrite); 64]);
            }
        }
    }
    Ok(())
}

#[test]
fn a_failed_read_never_replaces_the_saved_value() -> Result<()> {
    let (plan, a, _) = crowded(64, Persistent)?;
    for (mut pool, probe, _, fetch) in pools(&plan)? {
        fill(pool.write(a)?, 7)?;
        let mut iteration = pool.iteration()?;
        probe.fail_next(fetch);
        fails(iteration.step(4)?.read(a), Backend, &unfetched("read", fetch));
        iteration.finish()?;
        probe.fail_next(fetch);
        fails(pool.read(a), Backend, &unfetched("read", fetch));
        assert_eq!(pool.read(a)?.to_vec()?, [7; 64]);
    }
    Ok(())
}
