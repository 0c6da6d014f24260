//! Counting a backend's calls, and making them fail.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensor_core::{Error, ErrorKind, Result};
use tensor_ops::backend::Kernel;

use crate::heap::Heap;

/// A kind of call that a backend gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Fails as [`ErrorKind::OutOfMemory`]; all the others fail as [`ErrorKind::Backend`].
    Allocation,
    /// A transfer from the host. One that fails overwrites the first half of its destination.
    Upload,
    /// A transfer to the host. One that fails overwrites the first half of its destination.
    Download,
    /// An op's kernel, or a copy on the device. One that fails overwrites its destination.
    Kernel,
    /// Waiting for the device.
    Synchronize,
}

/// What a test device's backend has seen, apart from what its `Device` counts. A probe does not
/// keep the device alive.
#[derive(Clone, Debug)]
pub struct Probe(Arc<State>);

#[derive(Debug)]
struct State {
    name: String,
    heap: Heap,
    tallies: Mutex<[Tally; Call::Synchronize as usize + 1]>,
    /// For each of [`Kernel::NAMES`], whether that kernel has run. Recording allocates nothing.
    has_run: [AtomicBool; Kernel::NAMES.len()],
}

#[derive(Clone, Debug, Default)]
struct Tally {
    made: u64,
    /// The values of `made` at which a call fails.
    doomed: Range<u64>,
}

impl Probe {
    pub(crate) fn new(name: String) -> Probe {
        let has_run = [const { AtomicBool::new(false) }; _];
        Probe(Arc::new(State { name, heap: Heap::default(), tallies: Mutex::default(), has_run }))
    }

    /// Makes the next call of this kind fail, once.
    pub fn fail_next(&self, call: Call) {
        self.fail_after(call, 0);
    }

    /// Lets `successes` more calls of this kind through, and makes the one after them fail.
    pub fn fail_after(&self, call: Call, successes: u64) {
        self.fail(call, successes..successes + 1);
    }

    /// Makes these calls of this kind fail, where the next one is number 0.
    pub fn fail(&self, call: Call, numbers: Range<u64>) {
        let tally = &mut self.tallies()[call as usize];
        tally.doomed = tally.made + numbers.start..tally.made.saturating_add(numbers.end);
    }

    /// Cancels the failures that have not happened yet.
    pub fn cancel_failures(&self) {
        self.tallies().iter_mut().for_each(|tally| tally.doomed = 0..0);
    }

    /// The number of calls of this kind, those that failed included.
    pub fn calls(&self, call: Call) -> u64 {
        self.tallies()[call as usize].made
    }

    /// The names of the kernels of `tensor-ops` that the device has never run.
    pub fn unused_kernels(&self) -> Vec<&'static str> {
        let all = Kernel::NAMES.iter().zip(&self.0.has_run);
        all.filter(|(_, has_run)| !has_run.load(Relaxed)).map(|(&name, _)| name).collect()
    }

    pub(crate) fn record(&self, kernel: &Kernel<'_>) {
        let index = Kernel::NAMES.iter().position(|&name| name == kernel.name());
        self.0.has_run[index.expect("every kernel's name is listed")].store(true, Relaxed);
    }

    /// The bytes that have been allocated and not freed.
    pub fn held_bytes(&self) -> usize {
        self.0.heap.held_bytes()
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn heap(&self) -> &Heap {
        &self.0.heap
    }

    /// Counts a call, and says whether it is to fail.
    pub(crate) fn admit(&self, call: Call) -> Result<()> {
        let tally = &mut self.tallies()[call as usize];
        let fails = tally.doomed.contains(&tally.made);
        tally.made += 1;
        if !fails {
            return Ok(());
        }
        let kind =
            if call == Call::Allocation { ErrorKind::OutOfMemory } else { ErrorKind::Backend };
        Err(Error::new(kind, format!("{}: injected failure: {call:?}", self.name())))
    }

    fn tallies(&self) -> MutexGuard<'_, [Tally; Call::Synchronize as usize + 1]> {
        self.0.tallies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
