//! A fork-join pool that allocates nothing per job.
//!
//! One caller at a time owns the helpers. It opens a job, works on it itself, closes it, and waits
//! only for the helpers that have come in, so a helper that is asleep or descheduled delays nobody.
//! Each participant starts on a range of tasks of its own, which keeps the same data in the same
//! core's cache from job to job, and then takes what is left of the others'.

use std::any::Any;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::cores;
use crate::fork::{Lock, OnceBox, Process};

pub(super) const MAX_THREADS: usize = 4096;

type Task<'a> = dyn Fn(usize, usize) + Sync + 'a;

// The state word: the job's number, then its width (zero once closed), then the helpers inside it.
const INSIDE: u64 = 0xffff;
const WIDTH_SHIFT: u32 = 16;
const WIDTH: u64 = 0xffff << WIDTH_SHIFT;
const JOB_SHIFT: u32 = 32;

/// How many times a waiting thread looks before it starts to yield its core.
const SPINS: u32 = 512;
/// How long an idle helper stays awake. Waking one takes tens of microseconds.
const AWAKE: Duration = Duration::from_micros(250);
/// How long a forked child waits for its helpers. `std` takes a lock as a thread starts or ends, so
/// after a fork at such a moment no thread ever starts, and the caller works alone.
const START_IN_CHILD: Duration = Duration::from_secs(2);

pub(super) struct Pool {
    threads: usize,
    /// Whether the helpers move to the main thread's cores, which their number was taken from.
    follows_main_thread: bool,
    /// The helpers of the first process that needed any.
    started: OnceBox<Helpers>,
    /// Held while helpers start, so that callers that come together start one set.
    starting: Lock<()>,
}

/// The helper threads of one process.
struct Helpers {
    process: Process,
    /// The helpers of the next forked descendant that needed any.
    in_child: OnceBox<Helpers>,
    shared: Arc<Shared>,
    /// The helper of slot `i + 1`. Fewer than planned if the system refused some.
    threads: Vec<JoinHandle<()>>,
}

/// A value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct CachePadded<T>(T);

struct Shared {
    job_slot: CachePadded<JobSlot>,
    admission: CachePadded<Admission>,
    /// The next task of each slot's range.
    next: Box<[CachePadded<AtomicUsize>]>,
    asleep: Box<[AtomicBool]>,
    running: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// The current job and its state word, which the helpers watch.
struct JobSlot {
    state: AtomicU64,
    job: UnsafeCell<Option<Job>>,
    stop: AtomicBool,
}

/// The count of callers, and whether one of them owns the helpers. Helpers never touch it.
#[derive(Default)]
struct Admission {
    callers: AtomicUsize,
    owned: AtomicBool,
}

#[derive(Clone, Copy)]
struct Job {
    task: &'static Task<'static>,
    tasks: usize,
    width: usize,
}

// SAFETY: the owner writes `job` only while it is closed and no helper is inside, and helpers read
// it only from inside.
unsafe impl Sync for JobSlot {}

impl Pool {
    /// A pool of this many threads, or of the default number. It starts none yet.
    pub(super) fn new(threads: Option<usize>) -> Pool {
        Pool {
            threads: threads.unwrap_or_else(|| cores::default_threads().min(MAX_THREADS)),
            follows_main_thread: threads.is_none(),
            started: OnceBox::new(),
            starting: Lock::default(),
        }
    }

    #[inline]
    pub(super) fn threads(&self) -> usize {
        self.threads
    }

    pub(super) fn start(&self) {
        self.started();
    }

    /// This process's helpers, which it starts if there are none.
    fn started(&self) -> &Helpers {
        let mut place = &self.started;
        while let Some(started) = place.get() {
            if !started.process.is_ancestor() {
                return started;
            }
            place = &started.in_child;
        }
        let _alone = self.starting.lock();
        place.get_or_init(|| self.spawn())
    }

    #[cold]
    fn spawn(&self) -> Helpers {
        let shared = Arc::new(Shared {
            job_slot: CachePadded(JobSlot {
                state: 0.into(),
                job: None.into(),
                stop: false.into(),
            }),
            admission: CachePadded::default(),
            next: (0..self.threads).map(|_| CachePadded::default()).collect(),
            asleep: (0..self.threads).map(|_| false.into()).collect(),
            running: 0.into(),
            panic: Mutex::new(None),
        });
        let spawn = |slot| {
            let (shared, follows) = (Arc::clone(&shared), self.follows_main_thread);
            let life = move || {
                if follows {
                    cores::follow_main_thread();
                }
                shared.help(slot);
            };
            thread::Builder::new().name(format!("tensor-{slot}")).spawn(life).ok()
        };
        let helpers: Vec<_> = (1..self.threads).map_while(spawn).collect();
        // A thread allocates as it starts, and that must be over before a planned run begins.
        let (process, since) = (Process::current(), Instant::now());
        wait_until(|| {
            shared.running.load(Acquire) == helpers.len()
                || process.is_child() && since.elapsed() > START_IN_CHILD
        });
        Helpers { process, in_child: OnceBox::new(), shared, threads: helpers }
    }

    /// `width` is at least 2, and at most the number of threads.
    pub(super) fn team(&self, width: usize) -> Team<'_> {
        let started = self.started();
        let admission = &started.shared.admission.0;
        let others = admission.callers.fetch_add(1, Relaxed);
        let width = width.min((started.threads.len() + 1).saturating_sub(others));
        let width = if width < 2 || admission.owned.swap(true, Acquire) { 1 } else { width };
        Team { caller_of: Some(started), width, one_job: PhantomData }
    }
}

/// The threads that one op has to itself: its caller and, if the width is over 1, the pool's helpers.
/// An op that knows their number before it starts can take work memory for them alone.
pub struct Team<'a> {
    /// The pool that counts this thread among its callers.
    caller_of: Option<&'a Helpers>,
    width: usize,
    /// Neither a task nor another thread can reach the team, so it runs one job at a time.
    one_job: PhantomData<*const ()>,
}

impl Team<'_> {
    pub(super) const ALONE: Self = Team { caller_of: None, width: 1, one_job: PhantomData };

    /// The number of threads, the caller's included.
    #[inline]
    pub fn width(&self) -> usize {
        self.width
    }

    /// Calls `task(index, slot)` once for each index below `tasks`. Calls that run at the same time
    /// have different slots, all below the width.
    #[inline]
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        match (self.caller_of, self.width.min(tasks)) {
            (Some(started), width @ 2..) => started.run(width, tasks, task),
            _ => (0..tasks).for_each(|index| task(index, 0)),
        }
    }
}

impl Drop for Team<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(started) = self.caller_of {
            let admission = &started.shared.admission.0;
            if self.width > 1 {
                admission.owned.store(false, Release);
            }
            admission.callers.fetch_sub(1, Relaxed);
        }
    }
}

impl std::fmt::Debug for Team<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Team").field("width", &self.width).finish()
    }
}

impl Helpers {
    /// The calling thread owns the helpers. `width` is at least 2, and at most `tasks` and the number
    /// of threads.
    fn run(&self, width: usize, tasks: usize, task: &Task<'_>) {
        let Helpers { shared, threads, .. } = self;
        let job_slot = &shared.job_slot.0;
        // SAFETY: only the lifetime changes. Helpers use the task from inside the job alone, and
        // this function does not return or unwind until it is closed and they have all left.
        let task = unsafe { std::mem::transmute::<&Task<'_>, &'static Task<'static>>(task) };
        let job = Job { task, tasks, width };
        for (slot, next) in shared.next[..width].iter().enumerate() {
            next.0.store(job.start(slot), Relaxed);
        }
        // SAFETY: this thread owns the pool, and the last job is closed and empty.
        unsafe { *job_slot.job.get() = Some(job) };
        let number = (job_slot.state.load(Relaxed) >> JOB_SHIFT) + 1;
        job_slot.state.store(number << JOB_SHIFT | (width as u64) << WIDTH_SHIFT, SeqCst);
        for (helper, asleep) in threads.iter().zip(&shared.asleep[1..width]) {
            if asleep.load(SeqCst) && asleep.swap(false, SeqCst) {
                helper.thread().unpark();
            }
        }

        shared.work(job, 0);
        if job_slot.state.fetch_and(!WIDTH, AcqRel) & INSIDE != 0 {
            wait_until(|| job_slot.state.load(Acquire) & INSIDE == 0);
        }
        let panicked = shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(payload) = panicked {
            panic::resume_unwind(payload);
        }
    }
}

impl Job {
    /// The first task of a slot's range.
    fn start(&self, slot: usize) -> usize {
        slot * (self.tasks / self.width) + slot.min(self.tasks % self.width)
    }
}

impl Shared {
    /// Runs tasks until none is left. A panic is kept for the caller.
    fn work(&self, job: Job, slot: usize) {
        let all = || {
            for owner in (slot..job.width).chain(0..slot) {
                let (next, end) = (&self.next[owner].0, job.start(owner + 1));
                let claim = |index| (index < end).then_some(index + 1);
                while let Ok(index) = next.fetch_update(Relaxed, Relaxed, claim) {
                    (job.task)(index, slot);
                }
            }
        };
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(all)) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }

    /// A helper thread's main loop.
    fn help(&self, slot: usize) {
        let job_slot = &self.job_slot.0;
        self.running.fetch_add(1, Release);
        let (mut done, mut looks, mut idle_since) = (0, 0u32, Instant::now());
        while !job_slot.stop.load(SeqCst) {
            let state = job_slot.state.load(Relaxed);
            if state >> JOB_SHIFT != done && (state & WIDTH) >> WIDTH_SHIFT > slot as u64 {
                if job_slot.state.compare_exchange_weak(state, state + 1, Acquire, Relaxed).is_ok()
                {
                    // SAFETY: this helper is inside the job, so the owner leaves it alone.
                    if let Some(job) = unsafe { *job_slot.job.get() } {
                        self.work(job, slot);
                    }
                    job_slot.state.fetch_sub(1, Release);
                    (done, looks) = (state >> JOB_SHIFT, 0);
                }
                continue;
            }
            looks = looks.saturating_add(1);
            if looks < SPINS {
                std::hint::spin_loop();
            } else if looks == SPINS {
                idle_since = Instant::now();
            } else if idle_since.elapsed() < AWAKE {
                thread::yield_now();
            } else {
                // Either the owner sees this flag, or this thread sees the owner's new job.
                self.asleep[slot].store(true, SeqCst);
                if job_slot.state.load(SeqCst) == state {
                    thread::park();
                }
                self.asleep[slot].store(false, SeqCst);
                looks = 0;
            }
        }
    }
}

fn wait_until(done: impl Fn() -> bool) {
    let mut looks = 0;
    while !done() {
        if looks < SPINS {
            looks += 1;
            std::hint::spin_loop();
        } else {
            thread::yield_now();
        }
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        if self.process.is_ancestor() {
            // The threads do not exist here, and the system may have given their handles to others.
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        self.shared.job_slot.0.stop.store(true, SeqCst);
        self.threads.iter().for_each(|helper| helper.thread().unpark());
        if self.shared.running.load(Acquire) < self.threads.len() {
            // One that has not started may never do so: see `START_IN_CHILD`.
            return;
        }
        for helper in self.threads.drain(..) {
            // A helper catches every task's panic, so there is nothing to report.
            let _ = helper.join();
        }
    }
}
