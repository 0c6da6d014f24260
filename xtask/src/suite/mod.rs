//! Tests under a sanitizer or an emulator: one build, a canary, then a program on each core.

mod build;
mod skips;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use build::Build;

use crate::process::capture;
use crate::programs::{self, Program};
use crate::report::{Counts, Report};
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
        let mut programs = programs::build(self.build.workspace, cargo)?;
        let canary = programs.iter().find(|program| program.package.name == CANARY);
        self.check_canary(canary.context("cargo built no canary")?)?;
        for package in &self.tested {
            if let Some(reason) = skips::package(&package.name) {
                println!("skipped all of {}: {reason}", package.name);
            }
        }

        programs.retain(|program| self.tested.iter().any(|p| p.name == program.package.name));
        // Valgrind runs one thread at a time, so only processes use more than one core.
        programs::run_side_by_side(programs, &self.logs(), |program| self.run_program(&program))
    }

    fn check_canary(&self, program: &Program<'_>) -> Result<()> {
        let (test, expected) = self.canary;
        let mut command = self.command(program);
        command.args(["--ignored", "--exact", test]);
        let report = Report::of(&program.name, &mut command, &self.logs())?;
        let said = report.failure.with_context(|| format!("the canary `{test}` did not fail"))?;
        ensure!(said.contains(expected), "the canary `{test}` did not give `{expected}`:\n{said}");
        println!("the canary `{test}` failed as it must, with `{expected}`");
        Ok(())
    }

    fn run_program(&self, program: &Program<'_>) -> Result<Counts> {
        let name = &program.name;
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
        let mut report = Report::of(name, &mut command, &self.logs())?;
        report.counts.skipped += skipped;
        println!("{report}{text}");
        Ok(report.counts)
    }

    /// Starts `program` under the tool.
    fn command(&self, program: &Program<'_>) -> Command {
        let mut command = program.command(self.runner);
        command.arg("--test-threads=1").envs(self.variables.clone());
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
}
