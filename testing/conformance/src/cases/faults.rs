//! The catalogue on a test device that is made to fail.

use tensor_core::ErrorKind::{Backend, Unsupported};
use tensor_core::Result;
use tensor_testkit::{Call, TestDevice, fails};

use crate::Target;
use crate::catalogue::{COPY, Inputs, allocated, canvas, for_f32, window};
use crate::compare::bits;

cases! {
    Nothing => [
        running_out_of_memory_at_any_point_is_an_error_that_leaks_nothing,
        a_missing_kernel_is_an_error_that_names_the_op_and_the_device,
        every_kernels_failure_reaches_the_caller,
    ];
}

fn running_out_of_memory_at_any_point_is_an_error_that_leaks_nothing(_: Target) -> Result<()> {
    let device = TestDevice::new();
    allocated(&device)?;
    for successes in 0..device.probe().calls(Call::Allocation) {
        let device = TestDevice::new();
        device.probe().fail_after(Call::Allocation, successes);
        match allocated(&device) {
            Err(error) => assert_eq!(error.to_string(), "test: injected failure: Allocation"),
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
    let untouched = bits(canvas::<f32>(&device))?;
    for (name, op) in for_f32() {
        let mut to = canvas(&device);
        let outcome = op(&Inputs::new(&device, None), window(&mut to, 0)?);
        if name == COPY {
            outcome?;
            continue;
        }
        let error = outcome.expect_err(name);
        assert_eq!(error.kind(), Unsupported);
        assert!(error.to_string().starts_with(&format!("{name}: no kernel for bare: ")), "{error}");
        assert!(bits(&to)? == untouched, "{name}");
    }
    Ok(())
}

fn every_kernels_failure_reaches_the_caller(_: Target) -> Result<()> {
    for (name, op) in for_f32() {
        let device = TestDevice::new();
        let mut to = canvas(&device);
        op(&Inputs::new(&device, None), window(&mut to, 0)?)?;
        let kernels = device.probe().calls(Call::Kernel);
        assert!(kernels > 0, "{name}");
        for successes in 0..kernels {
            device.probe().fail_after(Call::Kernel, successes);
            let outcome = op(&Inputs::new(&device, None), window(&mut to, 0)?);
            fails(outcome, Backend, "test: injected failure: Kernel");
        }
    }
    Ok(())
}
