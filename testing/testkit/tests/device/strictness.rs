//! The test device catches what it says it does, so that the other tests can fail.

use tensor_core::{Destination, Device, Result, Scratch, Tensor, Uninit, View, ViewMut};
use tensor_fill::{fill, zeros};
use tensor_testkit::{Call, TestDevice};

/// Claims that `shape` and `strides` from `ptr` are on `device`, and has it fill them.
fn fill_at(device: &Device, ptr: *mut f32, shape: usize, stride: isize) {
    // SAFETY: the claim may be false, but a test device panics before it follows a bad address.
    let view = unsafe { ViewMut::from_raw_parts(device, ptr, &[shape], &[stride]) };
    fill(view.unwrap(), 1.0).unwrap();
}

#[test]
fn fresh_memory_is_nan() -> Result<()> {
    let memory = Uninit::<f32>::new(&TestDevice::new(), [3])?;
    // SAFETY: a test device writes all that it allocates, and any bits are a valid f32.
    let fresh = unsafe { memory.write_with(|_| Ok(())) }?;
    assert_eq!(Vec::from_iter(fresh.to_vec()?.into_iter().map(f32::to_bits)), [u32::MAX; 3]);
    Ok(())
}

#[test]
#[should_panic(expected = "not inside one of its allocations")]
fn a_host_pointer_is_caught() {
    fill_at(&TestDevice::new(), [0.0; 4].as_mut_ptr(), 4, 1);
}

#[test]
#[should_panic(expected = "not inside one of its allocations")]
fn another_devices_pointer_is_caught() {
    let mut theirs = zeros(&TestDevice::new(), [4]).unwrap();
    fill_at(&TestDevice::new(), theirs.as_mut_ptr(), 4, 1);
}

#[test]
#[should_panic(expected = "not inside one of its allocations")]
fn a_freed_pointer_is_caught() {
    let device = TestDevice::new();
    let ptr = zeros(&device, [4]).unwrap().as_mut_ptr();
    fill_at(&device, ptr, 4, 1);
}

#[test]
#[should_panic(expected = "not inside one of its allocations")]
fn one_element_too_many_is_caught() {
    let device = TestDevice::new();
    fill_at(&device, zeros(&device, [4]).unwrap().as_mut_ptr(), 5, 1);
}

#[test]
#[should_panic(expected = "not inside one of its allocations")]
fn a_step_back_from_the_start_is_caught() {
    let device = TestDevice::new();
    fill_at(&device, zeros(&device, [4]).unwrap().as_mut_ptr(), 2, -1);
}

#[test]
fn failing_calls_spoil_their_destination_with_valid_values() -> Result<()> {
    let device = TestDevice::new();
    let (probe, mut host) = (device.probe(), [false; 4]);
    let mut flags: Tensor<bool> = zeros(&device, [4])?;
    probe.fail_next(Call::Download);
    assert!(flags.transfer_into(ViewMut::from_slice([4], &mut host)?).is_err());
    assert_eq!(host, [true, true, false, false]);
    probe.fail_next(Call::Upload);
    assert!(View::from_slice([4], &[false; 4])?.transfer_into(&mut flags).is_err());
    assert_eq!(flags.to_vec()?, [true, true, false, false]);
    probe.fail_next(Call::Kernel);
    assert!(fill(flags.view_mut().slice(0, 3..)?, false).is_err());
    assert_eq!(flags.to_vec()?, [true, true, false, true]);
    Ok(())
}

#[test]
fn a_failure_comes_once_when_it_is_due() {
    let device = TestDevice::new();
    device.probe().fail_after(Call::Allocation, 2);
    assert_eq!([(); 4].map(|()| Scratch::new(&device, 8).is_ok()), [true, true, false, true]);
    assert_eq!((device.probe().calls(Call::Allocation), device.stats().allocations), (4, 3));
}
