//! Measuring in a fresh process: this program again, with the same arguments and a few more.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::peers;

/// Starts a line of a child's output that is a result for the parent, and not text for the user.
const MARK: &str = "result: ";

pub fn send(result: &impl Serialize) -> Result<()> {
    println!("{MARK}{}", serde_json::to_string(result)?);
    Ok(())
}

/// Runs a child whose peers have `threads` threads, and hands each result that it sends to `receive`.
pub fn run<T: DeserializeOwned>(
    arguments: &[String],
    threads: usize,
    mut receive: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let mut command = Command::new(env::current_exe()?);
    command.args(arguments).args(env::args_os().skip(1)).stdout(Stdio::piped());
    peers::configure(&mut command, threads);
    let mut child = command.spawn().context("cannot start a measuring process")?;
    let output = child.stdout.take().context("the measuring process has no output")?;
    let received = BufReader::new(output).lines().try_for_each(|line| {
        let line = line?;
        match line.strip_prefix(MARK) {
            Some(json) => receive(serde_json::from_str(json)?)?,
            None => println!("{line}"),
        }
        anyhow::Ok(())
    });
    if received.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    received?;
    ensure!(status.success(), "the measuring process ended with {status}");
    Ok(())
}
