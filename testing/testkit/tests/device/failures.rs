//! What a failed or refused call leaves behind.

use tensor_core::ErrorKind::{Backend, OutOfBounds, OutOfMemory, Unsupported};
use tensor_core::{Result, SharedTensor, Tensor};
use tensor_fill::{fill, ones};
use tensor_ops::gather_into;
use tensor_rand::{Generator, Normal};
use tensor_testkit::{Call, TestDevice, fails};

#[test]
fn a_refused_op_leaves_a_shared_tensor_its_only_copy() -> Result<()> {
    let (bare, full) = (TestDevice::builder().without_kernels().build(), TestDevice::new());
    let (x, normal) = (Tensor::from_slice(&bare, [1, 1], &[4.0f32])?, Normal::new(0.0, 1.0)?);
    let mut shared = SharedTensor::from(x.clone());
    let missing = [
        fill(shared.write_only(&bare)?, 0.0),
        tensor_fill::eye_into(shared.write_only(&bare)?),
        Generator::new(0).fill(shared.write_only(&bare)?, normal),
        tensor_blas::matmul_into(&x, &x, shared.write_only(&bare)?),
        tensor_ops::gelu_into(&x, shared.write_only(&bare)?),
    ];
    assert_eq!(missing.map(|outcome| outcome.unwrap_err().kind()), [Unsupported; 5]);
    assert_eq!(shared.read(&bare)?.to_vec()?, [4.0]);

    let x = shared.read_write(&full)?.to_tensor()?;
    let outcome = gather_into(&x, 0, ones::<i32>(&full, [1])?, shared.write_only(&full)?);
    fails(outcome, OutOfBounds, "gather: index 1 is not in axis 0 of [1, 1]");
    let from_rand = rand::distr::StandardUniform;
    let outcome = Generator::new(0).fill_with(shared.write_only(&full)?, from_rand);
    fails(outcome, Unsupported, "fill_with: rand's distributions run on the host, not on test");
    assert_eq!(shared.read(&full)?.to_vec()?, [4.0]);
    Ok(())
}

#[test]
fn a_failed_transfer_is_an_error_that_is_not_counted() -> Result<()> {
    let device = TestDevice::builder().memory_limit(20).build();
    let a = Tensor::from_slice(&device, [2, 2], &[1, 2, 3, 4])?;
    let message = "out of memory on test: asked for 16 B, 16 B of 20 B in use";
    fails(a.t().to_vec(), OutOfMemory, message);
    device.probe().fail_next(Call::Download);
    fails(a.to_vec(), Backend, "test: injected failure: Download");
    device.probe().fail_next(Call::Download);
    assert_eq!(a.to_string(), "<test: injected failure: Download>");
    device.probe().fail_next(Call::Synchronize);
    fails(device.synchronize(), Backend, "test: injected failure: Synchronize");
    let stats = device.stats();
    assert_eq!((stats.transfers_in, stats.transfers_out, stats.bytes_out), (1, 0, 0));
    assert_eq!(stats.live_bytes, 16);
    Ok(())
}

#[test]
fn a_strided_transfer_that_fails_at_any_step_leaks_nothing() -> Result<()> {
    let devices = [TestDevice::new(), TestDevice::new()];
    let from = Tensor::from_iter(&devices[0], [2, 3], 0..6)?;
    let mut to = Tensor::from_slice(&devices[1], [2, 3], &[0; 6])?;
    for (device, crossing) in devices.iter().zip([Call::Download, Call::Upload]) {
        for call in [Call::Allocation, Call::Kernel, crossing] {
            device.probe().fail_next(call);
            let error = from.t().transfer_into(to.view_mut().t()).unwrap_err();
            assert_eq!(error.to_string(), format!("test: injected failure: {call:?}"));
            let held = devices.each_ref().map(|d| (d.stats().live_bytes, d.probe().held_bytes()));
            assert_eq!(held, [(24, 24); 2]);
        }
    }
    from.t().transfer_into(to.view_mut().t())?;
    assert_eq!(to.to_vec()?, [0, 1, 2, 3, 4, 5]);
    Ok(())
}

#[test]
fn a_tensor_keeps_its_device_alive_and_every_block_is_freed_in_the_end() -> Result<()> {
    let device = TestDevice::new();
    let probe = device.probe().clone();
    let tensor = Tensor::from_slice(&device, [1], &[5.0f32])?;
    let square = tensor.broadcast_to([100, 100])?;
    tensor_blas::matmul(square, square)?;
    let kept = device.stats().kept_scratch_bytes;
    assert!(kept > 0);
    drop(device);
    assert_eq!((tensor.to_vec()?, probe.held_bytes()), (vec![5.0], 4 + kept));
    drop(tensor);
    assert_eq!(probe.held_bytes(), 0);
    Ok(())
}
