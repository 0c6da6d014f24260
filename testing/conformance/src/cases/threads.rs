//! Any thread may use a device or drop what it holds.

use std::sync::Barrier;
use std::thread;

use tensor_blas::{Matmul, matmul};
use tensor_core::{Device, Result, Scratch, Tensor, Uninit};
use tensor_fill::{full, ones};
use tensor_rand::{Generator, Uniform};

use super::transfers::noise;
use crate::compare::{assert_same, assert_same_on};
use crate::target::{Target, host};

cases! {
    Nothing => [
        each_call_can_be_a_threads_first,
        many_threads_share_one_device,
        many_threads_run_one_plan,
    ];
    SecondCard => [one_thread_alternates_between_two_cards];
}

/// Runs `work` on a thread that has never called a device.
fn elsewhere<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| scope.spawn(work).join()).expect("the thread does not panic")
}

/// Runs `work` on eight threads that start together.
fn together(work: &(dyn Fn(u32) -> Result<()> + Sync)) -> Result<()> {
    let start = &Barrier::new(8);
    thread::scope(|scope| {
        let run = |number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        let threads = Vec::from_iter((0..8).map(run));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })
}

fn each_call_can_be_a_threads_first(target: Target) -> Result<()> {
    let device = elsewhere(|| target.open())?;
    let [unwritten, uploaded] =
        [(); 2].map(|()| elsewhere(|| Uninit::<f32>::new(&device, [16, 16])));
    let a = elsewhere(|| tensor_fill::fill(unwritten?, 0.5))?;
    let b = elsewhere(|| full(&host(), [16, 16], 3.0)?.transfer_into(uploaded?))?;
    let mut c = elsewhere(|| a.t().to_tensor())?;
    elsewhere(|| tensor_blas::matmul_into(&a, &b, &mut c))?;
    elsewhere(|| tensor_ops::add_assign(&mut c, &a))?;
    elsewhere(|| drop(a));
    elsewhere(|| drop(b));
    elsewhere(|| device.synchronize())?;
    elsewhere(|| device.trim());
    assert_eq!(device.stats().live_bytes, 1024);
    // The tensor keeps the device alive, and the last thread frees both.
    elsewhere(|| drop(device));
    assert_eq!(elsewhere(|| c.to_vec())?, [24.5; 256]);
    elsewhere(|| drop(c));
    assert_eq!(ones::<u8>(&target.open()?, [2])?.to_vec()?, [1, 1]);
    Ok(())
}

/// A few ops whose result is exact, and differs with `number`.
fn compute(device: &Device, number: u32) -> Result<()> {
    let rows = 9 + number as usize % 3;
    let (a, b) = (full(device, [rows, 32], number as f32)?, ones::<f32>(device, [16, 32])?);
    let means = tensor_ops::mean(tensor_ops::add(matmul(&a, b.t())?, b.select(1, 0)?)?, 1)?;
    assert_eq!(means.to_vec()?, vec![32.0 * number as f32 + 1.0; rows]);
    let uniform = Uniform::new(0.0, 1.0)?;
    let draw = |device: &Device| Generator::new(number.into()).tensor::<f32>(device, [99], uniform);
    assert_same_on([device, &host()], "a draw", &draw)
}

fn many_threads_share_one_device(target: Target) -> Result<()> {
    let device = target.open()?;
    together(&|thread| {
        for round in 0..4 {
            compute(&device, 8 * round + thread)?;
            let data = noise(if round % 2 == 0 { (1 << 20) + 3 } else { 999 }, thread);
            let there = Tensor::from_slice(&device, [data.len()], &data)?;
            if thread == round {
                device.trim();
            }
            assert_same(&there.to_vec()?, &data, "a round trip");
        }
        Ok(())
    })?;
    device.trim();
    assert_eq!(device.stats().live_bytes, 0);
    Ok(())
}

fn many_threads_run_one_plan(target: Target) -> Result<()> {
    let device = target.open()?;
    let (like, weights) = (ones::<f32>(&device, [24, 64])?, ones::<f32>(&device, [40, 64])?);
    let plan = Matmul::new(&like, weights.t()).plan()?;
    together(&|thread| {
        let (mut scratch, mut c) =
            (Scratch::new(&device, plan.scratch_bytes())?, ones(&device, [24, 40])?);
        for value in [thread as f32, -1.5 * thread as f32] {
            plan.run(full(&device, [24, 64], value)?, weights.t(), &mut c, &mut scratch)?;
            assert_eq!(c.to_vec()?, [64.0 * value; 960]);
        }
        Ok(())
    })
}

fn one_thread_alternates_between_two_cards(target: Target) -> Result<()> {
    let cards = [target.open()?, target.neighbour().expect("the case needs it").open()?];
    for round in 0..4 {
        let held = ones::<f32>(&cards[round % 2], [100])?;
        compute(&cards[1 - round % 2], round as u32)?;
        drop(held);
    }
    cards.iter().try_for_each(Device::synchronize)
}
