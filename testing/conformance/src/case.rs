//! Cases, what they need, and running them.

use std::process::ExitCode;

use libtest_mimic::{Completion, Failed, Trial};
use tensor_core::{Result, bail};

use crate::child::Process;
use crate::{Target, cases, cuda};

/// What a case needs of its target. Without that, it shows as ignored.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Need {
    /// Nothing. Among the CPU targets, only the processor's best instruction set runs the case.
    Nothing,
    /// Nothing, but the case checks vector kernels, so the CPU runs it with each instruction set.
    EachIsa,
    /// As `EachIsa`, and kernels for quantised weights, which only the CPU and CUDA have.
    Quantised,
    /// A memory space apart from the host's.
    OwnMemory,
    SecondCard,
    /// A real card of 16 GiB or more.
    LargeCard,
    /// A process of its own, because it ruins the one that it runs in.
    OwnProcess,
    /// The simulator, in a process that is set up like this.
    Simulator(Process),
}

pub(crate) struct Case {
    name: String,
    need: Need,
    run: Box<dyn Fn(Target) -> Result<()> + Send>,
}

/// Defines a file's `cases()` from lines of `need => [function, ..];`. A function takes the
/// [`Target`]. With `function for LIST`, it takes each item of the list too, as a case of its own.
macro_rules! cases {
    (@add $all:ident, $need:expr, $run:ident) => {
        $all.push($crate::case::Case::new(module_path!(), stringify!($run), $need, $run))
    };
    (@add $all:ident, $need:expr, $run:ident, $list:expr) => {
        for item in $list {
            let name = format!("{}::{item}", stringify!($run));
            $all.push($crate::case::Case::new(module_path!(), &name, $need, move |t| $run(t, item)));
        }
    };
    ($($need:expr => [$($run:ident $(for $list:expr)?),+ $(,)?];)+) => {
        #[allow(clippy::vec_init_then_push, reason = "some lines are loops")]
        pub(crate) fn cases() -> Vec<$crate::case::Case> {
            use $crate::case::Need::*;
            let mut all = Vec::new();
            $($(cases!(@add all, $need, $run $(, $list)?);)+)+
            all
        }
    };
}

impl Case {
    pub fn new(
        module: &str,
        name: &str,
        need: Need,
        run: impl Fn(Target) -> Result<()> + Send + 'static,
    ) -> Case {
        let group = module.trim_start_matches("tensor_conformance::").trim_start_matches("cases::");
        Case { name: format!("{group}::{name}"), need, run: Box::new(run) }
    }

    fn attempt(&self, target: Target) -> Result<Completion, Failed> {
        let lacking = match self.need {
            Need::OwnMemory if target.is_cpu() => "needs a memory space of its own",
            Need::Quantised if target == Target::Test => "needs kernels for quantised weights",
            Need::SecondCard if target.neighbour().is_none() => "needs a second card",
            Need::LargeCard if !target.is_large_card() => "needs a real card of 16 GiB",
            Need::Simulator(_) if !target.is_simulator() => "needs the simulator",
            Need::Simulator(process) => return process.run(target, &self.name),
            Need::OwnProcess => return Process::SAME.run(target, &self.name),
            _ => return Ok((self.run)(target).map(|()| Completion::Completed)?),
        };
        Ok(Completion::ignored_with(lacking))
    }
}

/// The cases of every backend, then those that are about this one alone.
fn all(target: Target) -> Vec<Case> {
    let mut all = cases::common();
    match target {
        Target::Cpu(_) if target.runs_every_case() => {}
        Target::Cpu(_) => all.retain(|case| matches!(case.need, Need::EachIsa | Need::Quantised)),
        Target::SystemBlas => return cases::matmul::system::cases(),
        Target::Test => all.extend(cases::faults::cases()),
        Target::Cuda(_) => all.extend(cuda::cases()),
    }
    if target.is_cpu() {
        all.extend(cases::matmul::cpu_cases());
        all.extend(cases::cache::cpu::cases());
        all.extend(cases::quantised::cpu::cases());
    }
    all
}

/// The suite for `target`. Those for CUDA start the program again, so only `conformance` runs them.
/// A missing instruction set or BLAS library has one trial, which shows as ignored.
pub fn trials(target: Target) -> Vec<Trial> {
    if target.is_cpu()
        && let Err(lacking) = target.product_name()
    {
        let skip = move || Ok(Completion::ignored_with(lacking.to_string()));
        return vec![Trial::ignorable_test("the_suite_passes", skip).with_kind(target.to_string())];
    }
    let trial = |case: Case| {
        let name = case.name.clone();
        Trial::ignorable_test(name, move || case.attempt(target)).with_kind(target.to_string())
    };
    all(target).into_iter().map(trial).collect()
}

/// Runs a case in the process that [`trials`] has started for it. Fails if the case does.
pub fn run_in_child(target: Target, name: &str) -> Result<ExitCode> {
    let Some(case) = all(target).into_iter().find(|case| case.name == name) else {
        bail!(InvalidArgument, "there is no case {name}");
    };
    if let Need::Simulator(process) = case.need
        && let Some(code) = process.excuse()
    {
        return Ok(code);
    }
    (case.run)(target).map(|()| ExitCode::SUCCESS)
}
