//! Every op on the test device, which records its kernels and can be made to fail.

use tensor_core::ErrorKind::{Backend, OutOfMemory, Unsupported};
use tensor_core::Result;
use tensor_testkit::{Call, TestDevice};

use super::entries;
use crate::Target;
use crate::attempt::{Attempt, Outcome, attempts, attempts_of};
use crate::catalogue::{COPY, Inputs, allocated};
use crate::compare::fails_saying;

cases! {
    Nothing => [
        every_kernel_is_run_by_some_entry,
        running_out_of_memory_at_any_point_is_an_error_that_leaks_nothing,
        a_missing_kernel_is_an_error_that_names_the_op_and_the_device,
        every_kernels_failure_reaches_the_caller,
    ];
}

fn every_kernel_is_run_by_some_entry(_: Target) -> Result<()> {
    let device = TestDevice::new();
    for Attempt { run, .. } in attempts_of(&entries())? {
        run(&Inputs::new(&device, None))?.result?;
    }
    let unused = device.probe().unused_kernels();
    assert!(unused.is_empty(), "no entry runs {unused:?}: add the op to its family's `ENTRIES`");
    Ok(())
}

fn running_out_of_memory_at_any_point_is_an_error_that_leaks_nothing(_: Target) -> Result<()> {
    let device = TestDevice::new();
    allocated(&device)?;
    for successes in 0..device.probe().calls(Call::Allocation) {
        let device = TestDevice::new();
        device.probe().fail_after(Call::Allocation, successes);
        match allocated(&device) {
            result @ Err(_) => {
                fails_saying(result, OutOfMemory, &["test: injected failure: Allocation"])
            }
            // The device gave up its idle scratch, and tried again.
            Ok(_) => assert!(device.probe().calls(Call::Allocation) > successes + 1),
        }
        device.trim();
        assert_eq!((device.stats().live_bytes, device.probe().held_bytes()), (0, 0));
    }
    Ok(())
}

fn a_missing_kernel_is_an_error_that_names_the_op_and_the_device(_: Target) -> Result<()> {
    let device = TestDevice::builder().name("bare").without_kernels().build();
    for Attempt { name, run } in attempts(&entries())? {
        let Outcome { result, is_untouched } = run(&Inputs::new(&device, None))?;
        if name == COPY {
            result?;
            continue;
        }
        let error = result.expect_err(name);
        assert_eq!(error.kind(), Unsupported);
        assert!(error.to_string().starts_with(&format!("{name}: no kernel for bare: ")), "{error}");
        assert!(is_untouched, "{name}");
    }
    Ok(())
}

fn every_kernels_failure_reaches_the_caller(_: Target) -> Result<()> {
    for Attempt { name, run } in attempts(&entries())? {
        let device = TestDevice::new();
        run(&Inputs::new(&device, None))?.result?;
        let kernels = device.probe().calls(Call::Kernel);
        assert!(kernels > 0, "{name}");
        for successes in 0..kernels {
            device.probe().fail_after(Call::Kernel, successes);
            let outcome = run(&Inputs::new(&device, None))?.result;
            fails_saying(outcome, Backend, &["test: injected failure: Kernel"]);
        }
    }
    Ok(())
}
