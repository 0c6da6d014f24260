//! How many threads a device has by default, and the cores that they run on.
//!
//! Both follow the main thread. Any other may be pinned to one core, and must not decide for the
//! process by being the first to ask.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// The first number in `OMP_NUM_THREADS`, which may list one for each level of nesting, or else one
/// for each core.
pub(super) fn default_threads() -> usize {
    let setting = std::env::var("OMP_NUM_THREADS").unwrap_or_default();
    let first = setting.split(',').next().and_then(|first| first.trim().parse().ok());
    first.filter(|&threads| threads > 0).unwrap_or_else(count_cores)
}

/// The number of threads that the process could run at once when this was first called.
pub(crate) fn cores() -> usize {
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        CORES.store(count_cores(), Relaxed);
    }
    CORES.load(Relaxed)
}

/// `std` counts the calling thread's cores, within the quota of the process's control group. So where
/// those are not the main thread's cores, a new thread moves there and asks.
fn count_cores() -> usize {
    let here = || thread::available_parallelism().map_or(1, usize::from);
    let elsewhere = || {
        let ask = move || {
            follow_main_thread();
            here()
        };
        thread::Builder::new().spawn(ask).ok()?.join().ok()
    };
    if differs_from_main_thread() { elsewhere().unwrap_or_else(here) } else { here() }
}

#[cfg(target_os = "linux")]
pub(super) use linux::{differs_from_main_thread, follow_main_thread};

#[cfg(target_os = "linux")]
mod linux {
    use libc::{cpu_set_t, pid_t};

    const THIS_THREAD: pid_t = 0;

    /// The main thread's id is the process's.
    fn main_thread() -> pid_t {
        std::process::id() as pid_t
    }

    fn affinity(thread: pid_t) -> Option<cpu_set_t> {
        // SAFETY: zeros are an empty set, and the call writes no more than the size that it is given.
        unsafe {
            let mut set = std::mem::zeroed();
            (libc::sched_getaffinity(thread, size_of::<cpu_set_t>(), &mut set) == 0).then_some(set)
        }
    }

    /// Whether the calling thread may run on other cores than the main thread may.
    pub fn differs_from_main_thread() -> bool {
        let sets = affinity(THIS_THREAD).zip(affinity(main_thread()));
        // SAFETY: it only compares two sets.
        sets.is_some_and(|(ours, main)| unsafe { !libc::CPU_EQUAL(&ours, &main) })
    }

    /// Lets the calling thread run wherever the main thread may, if the system allows that.
    pub fn follow_main_thread() {
        if let Some(set) = affinity(main_thread()) {
            // SAFETY: the call reads no more than the size that it is given.
            unsafe { libc::sched_setaffinity(THIS_THREAD, size_of::<cpu_set_t>(), &set) };
        }
    }
}

// On other systems, neither the count nor a new thread follows the calling thread's affinity.
#[cfg(not(target_os = "linux"))]
fn differs_from_main_thread() -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub(super) fn follow_main_thread() {}
