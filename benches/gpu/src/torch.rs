//! PyTorch in a process of its own, which answers each line of JSON with one.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::{Value, json};
use support::DeviceName;

pub struct Torch {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Torch {
    pub fn start(python: &Path, script: &Path, device: DeviceName) -> Result<Torch> {
        let mut child = (Command::new(python).arg(script).arg(device.to_string()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", python.display()))?;
        let answers = BufReader::new(child.stdout.take().context("the output is piped")?);
        Ok(Torch { child, answers })
    }

    /// Its version, and the device that it runs on.
    pub fn about(&mut self) -> Result<String> {
        Ok(serde_json::from_value(self.ask(json!({"about": null}))?)?)
    }

    /// Makes the operands, in place of the last case's, and runs the case once.
    pub fn prepare(&mut self, case: impl Serialize) -> Result<()> {
        self.ask(json!({"prepare": case})).map(drop)
    }

    /// As [`crate::race::turn`], measured in that process.
    pub fn turn(&mut self, calls: usize) -> Result<f64> {
        Ok(serde_json::from_value(self.ask(json!({"turn": calls}))?)?)
    }

    /// As [`Torch::turn`], with a wait after each call. With `graphed`, a call replays a CUDA graph.
    pub fn waiting_turn(&mut self, calls: usize, graphed: bool) -> Result<f64> {
        let request = json!({"waiting_turn": {"calls": calls, "graphed": graphed}});
        Ok(serde_json::from_value(self.ask(request)?)?)
    }

    fn ask(&mut self, request: Value) -> Result<Value> {
        let requests = self.child.stdin.as_mut().context("the input is piped")?;
        let mut line = String::new();
        if writeln!(requests, "{request}").is_err() || self.answers.read_line(&mut line)? == 0 {
            bail!("PyTorch's process ended with {}", self.child.wait()?);
        }
        let mut answer: Value =
            serde_json::from_str(&line).with_context(|| format!("PyTorch answered {line:?}"))?;
        match answer["error"].as_str() {
            Some(error) => bail!("PyTorch: {error}"),
            None => Ok(answer["ok"].take()),
        }
    }
}

impl Drop for Torch {
    fn drop(&mut self) {
        // Waiting closes its input, at which it exits.
        _ = self.child.wait();
    }
}
