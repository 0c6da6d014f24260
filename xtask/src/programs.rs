//! Building test programs with cargo, and running them side by side, which cargo does not do.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

use crate::process::capture;
use crate::report::Counts;
use crate::workspace::{Package, Workspace};

pub struct Program<'a> {
    pub package: &'a Package,
    /// The name is `tensor-core/lib` for unit tests, and `tensor-core/core` for `tests/core`.
    pub name: String,
    pub path: PathBuf,
}

/// Runs `cargo`, which is a `cargo test --no-run`, and returns the test programs that it built.
///
/// The largest come first. They mostly take longest, and so should not start last.
pub fn build<'a>(workspace: &'a Workspace, cargo: &mut Command) -> Result<Vec<Program<'a>>> {
    cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let output = capture(cargo)?;
    let messages = Deserializer::from_slice(&output).into_iter::<Value>().flatten();
    let tests = messages.filter(|message| message["profile"]["test"] == true);
    let programs = tests.map(|test| Program::parse(workspace, &test)).collect::<Option<Vec<_>>>();
    let mut programs = programs.context("cannot read cargo's messages")?;
    programs.sort_by_key(|program| Reverse(fs::metadata(&program.path).map_or(0, |f| f.len())));
    Ok(programs)
}

impl<'a> Program<'a> {
    fn parse(workspace: &'a Workspace, message: &Value) -> Option<Program<'a>> {
        let folder = Path::new(message["manifest_path"].as_str()?).parent()?;
        let package = workspace.packages.iter().find(|package| package.folder == folder)?;
        let target = &message["target"];
        let name = if target["kind"][0] == "lib" { "lib" } else { target["name"].as_str()? };
        let path = message["executable"].as_str()?.into();
        Some(Program { package, name: format!("{}/{name}", package.name), path })
    }

    /// Starts the program in the folder where cargo would. `runner` is empty, or a command that starts
    /// it, with arguments that spaces separate.
    pub fn command(&self, runner: &str) -> Command {
        let mut words = runner.split_whitespace().map(PathBuf::from).chain([self.path.clone()]);
        let mut command = Command::new(words.next().expect("there is at least the program"));
        let folder = &self.package.folder;
        command.args(words).current_dir(folder).env("CARGO_MANIFEST_DIR", folder);
        command
    }
}

/// Runs the jobs in order, one on each core, and prints their total. Fails unless some test passed and
/// none failed.
pub fn run_side_by_side<J: Send>(
    jobs: Vec<J>,
    logs: &Path,
    run: impl Fn(J) -> Result<Counts> + Sync,
) -> Result<()> {
    let (queue, total) = (Mutex::new(jobs.into_iter()), Mutex::new(Counts::default()));
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some(job) = next() {
            let counts = run(job)?;
            total.lock().unwrap().add(counts);
        }
        anyhow::Ok(())
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        workers.into_iter().try_for_each(|worker| worker.join().unwrap())
    })?;

    let total = total.into_inner().unwrap();
    println!("In all: {total}");
    ensure!(total.failed == 0, "{} failed; the logs are in {}", total.failed, logs.display());
    ensure!(total.passed > 0, "no test ran");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failure_or_no_pass_fails_the_run() {
        let run = |jobs: &[(usize, usize)]| {
            let count = |(passed, failed)| Ok(Counts { passed, failed, skipped: 1 });
            run_side_by_side(jobs.to_vec(), "logs".as_ref(), count).map_err(|e| e.to_string())
        };
        assert_eq!(run(&[(0, 0), (3, 0)]), Ok(()));
        assert_eq!(run(&[(3, 0), (2, 1), (3, 0)]).unwrap_err(), "1 failed; the logs are in logs");
        assert_eq!(run(&[(0, 0)]).unwrap_err(), "no test ran");
    }
}
