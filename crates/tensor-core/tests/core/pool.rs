//! The fork-join pool behind a CPU device.

use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use rand::RngExt;
use tensor_core::Cpu;

use crate::{cpu, seeded};

/// Waits for another thread. The deadline only turns a hang into a failure.
fn wait_for(what: &str, done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        thread::yield_now();
    }
}

/// Runs a job that cannot end until every thread of the pool has called `each` with its slot.
fn on_every_thread(cpu: &Cpu, each: impl Fn(usize) + Sync) {
    let arrived = AtomicUsize::new(0);
    cpu.parallel(cpu.threads(), cpu.threads(), &|_, slot| {
        arrived.fetch_add(1, SeqCst);
        wait_for("every thread to take a task", || arrived.load(SeqCst) == cpu.threads());
        each(slot);
    });
}

fn thread_ids(cpu: &Cpu) -> HashSet<ThreadId> {
    let ids = Mutex::new(HashSet::new());
    on_every_thread(cpu, |_| _ = ids.lock().unwrap().insert(thread::current().id()));
    ids.into_inner().unwrap()
}

/// Checks that each task runs once, in a slot that nothing else is in.
fn check_job(cpu: &Cpu, width: usize, tasks: usize, inside: impl Fn(usize) + Sync) {
    let runs = Vec::from_iter((0..tasks).map(|_| AtomicUsize::new(0)));
    let busy = Vec::from_iter((0..width.min(cpu.threads())).map(|_| AtomicBool::new(false)));
    cpu.parallel(width, tasks, &|index, slot| {
        assert!(!busy[slot].swap(true, SeqCst), "two tasks are in slot {slot}");
        inside(index);
        runs[index].fetch_add(1, Relaxed);
        busy[slot].store(false, SeqCst);
    });
    assert_eq!(Vec::from_iter(runs.iter().map(|n| n.load(Relaxed))), vec![1; tasks]);
}

fn check_random_jobs(cpu: &Cpu, seed: u64, jobs: usize) {
    let rng = &mut seeded(seed);
    for _ in 0..jobs {
        let (width, tasks) = (rng.random_range(1..=9), rng.random_range(0..40));
        // Giving way now and then lets the helpers in, however few the cores are.
        let pause_at = rng.random_range(0..200);
        check_job(cpu, width, tasks, |index| {
            if index == pause_at {
                thread::yield_now();
            }
        });
    }
}

#[test]
fn each_task_runs_once_in_a_slot_of_its_own() {
    for threads in [1, 2, 3, 8] {
        check_random_jobs(cpu(threads).as_cpu().unwrap(), threads as u64, 2000);
    }
}

#[test]
fn all_the_threads_work_at_once_and_the_caller_is_one_of_them() {
    for threads in [1, 2, 5] {
        let device = cpu(threads);
        let cpu = device.as_cpu().unwrap();
        let (ids, slots) = (thread_ids(cpu), AtomicUsize::new(0));
        assert!(ids.len() == threads && ids.contains(&thread::current().id()));
        on_every_thread(cpu, |slot| _ = slots.fetch_or(1 << slot, Relaxed));
        assert_eq!(slots.into_inner(), (1 << threads) - 1);
    }
}

#[test]
fn a_stalled_thread_has_its_other_tasks_taken_over() {
    for stalled in [0, 10] {
        let done = AtomicUsize::new(0);
        check_job(cpu(2).as_cpu().unwrap(), 2, 20, |index| {
            wait_for("the other tasks", || index != stalled || done.load(SeqCst) == 19);
            done.fetch_add(1, SeqCst);
        });
    }
}

#[test]
fn many_callers_share_one_pool() {
    for (threads, callers) in [(2, 8), (6, 3)] {
        let device = cpu(threads);
        let cpu = device.as_cpu().unwrap();
        thread::scope(|scope| {
            for seed in 0..callers {
                scope.spawn(move || check_random_jobs(cpu, seed, 1000));
            }
        });
        assert_eq!(thread_ids(cpu).len(), threads);
    }
}

#[test]
fn a_caller_does_not_wait_for_another_callers_job() {
    let (device, started, finished) = (cpu(3), AtomicBool::new(false), AtomicBool::new(false));
    let cpu = device.as_cpu().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            on_every_thread(cpu, |_| {
                started.store(true, SeqCst);
                wait_for("the second caller", || finished.load(SeqCst));
            });
        });
        wait_for("the first caller", || started.load(SeqCst));
        check_job(cpu, 3, 10, |_| {});
        finished.store(true, SeqCst);
    });
}

#[test]
fn a_task_can_start_a_job_of_its_own() {
    let device = cpu(4);
    let cpu = device.as_cpu().unwrap();
    on_every_thread(cpu, |_| check_job(cpu, 4, 9, |_| check_job(cpu, 2, 5, |_| {})));
}

#[test]
fn a_panic_reaches_the_caller_after_the_other_tasks_end_and_the_pool_survives() {
    let device = cpu(3);
    let cpu = device.as_cpu().unwrap();
    for culprit in 0..3usize {
        let ended = AtomicUsize::new(0);
        let task = |slot| {
            if slot == culprit {
                panic::resume_unwind(Box::new(slot));
            }
            thread::sleep(Duration::from_millis(10));
            ended.fetch_add(1, SeqCst);
        };
        let payload = panic::catch_unwind(AssertUnwindSafe(|| on_every_thread(cpu, task)));
        assert_eq!(payload.unwrap_err().downcast_ref(), Some(&culprit));
        assert_eq!((ended.into_inner(), thread_ids(cpu).len()), (2, 3));
    }
}

#[test]
fn the_same_helpers_come_back_after_any_pause() {
    let device = cpu(3);
    let cpu = device.as_cpu().unwrap();
    let ids = thread_ids(cpu);
    // The pauses fall before, around and after the moment when a helper goes to sleep.
    for micros in (0..600).step_by(5).chain([20_000]) {
        thread::sleep(Duration::from_micros(micros));
        assert_eq!(thread_ids(cpu), ids);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn idle_helpers_go_to_sleep() {
    let (device, helpers) = (cpu(3), Mutex::new(Vec::new()));
    on_every_thread(device.as_cpu().unwrap(), |slot| {
        if slot > 0 {
            helpers.lock().unwrap().push(std::fs::canonicalize("/proc/thread-self/stat").unwrap());
        }
    });
    for stat in helpers.into_inner().unwrap() {
        wait_for("a helper to sleep", || std::fs::read_to_string(&stat).unwrap().contains(") S "));
    }
}

#[test]
fn dropping_the_device_ends_its_helpers_whether_awake_or_asleep() {
    thread_local!(static HELD: std::cell::Cell<Option<Arc<()>>> = const { std::cell::Cell::new(None) });
    for millis in [0, 20] {
        let (device, token) = (cpu(4), Arc::new(()));
        on_every_thread(device.as_cpu().unwrap(), |slot| {
            HELD.set((slot > 0).then(|| token.clone()))
        });
        assert_eq!(Arc::strong_count(&token), 4);
        thread::sleep(Duration::from_millis(millis));
        drop(device);
        assert_eq!(Arc::strong_count(&token), 1);
    }
}

#[test]
fn ranges_cover_the_length_and_start_at_multiples_of_the_grain() {
    let rng = &mut seeded(5);
    for device in [1, 2, 5].map(cpu) {
        for _ in 0..500 {
            let (len, grain) = (rng.random_range(0..2000), rng.random_range(0..300));
            let ranges = Mutex::new(Vec::new());
            let record = |range| ranges.lock().unwrap().push(range);
            device.as_cpu().unwrap().parallel_ranges(len, grain, &record);
            let mut ranges = ranges.into_inner().unwrap();
            ranges.sort_by_key(|range| range.start);
            assert!(ranges.iter().all(|range| range.start.is_multiple_of(grain.max(1))));
            assert!(ranges.into_iter().flatten().eq(0..len), "{len} in grains of {grain}");
        }
    }
}
