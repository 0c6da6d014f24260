//! Offload on a stream of its own.

use tensor_core::{Result, Tensor};
use tensor_cuda::Cuda;
use tensor_fill::fill;
use tensor_pool::{Greedy, Lifespan, Offload, Pool, Requests};

use crate::child::Process;
use crate::target::{Target, host};

cases! {
    Simulator(Process::SAME) => [
        a_transfer_waits_for_no_later_op for ["the_host", "a_file", "a_twin", "another_card"],
    ];
}

/// The simulator runs an op only when the host waits for it. So if a step's op has not run when a
/// transfer that began before it is over, the two were free to overlap.
fn a_transfer_waits_for_no_later_op(target: Target, place: &str) -> Result<()> {
    // A tensor fills more than the two pinned buffers.
    const LEN: usize = 9 << 18;
    const TENSORS: usize = 4;
    let (device, folder) = (target.open()?, tempfile::tempdir().unwrap());
    let to = match place {
        "the_host" => Offload::Device(host()),
        "a_twin" => Offload::Device(target.open()?),
        "another_card" => Offload::Device(target.neighbour().unwrap_or(target).open()?),
        _ => Offload::Folder(folder.path().into()),
    };
    // Each tensor is written and later read, and there is room for one. Odd steps use none of them.
    let (mut requests, mut tensors) = (Requests::new(), Vec::new());
    for i in 0..TENSORS {
        tensors.push(requests.tensor::<f32>(format!("x{i}"), [LEN], Lifespan::Transient)?);
        requests.write(tensors[i], 2 * i)?;
        requests.read(tensors[i], 2 * (TENSORS + i))?;
    }
    let mut pool = Pool::with_offload(&device, &requests.plan_within(4 * LEN, &Greedy)?, to)?;
    let mut small = Tensor::from_slice(&device, [1], &[0.0f32])?;
    let (before, mut iteration) = (device.stats(), pool.iteration()?);
    fill(iteration.step(0)?.write(tensors[0])?, 0.0)?;
    for turn in 1..2 * TENSORS {
        iteration.step(2 * turn - 1)?;
        fill(&mut small, 1.0)?;
        let done = Cuda::of(&device)?.stream().record_event(None).expect("an event is recorded");
        let (step, i) = (iteration.step(2 * turn)?, turn % TENSORS);
        if turn < TENSORS {
            assert_eq!(done.try_is_complete(), Ok(false), "saving x{} waited", turn - 1);
            fill(step.write(tensors[i])?, i as f32)?;
        } else {
            // The first fetch has no place until the last save is over, which is in its own step.
            assert!(i == 0 || done.try_is_complete() == Ok(false), "fetching x{i} waited");
            assert_eq!(step.read(tensors[i])?.to_vec()?, vec![i as f32; LEN]);
        }
    }
    iteration.finish()?;
    let (moved, after) = ((4 * LEN * TENSORS) as u64, device.stats());
    assert_eq!(after.bytes_in - before.bytes_in, moved);
    assert_eq!(after.bytes_out - before.bytes_out, 2 * moved);
    Ok(())
}
