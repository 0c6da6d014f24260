//! The caller's scratch, and the scratch that a device lends.

use std::sync::Barrier;
use std::thread;

use rand::RngExt;
use tensor_core::__private::Lease;
use tensor_core::ErrorKind::OutOfMemory;
use tensor_core::backend::Work;
use tensor_core::{Result, Scratch, View};

use crate::{cpu, fails, limited, seeded};

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

#[test]
fn windows_are_aligned_disjoint_and_allocate_nothing() -> Result<()> {
    let device = cpu(1);
    let mut scratch = Scratch::new(&device, 1024)?;
    let (start, before) = (scratch.as_mut_ptr().addr(), device.stats());
    for _ in 0..2 {
        let mut windows = scratch.windows();
        let a = View::from_slice([], &[1u8])?.copy_into(windows.take([257])?)?;
        let b = View::from_slice([], &[2i64])?.copy_into(windows.take([4, 8])?)?;
        let c = View::from_slice([], &[3f32])?.copy_into(windows.take([64])?)?;
        let addresses = [a.as_ptr().addr(), b.as_ptr().addr(), c.as_ptr().addr()];
        assert_eq!(addresses.map(|address| address - start), [0, 512, 768]);
        assert_eq!(
            (a.to_vec()?, b.to_vec()?, c.to_vec()?),
            (vec![1; 257], vec![2; 32], vec![3.0; 64])
        );
    }
    assert_eq!(device.stats(), before);
    Ok(())
}

#[test]
fn a_window_that_does_not_fit_gives_the_numbers_and_uses_no_room() -> Result<()> {
    let mut scratch = Scratch::new(&cpu(1), 300)?;
    let mut windows = scratch.windows();
    windows.take::<u8>([1])?;
    let message = "scratch: f32 [3, 4] needs 48 bytes, and 44 of 300 are left";
    fails(windows.take::<f32>([3, 4]), OutOfMemory, message);
    windows.take::<f32>([10])?;
    let message = "scratch: u8 [1] needs 1 bytes, and 0 of 300 are left";
    fails(windows.take::<u8>([1]), OutOfMemory, message);
    assert_eq!(windows.take::<f64>([0, 5])?.shape(), [0, 5]);
    Ok(())
}

#[test]
fn a_returned_lease_is_counted_and_reused_until_the_device_is_trimmed() -> Result<()> {
    let device = cpu(1);
    let counts = || {
        let stats = device.stats();
        (stats.live_bytes, stats.kept_scratch_bytes, stats.allocations)
    };
    drop(Lease::new(&device, 0)?);
    assert_eq!(counts(), (0, 0, 0));
    let address = Lease::new(&device, 1000)?.ptr();
    assert_eq!(counts(), (1000, 1000, 1));
    let again = Lease::new(&device, 600)?;
    device.trim();
    assert_eq!((again.ptr(), counts()), (address, (1000, 0, 1)));
    drop(again);
    device.trim();
    assert_eq!(counts(), (0, 0, 1));
    Ok(())
}

#[test]
fn growing_leases_replace_the_kept_block() -> Result<()> {
    let device = cpu(1);
    for bytes in 1..=1000 {
        Lease::new(&device, bytes)?;
    }
    assert_eq!((device.stats().peak_bytes, device.stats().kept_scratch_bytes), (1000, 1000));
    Ok(())
}

#[test]
fn a_device_keeps_only_its_largest_block_for_each_core() -> Result<()> {
    let device = cpu(1);
    let sizes = (1..=cores() + 5).map(|i| 100 * i);
    for order in [Vec::from_iter(sizes.clone()), Vec::from_iter(sizes.clone().rev())] {
        drop(order.iter().map(|&bytes| Lease::new(&device, bytes)).collect::<Result<Vec<_>>>()?);
        let (stats, largest) = (device.stats(), sizes.clone().skip(5).sum());
        assert_eq!((stats.live_bytes, stats.kept_scratch_bytes), (largest, largest));
        device.trim();
    }
    Ok(())
}

#[test]
fn idle_scratch_makes_way_at_the_limit_but_scratch_in_use_does_not() -> Result<()> {
    let device = limited(1000);
    let lease = Lease::new(&device, 800)?;
    let message = "out of memory on cpu: asked for 900 B, 800 B of 1000 B in use";
    fails(Lease::new(&device, 900), OutOfMemory, message);
    drop(lease);
    let _scratch = Scratch::new(&device, 900)?;
    assert_eq!((device.stats().live_bytes, device.stats().kept_scratch_bytes), (900, 0));
    Ok(())
}

#[test]
fn leases_of_many_sizes_on_many_threads_are_disjoint_and_bounded() {
    const THREADS: u8 = 8;
    const LARGEST: usize = 4096;
    let device = &cpu(1);
    let work = |mark: u8| {
        let rng = &mut seeded(mark.into());
        for _ in 0..300 {
            let bytes = rng.random_range(1..=LARGEST);
            let lease = Lease::new(device, bytes).unwrap();
            assert_eq!(lease.ptr().addr() % 64, 0);
            // SAFETY: the lease has at least `bytes`, which are written before they are read.
            let seen = unsafe {
                lease.ptr().write_bytes(mark, bytes);
                thread::yield_now();
                std::slice::from_raw_parts(lease.ptr(), bytes)
            };
            assert!(seen.iter().all(|&byte| byte == mark));
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|mark| _ = scope.spawn(move || work(mark))));
    let stats = device.stats();
    assert!(stats.peak_bytes <= usize::from(THREADS) * LARGEST, "{stats:?}");
    assert!(stats.live_bytes <= cores() * LARGEST, "{stats:?}");
    device.trim();
    assert_eq!(device.stats().live_bytes, 0);
}

#[test]
fn threads_that_all_need_the_idle_scratchs_room_all_get_it() -> Result<()> {
    const IDLE: usize = 4 << 20;
    let (device, start) = (limited(IDLE), Barrier::new(4));
    for _ in 0..tensor_testkit::cases(200) {
        // Pages that were written take a while to free, and the other threads ask meanwhile.
        let lease = Lease::new(&device, IDLE)?;
        // SAFETY: the lease has this many bytes.
        unsafe { lease.ptr().write_bytes(1, IDLE) };
        drop(lease);
        let ask = || {
            start.wait();
            Scratch::new(&device, 64).map(drop)
        };
        let outcomes =
            thread::scope(|scope| [(); 4].map(|()| scope.spawn(ask)).map(|t| t.join().unwrap()));
        outcomes.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

#[test]
fn callers_borrow_scratch_only_for_the_threads_that_they_get() -> Result<()> {
    const THREADS: usize = 8;
    const EACH: usize = 1024;
    let device = cpu(THREADS);
    for _ in 0..3 {
        let team = || Work::of(&device).take_team(device.as_cpu().unwrap(), THREADS, EACH);
        let teams = (0..THREADS).map(|_| team()).collect::<Result<Vec<_>>>()?;
        let widths = Vec::from_iter(teams.iter().map(|team| team.width()));
        assert_eq!(widths, [THREADS, 1, 1, 1, 1, 1, 1, 1]);
    }
    // Nor does a lone caller get the large block that the team left.
    assert_eq!(device.stats().peak_bytes, (2 * THREADS - 1) * EACH);
    Ok(())
}
