//! Timing in turns with a peer that lives in another process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

/// A process that answers each line `{"METHOD": ARGUMENT}` with `{"ok": ANSWER}` or `{"error": TEXT}`.
#[derive(Debug)]
pub struct Peer {
    name: &'static str,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    /// Starts `command`, which errors call `name`.
    pub fn start(name: &'static str, command: &mut Command) -> Result<Peer> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child =
            child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let answers = BufReader::new(child.stdout.take().context("the output is piped")?);
        Ok(Peer { name, child, answers })
    }

    /// Its version, and what it runs on.
    pub fn about(&mut self) -> Result<String> {
        Ok(serde_json::from_value(self.ask("about", Value::Null)?)?)
    }

    /// The seconds of one call of the prepared case, out of `calls` in a row.
    pub fn turn(&mut self, calls: usize) -> Result<f64> {
        Ok(serde_json::from_value(self.ask("turn", calls.into())?)?)
    }

    /// Calls any method.
    pub fn ask(&mut self, method: &str, argument: Value) -> Result<Value> {
        let (name, requests) =
            (self.name, self.child.stdin.as_mut().context("the input is piped")?);
        let mut line = String::new();
        if writeln!(requests, "{}", json!({ method: argument })).is_err()
            || self.answers.read_line(&mut line)? == 0
        {
            bail!("{name}'s process ended with {}", self.child.wait()?);
        }
        let mut answer: Value =
            serde_json::from_str(&line).with_context(|| format!("{name} answered {line:?}"))?;
        match answer["error"].as_str() {
            Some(error) => bail!("{name}: {error}"),
            None => Ok(answer["ok"].take()),
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Waiting closes its input, at which it exits.
        _ = self.child.wait();
    }
}

/// How long a race is.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// The number of turns that each contestant has.
    pub rounds: usize,
    /// The length of a turn, unless one call takes longer.
    pub turn_seconds: f64,
}

impl Schedule {
    /// Each contestant's seconds for a call, in each round. Who goes first rotates. A contestant makes the given
    /// number of calls, and returns the seconds of one.
    pub fn run(
        self,
        contestants: &mut [&mut dyn FnMut(usize) -> Result<f64>],
    ) -> Result<Vec<Vec<f64>>> {
        let fitting = |seconds: f64| ((self.turn_seconds / seconds) as usize).clamp(1, 100_000);
        let mut calls = Vec::new();
        for turn in contestants.iter_mut() {
            // Twice, since a single short call is mostly the cost of starting.
            let guess = fitting(turn(1)?);
            calls.push(if guess > 1 { fitting(turn(guess)?) } else { 1 });
        }
        let mut times = vec![Vec::new(); calls.len()];
        for round in 0..self.rounds {
            for who in (0..calls.len()).map(|place| (round + place) % calls.len()) {
                times[who].push(contestants[who](calls[who])?);
            }
        }
        Ok(times)
    }
}

/// The lower quartile, the median and the upper quartile.
pub fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn turns_have_equal_lengths_and_take_it_in_turns_to_go_first() {
        let log = RefCell::new(Vec::new());
        let contestant = |name: char, seconds: f64| {
            let log = &log;
            move |calls| {
                log.borrow_mut().push((name, calls));
                Ok(seconds)
            }
        };
        let schedule = Schedule { rounds: 3, turn_seconds: 8.0 };
        let times =
            schedule.run(&mut [&mut contestant('a', 1.0), &mut contestant('b', 4.0)]).unwrap();
        assert_eq!(times, [[1.0; 3], [4.0; 3]]);
        assert_eq!(log.borrow()[4..8], [('a', 8), ('b', 2), ('b', 2), ('a', 8)]);
    }
}
