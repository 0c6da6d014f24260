//! Offloading, when nothing fails.

use std::time::Duration;

use tensor_core::{Device, ErrorKind::*, Result, Tensor};
use tensor_fill::fill;
use tensor_fixtures::pool_program;
use tensor_pool::{Greedy, Lifespan::*, Offload, Pool, Requests};
use tensor_testkit::{Call, TestDevice, fails};

use crate::{add, cpu, crowded};

#[test]
fn random_programs_give_the_values_of_separate_tensors() -> Result<()> {
    let (folder, mut offloaded) = (tempfile::tempdir().unwrap(), 0);
    let count = tensor_testkit::cases(800);
    for seed in 0..count as u64 {
        let mut devices = [cpu(), Device::clone(&TestDevice::new())];
        devices.rotate_left(seed as usize % 2);
        let [device, other] = devices;
        let to = if seed % 4 < 2 {
            Offload::Device(other)
        } else {
            Offload::Folder(folder.path().into())
        };
        offloaded += usize::from(pool_program::check(seed, &device, &cpu(), to)?);
    }
    assert!((3 * count..7 * count).contains(&(8 * offloaded)), "{offloaded} programs offloaded");
    Ok(())
}

#[test]
fn transfers_run_while_other_steps_do() -> Result<()> {
    // There is room for two of these. `a` must be out while `b` and `c` meet at step 3.
    let mut requests = Requests::new();
    let a = add(&mut requests, "a", 64, Transient, &[0, 6])?;
    add(&mut requests, "b", 64, Transient, &[1, 2, 3, 4, 5])?;
    add(&mut requests, "c", 64, Transient, &[3])?;
    let (plan, other) = (requests.plan_within(128, &Greedy)?, TestDevice::new());
    assert_eq!((plan.offload_bytes(), plan.bytes_out(), plan.bytes_in()), (64, 64, 64));
    let starts = |call| {
        (0..60_000).any(|_| {
            std::thread::sleep(Duration::from_millis(1));
            other.probe().calls(call) == 1
        })
    };

    let mut pool = Pool::with_offload(&cpu(), &plan, Offload::Device(Device::clone(&other)))?;
    let mut iteration = pool.iteration()?;
    fill(iteration.step(0)?.write(a)?, 7)?;
    let message = r#"read: "a" is offloaded, and step 1 was not said to use it"#;
    fails(iteration.step(1)?.read(a), InvalidArgument, message);
    assert!(starts(Call::Upload), "the save starts two steps before its room is needed");
    iteration.step(3)?;
    assert_eq!(other.probe().calls(Call::Download), 0);
    iteration.step(4)?;
    assert!(starts(Call::Download), "the fetch starts two steps before its use");
    assert_eq!(iteration.step(6)?.read(a)?.to_vec()?, [7; 64]);
    assert_eq!(other.probe().calls(Call::Download), 1);
    Ok(())
}

#[test]
fn a_tensor_larger_than_the_relay_goes_through_a_file() -> Result<()> {
    let (len, folder) = ((9 << 20) + 3, tempfile::tempdir().unwrap());
    let (plan, a, b) = crowded(len, Transient)?;
    let value = Tensor::from_iter(&cpu(), [len], (0..len).map(|i| (i % 251) as u8))?;
    let mut pool =
        Pool::with_offload(&TestDevice::new(), &plan, Offload::Folder(folder.path().into()))?;
    let mut iteration = pool.iteration()?;
    value.transfer_into(iteration.step(0)?.write(a)?)?;
    fill(iteration.step(2)?.write(b)?, 0)?;
    assert!(iteration.step(4)?.read(a)?.to_vec()? == value.as_slice()?);
    Ok(())
}

#[test]
fn a_plan_that_offloads_needs_somewhere_to_do_so() -> Result<()> {
    let (plan, cpu) = (crowded(64, Transient)?.0, cpu());
    let message = "pool: the plan offloads 64 bytes: say where to with `Pool::with_offload`";
    fails(Pool::new(&cpu, &plan), InvalidArgument, message);
    let to = |place| Pool::with_offload(&cpu, &plan, place);
    fails(
        to(Offload::Device(cpu.clone())),
        InvalidArgument,
        "pool: cannot offload from cpu to itself",
    );
    let small = TestDevice::builder().memory_limit(63).build();
    assert_eq!(to(Offload::Device(Device::clone(&small))).unwrap_err().kind(), OutOfMemory);
    let missing = tempfile::tempdir().unwrap().path().join("missing");
    let message =
        format!("pool: cannot make a swap file in {}: entity not found", missing.display());
    fails(to(Offload::Folder(missing)), Io, &message);
    assert_eq!(cpu.stats().live_bytes, 0);
    Ok(())
}
