//! Running programs in turn, each time in a fresh process, and comparing what they print.

use std::fmt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// What one run printed, to either stream: words like `name=1.5` or `name=1,2,3`.
#[derive(Debug)]
pub struct Run(String);

/// The runs of one program, a round at a time. A missing program has none.
#[derive(Debug, Default)]
pub struct Runs(Vec<Run>);

/// A figure over the rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Run {
    /// Runs the command, and fails if it does.
    pub fn of(command: &mut Command) -> Result<Run> {
        let name = command.get_program().display().to_string();
        let output = command.output().with_context(|| format!("cannot start {name}"))?;
        let notes = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{name} ended with {}: {}", output.status, notes.trim());
        Ok(Run(String::from_utf8(output.stdout)? + "\n" + &notes))
    }

    /// What follows `name=`.
    pub fn word(&self, name: &str) -> Result<&str> {
        let mut words = self.0.split_whitespace();
        let found = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        found.with_context(|| format!("there is no {name} in: {}", self.0))
    }
}

/// Runs each command once in each round. They take turns to go first.
pub fn race<const N: usize>(
    mut commands: [Option<Command>; N],
    rounds: usize,
) -> Result<[Runs; N]> {
    let mut runs = [(); N].map(|()| Runs::default());
    for turn in (0..rounds).flat_map(|round| (round..round + N).map(|turn| turn % N)) {
        runs[turn].0.extend(commands[turn].as_mut().map(Run::of).transpose()?);
    }
    Ok(runs)
}

impl Runs {
    /// The numbers of this name, from one run after another.
    pub fn all(&self, name: &str) -> Result<Vec<f64>> {
        let words = self.0.iter().map(|run| run.word(name)).collect::<Result<Vec<_>>>()?;
        let numbers = words.iter().flat_map(|word| word.split(','));
        numbers.map(|text| text.parse().with_context(|| format!("{name} is {text:?}"))).collect()
    }

    /// The spread of those numbers, if there are any.
    pub fn spread(&self, name: &str) -> Result<Option<Spread>> {
        self.all(name).map(Spread::of)
    }

    /// A figure over that of `other`, round by round.
    pub fn ratio_to(&self, other: &Runs, name: &str) -> Result<Option<Spread>> {
        let pairs = self.all(name)?.into_iter().zip(other.all(name)?);
        Ok(Spread::of(pairs.map(|(ours, theirs)| ours / theirs).collect()))
    }
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Option<Spread> {
        values.sort_by(f64::total_cmp);
        let (&least, &most, len) = (values.first()?, values.last()?, values.len());
        Some(Spread { least, median: values[(len - 1) / 2].midpoint(values[len / 2]), most })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3} ({:.2}-{:.2})", self.median, self.least, self.most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(rates: &[f64]) -> Runs {
        Runs(rates.iter().map(|rate| Run(format!("steps=9 steps_per_s={rate} l=1,2\n"))).collect())
    }

    #[test]
    fn a_ratio_is_taken_within_each_round_and_is_absent_with_the_peer() {
        let (ours, peer) = (runs(&[1.0, 2.0, 6.0, 8.0]), runs(&[4.0, 1.0, 4.0, 8.0]));
        let expected = Spread { least: 0.25, median: 1.25, most: 2.0 };
        assert_eq!(ours.ratio_to(&peer, "steps_per_s").unwrap(), Some(expected));
        assert_eq!(ours.ratio_to(&runs(&[]), "steps_per_s").unwrap(), None);
        assert_eq!(runs(&[1.0, 1.0]).all("l").unwrap(), [1.0, 2.0, 1.0, 2.0]);
        assert!(ours.all("accuracy").is_err());
    }
}
