//! What depends on the whole process: forking, the environment, and the main thread's cores.
//!
//! The tests run one at a time on the main thread, so that no other thread is starting or ending at a fork.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    use libtest_mimic::{Arguments, Trial};

    // ThreadSanitizer and the emulators cannot start a thread in a child of a process that has several.
    let under_a_tool = std::env::var_os("TENSOR_TEST_DIVISOR").is_some();
    let trials = linux::TESTS
        .map(|(name, test)| Trial::test(name, move || Ok(test()?)).with_ignored_flag(under_a_tool));
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.into()).exit_code()
}

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
mod linux {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::sync::{Barrier, Mutex};
    use std::thread;

    use tensor_core::__private::{Lease, Lock};
    use tensor_core::{Cpu, Device, ErrorKind, Result, SharedTensor, Tensor};
    use tensor_testkit::in_forked_child;

    macro_rules! named {
        ($($test:ident),+) => { [$((stringify!($test), $test)),+] };
    }

    type Test = fn() -> Result<()>;

    pub const TESTS: [(&str, Test); 7] = named![
        a_child_and_its_child_get_threads_of_their_own_and_drop_the_device,
        a_child_can_drop_a_device_that_it_never_used,
        a_child_computes_although_other_threads_were_busy_at_the_fork,
        a_lock_that_was_held_at_the_fork_starts_again_and_any_other_keeps_its_value,
        the_default_thread_count_follows_omp_num_threads,
        a_pinned_thread_decides_neither_the_count_nor_the_helpers_cores,
        the_default_thread_count_follows_the_main_threads_cores
    ];

    fn cpu(device: &Device) -> &Cpu {
        device.as_cpu().unwrap()
    }

    /// Returns only if every one of the device's threads takes part.
    fn on_every_thread(device: &Device, each: impl Fn() + Sync) {
        let (threads, all) = (cpu(device).threads(), Barrier::new(cpu(device).threads()));
        cpu(device).parallel(threads, threads, &|_, _| {
            all.wait();
            each();
        });
    }

    fn started(threads: usize) -> Result<Device> {
        let device = Cpu::builder().threads(threads).build()?;
        on_every_thread(&device, || ());
        Ok(device)
    }

    /// Borrows scratch, and makes a copy that is large enough for several threads.
    fn compute(device: &Device) -> Result<()> {
        let _lease = Lease::new(device, 4096)?;
        let x = Tensor::from_iter(device, [512, 512], 0..512 * 512)?;
        assert_eq!(x.t().to_tensor()?.get([3, 2])?, 2 * 512 + 3);
        Ok(())
    }

    fn a_child_and_its_child_get_threads_of_their_own_and_drop_the_device() -> Result<()> {
        let mut device = Some(started(3)?);
        in_forked_child(|| {
            on_every_thread(device.as_ref().unwrap(), || ());
            in_forked_child(|| {
                let device = device.take().unwrap();
                on_every_thread(&device, || ());
                compute(&device)
            });
            compute(&device.take().unwrap())
        });
        on_every_thread(&device.unwrap(), || ());
        Ok(())
    }

    fn a_child_can_drop_a_device_that_it_never_used() -> Result<()> {
        let mut inherited = Some(started(3)?);
        in_forked_child(|| {
            // Its threads may be given the handles that the parent's had.
            let own = started(3)?;
            inherited = None;
            on_every_thread(&own, || ());
            Ok(())
        });
        Ok(())
    }

    fn a_child_computes_although_other_threads_were_busy_at_the_fork() -> Result<()> {
        let (device, stop, ready) = (started(3)?, AtomicBool::new(false), Barrier::new(3));
        let shared = SharedTensor::from(Tensor::from_slice(&device, [1], &[5])?);
        let busy = || {
            ready.wait();
            while !stop.load(SeqCst) {
                drop(Lease::new(&device, 64));
                device.trim();
                _ = shared.read(&device);
                cpu(&device).parallel(3, 3, &|_, _| ());
            }
        };
        let child = || {
            match shared.read(&device) {
                Ok(view) => assert_eq!(view.to_vec()?, [5]),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Unwritten),
            }
            compute(&device)
        };
        thread::scope(|scope| {
            let _busy = [scope.spawn(busy), scope.spawn(busy)];
            ready.wait();
            let forks = scope.spawn(|| (0..40).for_each(|_| in_forked_child(child))).join();
            stop.store(true, SeqCst);
            forks.unwrap();
        });
        Ok(())
    }

    fn a_lock_that_was_held_at_the_fork_starts_again_and_any_other_keeps_its_value() -> Result<()> {
        let (held, free, meet) = (Lock::new(7), Lock::new(8), Barrier::new(2));
        thread::scope(|scope| {
            scope.spawn(|| {
                let _guard = held.lock();
                meet.wait();
                meet.wait();
            });
            meet.wait();
            let child = || {
                assert_eq!([*held.lock(), *free.lock()], [0, 8]);
                Ok(())
            };
            let fork = scope.spawn(move || in_forked_child(child)).join();
            meet.wait();
            fork.unwrap();
        });
        assert_eq!(*held.lock(), 7);
        Ok(())
    }

    fn default_threads() -> Result<usize> {
        Ok(cpu(&Cpu::builder().build()?).threads())
    }

    fn cores() -> usize {
        thread::available_parallelism().unwrap().get()
    }

    /// In a child, which has one thread and changes nothing of the parent's.
    fn with_omp_num_threads(value: &str, work: impl FnOnce() -> Result<()>) {
        in_forked_child(|| {
            // SAFETY: no other thread exists.
            unsafe { std::env::set_var("OMP_NUM_THREADS", value) };
            work()
        });
    }

    fn the_default_thread_count_follows_omp_num_threads() -> Result<()> {
        let numbers = [("7", 7), (" 5 ", 5), ("9,2", 9), ("1000000", 4096)];
        let others = ["", "0", "-3", "many"].map(|value| (value, cores()));
        for (value, threads) in numbers.into_iter().chain(others) {
            with_omp_num_threads(value, || {
                assert_eq!(default_threads()?, threads, "{value:?}");
                assert_eq!(cpu(&Cpu::builder().threads(3).build()?).threads(), 3);
                Ok(())
            });
        }
        Ok(())
    }

    fn pin_to_one_core() {
        // SAFETY: zeros are an empty set, and the call reads no more than the size that it is given.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
        }
    }

    fn a_pinned_thread_decides_neither_the_count_nor_the_helpers_cores() -> Result<()> {
        with_omp_num_threads("", || {
            let (all, seen) = (cores(), Mutex::new(Vec::new()));
            let pinned = || {
                pin_to_one_core();
                let device = Cpu::builder().build().unwrap();
                on_every_thread(&device, || seen.lock().unwrap().push(cores()));
            };
            thread::scope(|scope| scope.spawn(pinned).join()).unwrap();
            let mut seen = seen.into_inner().unwrap();
            seen.sort_unstable();
            assert_eq!(seen, [vec![1], vec![all; all - 1]].concat());
            Ok(())
        });
        Ok(())
    }

    fn the_default_thread_count_follows_the_main_threads_cores() -> Result<()> {
        with_omp_num_threads("", || {
            assert_eq!(default_threads()?, cores());
            pin_to_one_core();
            assert_eq!(default_threads()?, 1);
            Ok(())
        });
        Ok(())
    }
}
