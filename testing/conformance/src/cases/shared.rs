//! `SharedTensor`'s transfers and messages, and readers on many threads.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::thread;

use tensor_core::ErrorKind::{InvalidArgument, Overflow, Unwritten};
use tensor_core::{Destination, Device, Result, SharedTensor, Tensor, WriteOnly};
use tensor_fill::fill;
use tensor_ops::add_assign;
use tensor_testkit::{Call, fails};

use crate::compare::traffic;
use crate::target::{Target, host};

cases! {
    Nothing => [errors_name_the_call_the_shape_and_the_device];
    OwnMemory => [
        only_a_stale_copy_is_transferred,
        a_kernel_that_panics_leaves_its_copy_stale,
        concurrent_readers_share_one_transfer_for_each_memory_space,
    ];
}

fn only_a_stale_copy_is_transferred(target: Target) -> Result<()> {
    let (host, device) = (host(), target.open()?);
    let mut shared = SharedTensor::from(Tensor::from_slice(&host, [3], &[1.0f32, 2.0, 3.0])?);
    let step = tensor_fill::full(&device, [], 0.5f32)?;
    for _ in 0..2 {
        shared.read(&device)?;
        add_assign(shared.read_write(&device)?, &step)?;
        assert_eq!(traffic(&device), [1, 12, 0, 0]);
    }
    for _ in 0..2 {
        assert_eq!(shared.read(&host)?.as_slice()?, [2.0, 3.0, 4.0]);
        assert_eq!(traffic(&device), [1, 12, 1, 12]);
    }
    fill(shared.read_write(&host)?, 5.0)?;
    fill(shared.write_only(&device)?, 6.0)?;
    assert_eq!(traffic(&device), [1, 12, 1, 12]);
    assert_eq!(shared.take(&host)?.as_slice()?, [6.0; 3]);
    assert_eq!((traffic(&device), traffic(&host)), ([1, 12, 2, 24], [2, 24, 1, 12]));
    Ok(())
}

fn errors_name_the_call_the_shape_and_the_device(target: Target) -> Result<()> {
    let device = target.open()?;
    let mut shared = SharedTensor::<f32>::new([2, 3])?;
    let unwritten = |op| {
        format!(
            "{op}: the shared f32 [2, 3] has no value: it has had no write, or its last one failed"
        )
    };
    fails(shared.read(&device), Unwritten, &unwritten("read"));
    fails(shared.read_write(&device), Unwritten, &unwritten("read_write"));
    fails(shared.take(&device), Unwritten, &unwritten("take"));
    fill(shared.write_only(&device)?, 1.0)?;
    let message = format!("drop_copy: {device} has the only current copy of f32 [2, 3]");
    fails(shared.drop_copy(&device), InvalidArgument, &message);
    assert_eq!(format!("{shared:?}"), format!("shared f32 [2, 3], current on [{device}]"));
    let huge = usize::MAX / 4;
    let message = format!("f32 [{huge}] has more bytes than can be addressed");
    fails(SharedTensor::<f32>::new([huge]), Overflow, &message);
    Ok(())
}

fn a_kernel_that_panics_leaves_its_copy_stale(target: Target) -> Result<()> {
    let (host, device) = (host(), target.open()?);
    let mut shared = SharedTensor::from(Tensor::from_slice(&host, [2], &[1, 2])?);
    shared.read(&device)?;
    let to = shared.write_only(&device)?;
    // SAFETY: the kernel writes nothing and never returns `Ok`.
    let write = || unsafe { to.write_with(|_| resume_unwind(Box::new("the kernel gave up"))) };
    assert!(catch_unwind(AssertUnwindSafe(write)).is_err());
    assert_eq!(shared.current_devices(), [host]);
    assert_eq!(shared.read(&device)?.to_vec()?, [1, 2]);
    Ok(())
}

fn concurrent_readers_share_one_transfer_for_each_memory_space(target: Target) -> Result<()> {
    fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<(SharedTensor<f32>, WriteOnly<'_, f32>)>();

    const LEN: usize = 1 << 14;
    let (unlucky, probe) = target.open_probed(None)?;
    let (hosts, others) = ([host(), host()], [target.open()?, unlucky, target.open()?]);
    let devices: [&Device; 5] = [&hosts[0], &hosts[1], &others[0], &others[1], &others[2]];
    let mut shared = SharedTensor::<u32>::new([LEN])?;
    for round in 1..=30 {
        fill(shared.write_only(&others[0])?, round)?;
        // On a test device, one reader's transfer fails. No reader sees what that left behind.
        probe.iter().for_each(|probe| probe.fail_next(Call::Upload));
        let (shared, start) = (&shared, &Barrier::new(2 * devices.len()));
        let read = |device| {
            start.wait();
            let Ok(view) = shared.read(device) else { return 1 };
            assert_eq!(view.device(), device);
            assert!(view.to_vec().unwrap() == [round; LEN]);
            0
        };
        let failures: usize = thread::scope(|scope| {
            let readers = [devices; 2].concat().into_iter().map(|d| scope.spawn(move || read(d)));
            Vec::from_iter(readers).into_iter().map(|reader| reader.join().unwrap()).sum()
        });
        assert_eq!(failures, probe.iter().len());
        let [a, b, source, c, d] = devices.map(|device| device.stats().transfers_in);
        assert_eq!((source, [a + b, c, d]), (0, [round.into(); 3]));
    }
    let [a, b, source, c, d] = devices.map(|device| device.stats().live_bytes);
    assert_eq!([a + b, source, c, d], [4 * LEN; 4]);
    Ok(())
}
