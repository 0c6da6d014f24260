//! The thread's current context, which other libraries take for their current device.

use tensor_core::dlpack::Export;
use tensor_core::{Device, Result, Tensor};
use tensor_cuda::Cuda;
use tensor_cuda::cudarc::driver::{CudaContext, result};
use tensor_fill::ones;

use super::{ordinal, plain_product};
use crate::Target;

cases! {
    // There the devices of the case are the last to hold their context.
    OwnProcess => [a_thread_with_no_context_is_left_with_none];
    SecondCard => [another_cards_context_stays_current];
}

fn a_thread_with_no_context_is_left_with_none(target: Target) -> Result<()> {
    tensor_cuda::device_count()?;
    assert_eq!(result::ctx::get_current(), Ok(None));
    // The second round finds the context released.
    (0..2).try_for_each(|_| no_entry_changes_the_context(target, target))
}

fn another_cards_context_stays_current(target: Target) -> Result<()> {
    let other = target.neighbour().expect("the case needs a second card");
    let theirs = CudaContext::new(ordinal(other)).expect("the second card opens");
    assert_eq!(result::ctx::get_current(), Ok(Some(theirs.cu_ctx())));
    no_entry_changes_the_context(target, other)
}

fn no_entry_changes_the_context(target: Target, other: Target) -> Result<()> {
    let before = result::ctx::get_current();
    let check = |entry: &str| assert_eq!(result::ctx::get_current(), before, "after {entry}");
    let (device, second) = (target.open()?, other.open()?);
    check("opening");
    let x = ones::<f32>(&device, [512, 1024])?;
    let sum = tensor_ops::add(&x, x.flip(0)?)?;
    check("an op");
    plain_product(&device, 1.0)?;
    check("a product");
    let there = sum.to_device(&second)?.to_device(&device)?;
    check("a transfer between devices");
    let staged: Tensor<f32> = there.to_device(&Device::cpu())?.to_device(&device)?;
    check("a transfer through pinned memory");
    device.trim();
    check("trim");
    assert_eq!(staged.to_vec()?, vec![2.0; 512 * 1024]);
    let cuda = Cuda::of(&device)?;
    assert!(cuda.compile("not C++").is_err() && cuda.stream().synchronize().is_ok());
    cuda.driver_memory()?;
    check("the device's own methods");
    let exported = Export::new(staged)?;
    drop((x, sum, there, second, device));
    check("dropping tensors and a device");
    drop(exported);
    check("a DLPack deleter that drops the last handle to a device");
    Ok(())
}
