//! Alignment, counters and limits.

use std::sync::Barrier;
use std::thread;

use rand::RngExt;
use tensor_core::ErrorKind::OutOfMemory;
use tensor_core::{Result, Scratch, Tensor, Uninit};

use crate::{cpu, fails, limited, seeded};

#[test]
fn host_memory_is_aligned_to_64_bytes() -> Result<()> {
    let device = cpu(1);
    for len in (0..130).chain([5 << 20]) {
        let tensor = Tensor::from_slice(&device, [len], &vec![1u8; len])?;
        let (copy, mut scratch) = (tensor.clone(), Scratch::new(&device, len)?);
        let addresses = [tensor.as_ptr(), copy.as_ptr(), scratch.as_mut_ptr()];
        assert_eq!(addresses.map(|address| address.addr() % 64), [0; 3], "{len} bytes");
    }
    Ok(())
}

#[test]
fn the_counters_and_the_limit_follow_a_model() {
    const LIMIT: usize = 10_000;
    let (device, rng) = (limited(LIMIT), &mut seeded(4));
    let mut held: Vec<(usize, Box<dyn Send>)> = Vec::new();
    let (mut live, mut peak, mut allocations, mut refusals) = (0, 0, 0, 0);
    for _ in 0..3000 {
        if rng.random_ratio(1, 50) {
            device.reset_peak();
            peak = live;
        } else if !held.is_empty() && rng.random_ratio(2, 5) {
            live -= held.swap_remove(rng.random_range(0..held.len())).0;
        } else {
            let len = rng.random_range(0..200);
            let (bytes, made): (_, Result<Box<dyn Send>>) = match rng.random_range(0..3) {
                0 => (8 * len, Uninit::<f64>::new(&device, [len]).map(|x| Box::new(x) as _)),
                1 => (len, Scratch::new(&device, len).map(|x| Box::new(x) as _)),
                _ => (
                    4 * len,
                    Tensor::from_vec(&device, [len], vec![1; len]).map(|x| Box::new(x) as _),
                ),
            };
            assert_eq!(made.is_ok(), live + bytes <= LIMIT, "{bytes} more than {live}");
            if let Ok(made) = made {
                held.push((bytes, made));
                live += bytes;
                peak = peak.max(live);
                allocations += u64::from(bytes > 0);
            } else {
                refusals += 1;
            }
        }
        let stats = device.stats();
        assert_eq!(
            (stats.live_bytes, stats.peak_bytes, stats.allocations),
            (live, peak, allocations)
        );
    }
    assert!(refusals > 100, "the cases do not reach the limit");
}

#[test]
fn the_limit_can_be_filled_exactly_and_passing_it_gives_the_numbers() -> Result<()> {
    let device = limited(3 << 20);
    let tensor = Tensor::from_slice(&device, [1 << 19], &vec![0f32; 1 << 19])?;
    let message = "out of memory on cpu: asked for 2.0 MiB, 2.0 MiB of 3.0 MiB in use";
    fails(tensor.try_clone(), OutOfMemory, message);
    let _rest = Scratch::new(&device, 1 << 20)?;
    let message = "out of memory on cpu: asked for 1 B, 3.0 MiB of 3.0 MiB in use: 1 B too much";
    fails(Scratch::new(&device, 1), OutOfMemory, message);
    Ok(())
}

#[test]
#[should_panic(expected = "out of memory on cpu: asked for 8 B, 8 B of 10 B in use")]
fn clone_panics_where_try_clone_fails() {
    let _ = Tensor::from_slice(&limited(10), [2], &[1, 2]).unwrap().clone();
}

#[test]
fn an_allocation_that_the_system_refuses_takes_nothing_from_the_limit() {
    let device = limited(usize::MAX);
    assert_eq!(Scratch::new(&device, usize::MAX).unwrap_err().kind(), OutOfMemory);
    assert!(Scratch::new(&device, 1).is_ok());
}

#[test]
fn an_adopted_vec_is_not_copied_and_counts_at_its_capacity() -> Result<()> {
    let (device, mut elements) = (cpu(1), Vec::with_capacity(100));
    elements.extend([1i64, 2, 3]);
    let (address, bytes) = (elements.as_ptr(), 8 * elements.capacity());
    let tensor = Tensor::from_vec(&device, [3], elements)?;
    assert_eq!((tensor.as_ptr(), device.stats().live_bytes), (address, bytes));
    drop(tensor);
    assert_eq!(device.stats().live_bytes, 0);
    Ok(())
}

#[test]
fn a_relabelled_view_allocates_on_its_new_device_without_a_transfer() -> Result<()> {
    let (owner, worker) = (cpu(1), cpu(1));
    let tensor = Tensor::from_slice(&owner, [3], &[1, 2, 3])?;
    let before = owner.stats();
    let copy = tensor.view().on(&worker)?.convert::<i64>()?;
    assert_eq!((copy.device(), copy.to_vec()?), (&worker, vec![1, 2, 3]));
    assert_eq!((worker.stats().live_bytes, worker.stats().transfers_in), (24, 0));
    assert_eq!(owner.stats(), before);
    Ok(())
}

#[test]
fn threads_that_allocate_at_once_fill_the_limit_and_do_not_pass_it() {
    let (device, start) = (limited(1000 * 64), Barrier::new(8));
    let grab = || {
        start.wait();
        Vec::from_iter((0..500).filter_map(|_| Scratch::new(&device, 64).ok()))
    };
    let held = thread::scope(|scope| [(); 8].map(|_| scope.spawn(grab)).map(|t| t.join().unwrap()));
    assert_eq!(held.iter().map(Vec::len).sum::<usize>(), 1000);
    drop(held);
    let stats = device.stats();
    assert_eq!((stats.live_bytes, stats.peak_bytes, stats.allocations), (0, 1000 * 64, 1000));
}
