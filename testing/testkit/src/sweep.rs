//! Making each call of a scenario fail in turn.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tensor_core::{Cpu, Device, Error, ErrorKind, Result};

use crate::{Call, Probe, TestDevice, host};

/// Devices and a folder, on which [`Sweep::run`] tries every failure of a scenario.
///
/// It watches the whole process, so every test of its program must start by making one, which waits for
/// the others to end. That program's global allocator is [`HostHeap`](crate::HostHeap).
#[derive(Debug)]
pub struct Sweep {
    /// A test device named `first`.
    pub first: TestDevice,
    /// A test device named `second`.
    pub second: TestDevice,
    /// A CPU device. Its allocations fail under the name `cpu`, as do those of [`Device::cpu`].
    pub cpu: Device,
    folder: TempDir,
    _alone: MutexGuard<'static, ()>,
}

/// One pass through a scenario.
#[derive(Debug)]
pub struct Trial<'a> {
    sweep: &'a Sweep,
    probe: &'a Probe,
    call: Call,
    doomed: Range<u64>,
    /// The stage that reported the failure.
    failed: RefCell<Option<&'static str>>,
}

/// What a sweep's failures did.
#[derive(Debug, Default)]
pub struct Failures {
    /// For each device and kind of call, such as `first Upload`, the errors that each stage gave.
    errors: BTreeMap<String, BTreeMap<&'static str, usize>>,
}

impl Sweep {
    /// Waits until no other exists, and makes the devices and the folder.
    pub fn alone() -> Sweep {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
        let [first, second] = ["first", "second"].map(|x| TestDevice::builder().name(x).build());
        let cpu = Cpu::builder().threads(1).build().expect("one thread is allowed");
        Sweep { first, second, cpu, folder: tempfile::tempdir().expect("a folder"), _alone }
    }

    /// Where a scenario may keep files while it runs.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs `scenario` undisturbed. Then, for each device and kind of call, it fails the first call,
    /// then the second, and so on until the scenario makes no more. An allocation or a transfer also
    /// fails along with all that follow until there is an error, so that no retry in the library hides it.
    ///
    /// Panics unless each lasting failure gives an error, and every trial passes the checks of
    /// [`Trial::stage`], gives the undisturbed result, and leaves no memory and no file behind.
    pub fn run<R: PartialEq + Debug>(&self, scenario: impl Fn(&Trial) -> Result<R>) -> Failures {
        let held = self.held();
        let play = |probe, call, doomed| {
            let trial = Trial { sweep: self, probe, call, doomed, failed: RefCell::default() };
            probe.fail(call, trial.doomed.clone());
            let outcome = scenario(&trial);
            probe.cancel_failures();
            let result = outcome.unwrap_or_else(|error| panic!("{}: {error}", trial.title()));
            assert_eq!(self.held(), held, "{}: what is held at the end", trial.title());
            (result, trial)
        };
        let (want, mut failures) =
            (play(&host::PROBE, Call::Allocation, 0..0).0, Failures::default());
        let calls = [Call::Allocation, Call::Upload, Call::Download, Call::Kernel];
        let on_devices = calls.map(|call| [&self.first, &self.second].map(|x| (x.probe(), call)));
        let on_host = (&*host::PROBE, Call::Allocation);
        for (probe, call) in on_devices.into_iter().flatten().chain([on_host]) {
            let ways = if call == Call::Kernel { 1 } else { 2 };
            for doomed in (0..).flat_map(|n| [n..n + 1, n..u64::MAX].into_iter().take(ways)) {
                let before = probe.calls(call);
                let (got, trial) = play(probe, call, doomed);
                assert!(got == want, "{}: {got:?}, not {want:?}", trial.title());
                if probe.calls(call) - before <= trial.doomed.start {
                    break;
                }
                match trial.failed.take() {
                    Some(stage) => {
                        let source = failures.errors.entry(trial.source()).or_default();
                        *source.entry(stage).or_default() += 1;
                    }
                    // One that passes may be made good by a retry in the library.
                    None => assert!(
                        ways == 2 && trial.doomed.end < u64::MAX,
                        "{}: no error",
                        trial.title()
                    ),
                }
            }
        }
        println!("{failures:?}");
        failures
    }

    /// The live bytes of the four devices, what the two backends hold, and the files in the folder and
    /// those that are open there, which may have no name. Idle scratch is freed first.
    fn held(&self) -> [usize; 8] {
        let [a, b, c, d] = [&self.first, &self.second, &self.cpu, &Device::cpu()].map(|device| {
            device.trim();
            device.stats().live_bytes
        });
        let [e, f] = [&self.first, &self.second].map(|device| device.probe().held_bytes());
        let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let open = list("/proc/self/fd".as_ref()).filter_map(|fd| fs::read_link(fd.path()).ok());
        let open = open.filter(|file| file.starts_with(self.folder())).count();
        [a, b, c, d, e, f, list(self.folder()).count(), open]
    }
}

impl Trial<'_> {
    /// Makes a call that may fail. If it does, the device recovers, and `attempt` runs again with the
    /// error. Stages may nest.
    ///
    /// Panics unless the error is the injected one, the failed call holds no more memory or files than
    /// before it, and the second attempt succeeds.
    pub fn stage<R>(
        &self,
        name: &'static str,
        mut attempt: impl FnMut(Option<&Error>) -> Result<R>,
    ) -> R {
        let before = self.sweep.held();
        let error = match attempt(None) {
            Ok(result) => return result,
            Err(error) => error,
        };
        self.probe.cancel_failures();
        let case = format!("{}: {name}: {error}", self.title());
        assert_eq!(self.failed.replace(Some(name)), None, "{case}: it is the second error");
        let is_memory = self.call == Call::Allocation;
        let kind = if is_memory { ErrorKind::OutOfMemory } else { ErrorKind::Backend };
        let cause = match self.probe.name() {
            "cpu" => "out of memory on cpu: the system refused".into(),
            device => format!("{device}: injected failure: {:?}", self.call),
        };
        assert!(error.kind() == kind && error.to_string().contains(&cause), "{case}");
        // A transfer in the background may hold a relay for a moment.
        let deadline = Instant::now() + Duration::from_secs(20);
        while let after = self.sweep.held()
            && after.iter().zip(&before).any(|(after, before)| after > before)
        {
            assert!(Instant::now() < deadline, "{case}: it holds {after:?}, and held {before:?}");
            std::thread::yield_now();
        }
        attempt(Some(&error)).unwrap_or_else(|again| panic!("{case}: the retry fails: {again}"))
    }

    fn source(&self) -> String {
        format!("{} {:?}", self.probe.name(), self.call)
    }

    fn title(&self) -> String {
        format!("{} {:?}", self.source(), self.doomed)
    }
}

impl Failures {
    /// The errors that a stage gave for a device and a kind of call, such as `first Upload`.
    pub fn errors(&self, source: &str, stage: &str) -> usize {
        self.errors.get(source).and_then(|stages| stages.get(stage)).map_or(0, |&count| count)
    }
}
