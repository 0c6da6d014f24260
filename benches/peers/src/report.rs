//! The table on standard output, and the JSON file.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::race::{Outcome, Rival};

/// Figures are billions of operations, or of elements, a second. The peer's fields are null where none took part.
#[derive(Serialize)]
pub struct Row {
    case: String,
    threads: usize,
    ours: f64,
    peer: Option<f64>,
    best_peer: Option<String>,
    /// Above 1 when ours is faster.
    ratio: Option<f64>,
    /// Whether it counts in matmul's summary: the peer did the same work, and is no mere yardstick.
    #[serde(skip)]
    like_for_like: bool,
    /// The table's lines for this row.
    #[serde(skip)]
    lines: Vec<[String; 7]>,
}

impl Row {
    /// A product, shown with its best peer.
    pub fn new(
        case: String,
        threads: usize,
        operations: f64,
        mut outcome: Outcome,
        like_for_like: bool,
    ) -> Row {
        outcome.peers.truncate(1);
        Row { like_for_like, ..Row::with_decimals(1, case, threads, operations, outcome) }
    }

    /// A fill, shown with every peer and left out of the summary.
    pub fn fill(case: String, threads: usize, elements: f64, outcome: Outcome) -> Row {
        Row::with_decimals(2, case, threads, elements, outcome)
    }

    fn with_decimals(
        decimals: usize,
        case: String,
        threads: usize,
        work: f64,
        outcome: Outcome,
    ) -> Row {
        let (figure, best) = (|seconds| work / seconds / 1e9, outcome.peers.first());
        let text = |seconds| format!("{:.decimals$}", figure(seconds));
        let line = |[case, threads, ours]: [String; 3], rival: Option<&Rival>| {
            let [peer, ratio, spread, name] = match rival {
                Some(Rival { name, seconds, ratios: [low, ratio, high] }) => [
                    text(*seconds),
                    format!("{ratio:.3}"),
                    format!("{low:.2}-{high:.2}"),
                    name.clone(),
                ],
                None => ["-", "-", "-", "none"].map(String::from),
            };
            [case, threads, ours, peer, ratio, spread, name]
        };
        let mut lines = vec![line([case.clone(), threads.to_string(), text(outcome.ours)], best)];
        lines.extend(
            outcome.peers.iter().skip(1).map(|rival| line(Default::default(), Some(rival))),
        );
        Row {
            case,
            threads,
            ours: figure(outcome.ours),
            peer: best.map(|rival| figure(rival.seconds)),
            best_peer: best.map(|rival| rival.name.clone()),
            ratio: best.map(|rival| rival.ratios[1]),
            like_for_like: false,
            lines,
        }
    }
}

pub struct Report {
    rows: Vec<Row>,
    json: Option<PathBuf>,
}

fn print_line([case, threads, ours, peer, ratio, spread, name]: [&str; 7]) {
    println!("{case:<46}{threads:>7} {ours:>7} {peer:>7} {ratio:>6}  {spread:<11} {name}");
}

pub fn print_heading(cases: &str) {
    println!();
    print_line([cases, "threads", "ours", "peer", "ratio", "quartiles", "best peer"]);
}

impl Report {
    pub fn new(json: Option<PathBuf>) -> Report {
        Report { rows: Vec::new(), json }
    }

    /// Prints the row and writes the file anew, so that an interrupted run keeps what it has.
    pub fn add(&mut self, row: Row) -> Result<()> {
        row.lines.iter().for_each(|line| print_line(line.each_ref().map(String::as_str)));
        self.rows.push(row);
        let Some(path) = &self.json else { return Ok(()) };
        fs::write(path, serde_json::to_string_pretty(&self.rows)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn summarise(&self) {
        let fair = self.rows.iter().filter(|row| row.like_for_like);
        let ratios = Vec::from_iter(fair.filter_map(|row| Some((row.ratio?, row))));
        if let Some((lowest, row)) = ratios.iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
            let count = ratios.len();
            let mean =
                (ratios.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / count as f64).exp();
            println!("\nrows where a peer did the same work: {count} of {}", self.rows.len());
            println!("their geometric mean: {mean:.3}");
            println!("their lowest: {lowest:.3} ({}, threads: {})", row.case, row.threads);
        }
    }
}
