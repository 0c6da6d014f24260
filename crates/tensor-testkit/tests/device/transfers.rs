//! What crosses between memory spaces is asked for, and counted.

use tensor_core::ErrorKind::{Backend, OutOfMemory, WrongDevice};
use tensor_core::{Device, Result, Tensor, View};
use tensor_testkit::{Call, TestDevice};

use crate::{cpu, fails};

/// The transfers and bytes in, then out.
fn traffic(device: &Device) -> [u64; 4] {
    let stats = device.stats();
    [stats.transfers_in, stats.bytes_in, stats.transfers_out, stats.bytes_out]
}

#[test]
fn strided_data_crosses_in_one_transfer_that_both_sides_count() -> Result<()> {
    let (host, first, second) = (cpu(), TestDevice::new(), TestDevice::new());
    let mut a = Tensor::from_iter(&host, [2, 3], 0..6)?;
    let b = a.t().to_device(&first)?;
    let c = b.flip(0)?.to_device(&second)?;
    c.transfer_into(a.view_mut().t())?;
    assert_eq!(a.to_vec()?, [2, 1, 0, 5, 4, 3]);
    for device in [&host, &*first, &*second] {
        assert_eq!((traffic(device), device.stats().live_bytes), ([1, 24, 1, 24], 24));
    }
    Ok(())
}

#[test]
fn constructors_upload_once_and_copies_stay_on_the_device() -> Result<()> {
    let device = TestDevice::new();
    let a = Tensor::from_vec(&device, [2, 2], vec![0, 1, 2, 3])?;
    let b = Tensor::from_fn(&device, [2, 2], |i| (i[0] + 2 * i[1]) as i64)?;
    let converted = a.clone().t().convert::<i64>()?;
    assert_eq!(traffic(&device), [2, 48, 0, 0]);
    assert_eq!(converted, b);
    assert_eq!(traffic(&device), [2, 48, 2, 64]);
    Ok(())
}

#[test]
fn element_access_and_printing_transfer_only_what_they_need() -> Result<()> {
    let device = TestDevice::new();
    let mut a = Tensor::from_iter(&device, [2000], 0..2000)?;
    a.set([1], -7)?;
    assert_eq!(a.get([1999])?, 1999);
    assert_eq!(a.to_string(), "[   0,   -7,    2, ..., 1997, 1998, 1999]");
    assert_eq!(traffic(&device), [2, 8004, 3, 28]);
    Ok(())
}

#[test]
fn nothing_else_crosses_by_itself() -> Result<()> {
    let (host, device) = (cpu(), TestDevice::new());
    let mut a = Tensor::from_slice(&device, [2], &[1, 2])?;
    let away = |op| format!("{op}: the elements are on test, not on the host");
    fails(a.as_slice(), WrongDevice, &away("as_slice"));
    fails(a.as_mut_slice(), WrongDevice, &away("as_mut_slice"));
    fails(a.iter(), WrongDevice, &away("iter"));
    fails(a.iter_mut(), WrongDevice, &away("iter_mut"));
    let message = "on: runs on cpu, but the view is on another device, test";
    fails(a.view().on(&host), WrongDevice, message);
    let message = "copy: runs on test, but the source is on another device, cpu";
    fails(View::from_slice([2], &[3, 4])?.copy_into(&mut a), WrongDevice, message);
    assert_eq!(traffic(&device), [1, 8, 0, 0]);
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
    assert_eq!((traffic(&device), device.stats().live_bytes), ([1, 16, 0, 0], 16));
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
