//! Running the threads, while sampling the resident size of the process.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use support::memory::{field, peak_rss};

use super::shapes::Shape;
use super::{CALLERS, MIB, Run};

/// The most that a contestant may grow, unless the machine has less than four times this to spare.
const GROWTH_LIMIT: usize = 2 << 30;
const PERIOD: Duration = Duration::from_millis(10);

/// One thread's way to run a shape. It owns that thread's destinations, and has touched them.
pub type Worker<'a> = Box<dyn FnMut(&Shape) -> Result<()> + 'a>;

/// Has each of the threads make its worker, and then run every shape. Growth counts from when all
/// the workers exist.
pub fn watch<'a>(
    contestant: &str,
    shapes: &[Shape],
    time_limit: Option<Duration>,
    worker: &(dyn Fn() -> Result<Worker<'a>> + Sync),
) -> Result<Run> {
    let limit = GROWTH_LIMIT.min(spare_bytes()? / 4);
    let (gate, stopped) = (Barrier::new(CALLERS + 1), OnceLock::new());
    let (done, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        let mut worker = worker();
        gate.wait();
        gate.wait();
        let result = worker.as_mut().map_or(Ok(()), |worker| {
            shapes.iter().take_while(|_| stopped.get().is_none()).try_for_each(|shape| {
                worker(shape).with_context(|| format!("{contestant}: {shape:?}"))?;
                done.fetch_add(1, Relaxed);
                anyhow::Ok(())
            })
        });
        finished.fetch_add(1, Relaxed);
        // A server's threads live on, and so does whatever they cache.
        gate.wait();
        worker.and(result)
    };
    let sample_until_finished = |before: usize| {
        let (start, mut samples) = (Instant::now(), vec![(0.0, 0)]);
        loop {
            let last = finished.load(Relaxed) == CALLERS;
            let growth = peak_rss()?.saturating_sub(before);
            let progress = done.load(Relaxed) as f64 / CALLERS as f64;
            if last || progress - samples[samples.len() - 1].0 >= shapes.len() as f64 / 200.0 {
                samples.push((progress, growth));
            }
            if last {
                return anyhow::Ok((growth, samples));
            } else if growth > limit {
                stopped.get_or_init(|| format!("it passed {:.0} MiB", limit as f64 / MIB));
            } else if let Some(time) = time_limit.filter(|&time| start.elapsed() > time) {
                stopped.get_or_init(|| format!("it ran for {time:?}"));
            }
            thread::sleep(PERIOD);
        }
    };
    let (peak_rss_growth, samples) = thread::scope(|scope| {
        let threads = Vec::from_iter((0..CALLERS).map(|_| scope.spawn(|| exit_on_panic(work))));
        gate.wait();
        let before = field("/proc/self/status", "VmRSS:");
        gate.wait();
        let sampled = before.map_err(Into::into).and_then(sample_until_finished);
        if sampled.is_err() {
            stopped.get_or_init(String::new);
        }
        gate.wait();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("a panic ends the process"))?;
        sampled
    })?;
    Ok(Run {
        contestant: contestant.into(),
        shapes: shapes.len(),
        stopped: stopped.into_inner().filter(|_| done.into_inner() < CALLERS * shapes.len()),
        peak_rss_growth,
        counts: None,
        samples,
    })
}

/// The other threads would wait for ever at the barrier for one that has panicked.
fn exit_on_panic<T>(work: impl FnOnce() -> T) -> T {
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    result.unwrap_or_else(|_| std::process::exit(101))
}

/// What the machine has available, or the container's limit if that is less.
fn spare_bytes() -> Result<usize> {
    let container = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limits =
        container.iter().filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
    Ok(limits.fold(field("/proc/meminfo", "MemAvailable:")?, usize::min))
}
