//! A list of checks that all run, even after one has failed, so that one run shows all that is wrong.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::process::{self, describe};

pub struct Steps<'a> {
    root: &'a Path,
    count: usize,
    failed: Vec<String>,
}

impl<'a> Steps<'a> {
    /// Folders are shown relative to `root`.
    pub fn new(root: &'a Path) -> Self {
        Steps { root, count: 0, failed: Vec::new() }
    }

    /// A command that must succeed.
    pub fn run(&mut self, command: &mut Command) {
        self.check(command, process::run);
    }

    /// Tests with a filter. They also succeed when that matches nothing, but this step does not.
    pub fn run_some_tests(&mut self, command: &mut Command) {
        self.check(command, |command| {
            let output = command.stderr(Stdio::inherit()).output().context("cannot start it")?;
            let text = String::from_utf8_lossy(&output.stdout);
            print!("{text}");
            ensure!(output.status.success(), "it failed with {}", output.status);
            ensure!(some_test_passed(&text), "no test ran");
            Ok(())
        });
    }

    /// A command that `judge` runs.
    pub fn check(&mut self, command: &mut Command, judge: impl FnOnce(&mut Command) -> Result<()>) {
        let directory =
            command.get_current_dir().and_then(|path| path.strip_prefix(self.root).ok());
        let line = match directory.filter(|path| !path.as_os_str().is_empty()) {
            Some(path) => format!("(cd {} && {})", path.display(), describe(command)),
            None => describe(command),
        };
        self.named(line, || judge(command));
    }

    /// Any other check. `line` is its name in the output.
    pub fn named(&mut self, line: String, check: impl FnOnce() -> Result<()>) {
        eprintln!("\n$ {line}");
        let start = Instant::now();
        self.count += 1;
        match check() {
            Ok(()) => eprintln!("passed in {:.0} s", start.elapsed().as_secs_f64()),
            Err(error) => {
                eprintln!("error: {error:#}");
                self.failed.push(line);
            }
        }
    }

    /// Fails with the list of the steps that did.
    pub fn finish(self) -> Result<()> {
        let (count, failed) = (self.count, self.failed.len());
        ensure!(failed == 0, "{failed} of {count} steps failed:\n  {}", self.failed.join("\n  "));
        eprintln!("\n{count} of {count} steps passed.");
        Ok(())
    }
}

fn some_test_passed(output: &str) -> bool {
    let mut counts = output.lines().filter_map(|line| line.strip_prefix("test result: ok. "));
    counts.any(|counts| !counts.starts_with("0 passed"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_that_matches_nothing_is_no_pass() {
        let result = |passed| format!("\ntest result: ok. {passed} passed; 0 failed; 3 ignored\n");
        assert!(!some_test_passed(&result(0).repeat(2)));
        assert!(some_test_passed(&(result(0) + &result(10))));
    }

    #[test]
    fn a_failure_stops_no_later_step_and_is_listed() {
        let mut steps = Steps::new(Path::new("."));
        steps.run(&mut Command::new("no-such-program"));
        steps.run(&mut process::cargo(Path::new("."), "--version"));
        let message = steps.finish().unwrap_err().to_string();
        assert_eq!(message, "1 of 2 steps failed:\n  no-such-program");
    }
}
