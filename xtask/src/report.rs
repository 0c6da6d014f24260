//! Running one test program, and reading its results as they come.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::process::describe;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

pub struct Report {
    name: String,
    seconds: f64,
    pub counts: Counts,
    /// The command, all that it wrote and how it ended, unless it succeeded.
    pub failure: Option<String>,
}

impl Report {
    /// Runs tests. Their lines go to a file in `logs`, each with the seconds since the line before.
    pub fn of(name: &str, command: &mut Command, logs: &Path) -> Result<Report> {
        fs::create_dir_all(logs).with_context(|| format!("cannot make {}", logs.display()))?;
        let log = &logs.join(format!("{}.log", name.replace('/', "-")));
        let create = |path: &Path| {
            File::create(path).with_context(|| format!("cannot write {}", path.display()))
        };
        // A tool reports in the middle of a test's line, so it gets a file of its own.
        let errors = log.with_extension("stderr");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(create(&errors)?);
        let (mut file, mut counts, start) = (create(log)?, Counts::default(), Instant::now());
        let mut last_line = start;
        let mut child =
            command.spawn().with_context(|| format!("cannot start `{}`", describe(command)))?;
        for line in BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            counts.read(&line);
            writeln!(file, "{:7.1} {line}", last_line.elapsed().as_secs_f64())?;
            last_line = Instant::now();
        }
        let status = child.wait()?;
        let mut failure = None;
        if status.success() {
            // A program that prints nothing, such as `first_use`, is one test.
            counts.passed += usize::from(file.metadata()?.len() == 0);
        } else {
            // A tool may stop the program, or fail it once every test has passed.
            counts.failed = counts.failed.max(1);
            let text = [fs::read(log)?, fs::read(errors)?].concat();
            let text = String::from_utf8_lossy(&text);
            failure = Some(format!("$ {command:?}\n{text}\nIt ended with {status}"));
        }
        Ok(Report { name: name.into(), seconds: start.elapsed().as_secs_f64(), counts, failure })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}, in {:.0} s", self.name, self.counts, self.seconds)?;
        self.failure.iter().try_for_each(|failure| write!(f, "\n{failure}"))
    }
}

impl Counts {
    pub fn add(&mut self, other: Counts) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }

    /// It goes by each test's line, since a program with no harness has no summary.
    fn read(&mut self, line: &str) {
        match line.strip_prefix("test ").and_then(|rest| rest.split_once(" ... ")) {
            Some((_, "ok")) => self.passed += 1,
            Some((_, "FAILED")) => self.failed += 1,
            Some((_, result)) if result.starts_with("ignored") => self.skipped += 1,
            _ => {}
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn report(script: &str) -> Report {
        let folder = tempfile::tempdir().unwrap();
        Report::of("x", Command::new("sh").args(["-c", script]), folder.path()).unwrap()
    }

    #[test]
    fn each_result_is_counted() {
        let lines =
            "test a ... ok\ntest [cpu] b  ... ok\ntest c ... ignored, slow\ntest result: ok";
        let report = report(&format!("echo '{lines}'"));
        assert_eq!(report.counts, Counts { passed: 2, failed: 0, skipped: 1 });
        assert_eq!(report.failure, None);
    }

    #[test]
    fn a_silent_program_is_one_test() {
        assert_eq!(report("true").counts, Counts { passed: 1, failed: 0, skipped: 0 });
        assert_eq!(report("false").counts, Counts { passed: 0, failed: 1, skipped: 0 });
    }

    #[test]
    fn a_tool_fails_a_program_whose_tests_passed() {
        let report = report("printf 'test a ... '; echo Invalid read >&2; echo ok; exit 99");
        assert_eq!(report.counts, Counts { passed: 1, failed: 1, skipped: 0 });
        assert!(report.failure.unwrap().ends_with("Invalid read\n\nIt ended with exit status: 99"));
    }
}
