//! Tests under a sanitizer or an emulator: one build, a canary, then a program on each core.

mod build;
mod report;
mod skips;

use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::Instant;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

pub use build::Build;
use build::Program;
use report::{Counts, Report};

use crate::process::{capture, describe};
use crate::steps::Steps;
use crate::workspace::Package;

/// The package of deliberate faults.
pub const CANARY: &str = "canary";

/// The longest random tests divide their number of cases by this variable. The caller's value wins.
const DIVISOR: &str = "TENSOR_TEST_DIVISOR";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Address,
    Valgrind,
    Thread,
    Arm,
    NoAvx,
}

impl Tool {
    fn divisor(self) -> usize {
        match self {
            Tool::Address => 2,
            Tool::Arm => 5,
            Tool::NoAvx => 10,
            Tool::Valgrind | Tool::Thread => 20,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Tool::Address => "address",
            Tool::Valgrind => "valgrind",
            Tool::Thread => "thread",
            Tool::Arm => "aarch64",
            Tool::NoAvx => "x86-64",
        }
    }
}

pub struct Suite<'a> {
    tool: Tool,
    build: Build<'a>,
    tested: Vec<&'a Package>,
    runner: &'static str,
    variables: Vec<(&'static str, String)>,
    /// A test of [`CANARY`], and what the tool must say about it.
    canary: (&'static str, &'static str),
}

impl<'a> Suite<'a> {
    pub fn new(tool: Tool, build: Build<'a>, tested: &[&'a Package]) -> Self {
        let tested = tested.to_vec();
        Suite { tool, build, tested, runner: "", variables: Vec::new(), canary: ("", "") }
    }

    /// The command that starts each program, with arguments that spaces separate.
    pub fn runner(self, runner: &'static str) -> Self {
        Suite { runner, ..self }
    }

    /// Options for the tool, before those that the caller has in the same variable.
    pub fn env(mut self, name: &'static str, options: &str) -> Self {
        self.variables.push((name, format!("{options} {}", env::var(name).unwrap_or_default())));
        self
    }

    pub fn canary(self, test: &'static str, report: &'static str) -> Self {
        Suite { canary: (test, report), ..self }
    }

    pub fn run(&self, steps: &mut Steps<'_>) {
        let name = self.tool.name();
        steps.check(&mut self.build.command(), |cargo| {
            self.build_and_run(cargo).with_context(|| format!("under `{name}`"))
        });
    }

    fn build_and_run(&self, cargo: &mut Command) -> Result<()> {
        let (tool, logs) = (self.tool.name(), self.logs());
        let mut programs = self.build.programs(cargo)?;
        fs::create_dir_all(&logs).with_context(|| format!("cannot make {}", logs.display()))?;
        let canary = programs.iter().find(|program| program.package.name == CANARY);
        self.check_canary(canary.context("cargo built no canary")?)?;
        for package in &self.tested {
            if let Some(reason) = skips::package(&package.name) {
                println!("skipped all of {}: {reason}", package.name);
            }
        }

        programs.retain(|program| self.tested.iter().any(|p| p.name == program.package.name));
        // The largest mostly take longest, and should not start last.
        programs.sort_by_key(|p| Reverse(fs::metadata(&p.path).map_or(0, |file| file.len())));
        let (queue, total) = (Mutex::new(programs.iter()), Mutex::new(Counts::default()));
        let next = || queue.lock().unwrap().next();
        let work = || {
            while let Some(program) = next() {
                let counts = self.run_program(program)?;
                total.lock().unwrap().add(counts);
            }
            anyhow::Ok(())
        };
        // Valgrind runs one thread at a time, so only processes use more than one core.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            let workers = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
            workers.into_iter().try_for_each(|worker| worker.join().unwrap())
        })?;

        let total = total.into_inner().unwrap();
        println!("{tool}: {total}");
        ensure!(total.failed == 0, "{} failed; the logs are in {}", total.failed, logs.display());
        ensure!(total.passed > 0, "no test ran");
        Ok(())
    }

    fn check_canary(&self, program: &Program<'_>) -> Result<()> {
        let (test, expected) = self.canary;
        let mut command = self.command(program);
        let report = Report::of(command.args(["--ignored", "--exact", test]), &self.log(program))?;
        let said = report.failure.with_context(|| format!("the canary `{test}` did not fail"))?;
        ensure!(said.contains(expected), "the canary `{test}` did not give `{expected}`:\n{said}");
        println!("the canary `{test}` failed as it must, with `{expected}`");
        Ok(())
    }

    fn run_program(&self, program: &Program<'_>) -> Result<Counts> {
        let (start, name) = (Instant::now(), &program.name);
        let (mut command, mut text, mut skipped) = (self.command(program), String::new(), 0);
        let skips = Vec::from_iter(skips::tests(self.tool, name));
        if let Some((_, reason)) = skips.iter().find(|(tests, _)| tests.is_empty()) {
            println!("skipped all of {name}: {reason}");
            return Ok(Counts { skipped: 1, ..Counts::default() });
        }
        if !skips.is_empty() {
            let list = String::from_utf8(capture(self.command(program).arg("--list"))?)?;
            let mut tests = Vec::from_iter(list.lines().filter_map(|l| l.strip_suffix(": test")));
            for (part, reason) in &skips {
                let found = Vec::from_iter(tests.extract_if(.., |test| test.contains(part)));
                match found[..] {
                    [] => {}
                    [test] => text += &format!("\n  skipped {test}: {reason}"),
                    _ => text += &format!("\n  skipped {} of `{part}`: {reason}", found.len()),
                }
                skipped += found.len();
            }
            command.args(skips.iter().flat_map(|(part, _)| ["--skip", part]));
        }
        let mut report = Report::of(&mut command, &self.log(program))?;
        report.counts.skipped += skipped;
        if let Some(failure) = report.failure {
            let (runner, path) = (describe(&command), program.path.display());
            text += &format!("\n$ {runner}\n{failure}. The program is {path}");
        }
        println!("{name}: {}, in {:.0} s{text}", report.counts, start.elapsed().as_secs_f64());
        Ok(report.counts)
    }

    /// Starts `program` under the tool, in the folder where cargo would.
    fn command(&self, program: &Program<'_>) -> Command {
        let mut words =
            self.runner.split_whitespace().map(PathBuf::from).chain([program.path.clone()]);
        let mut command = Command::new(words.next().expect("there is at least the program"));
        command.args(words).arg("--test-threads=1").current_dir(&program.package.folder);
        command.env("CARGO_MANIFEST_DIR", &program.package.folder).envs(self.variables.clone());
        // Tests that panic on purpose would each spend seconds on a backtrace.
        command.env("RUST_BACKTRACE", "0");
        if env::var_os(DIVISOR).is_none() {
            command.env(DIVISOR, self.tool.divisor().to_string());
            // Sizes that are there for threads matter little to the others, and take most of the time.
            if !matches!(self.tool, Tool::Address | Tool::Thread) {
                command.env("TENSOR_TEST_SMALL", "1");
            }
        }
        command
    }

    fn logs(&self) -> PathBuf {
        self.build.workspace.target.join("hardening/logs").join(self.tool.name())
    }

    fn log(&self, program: &Program<'_>) -> PathBuf {
        self.logs().join(format!("{}.log", program.name.replace('/', "-")))
    }
}
