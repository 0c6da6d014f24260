//! The table on standard output, and the JSON file.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::race::Outcome;

/// Figures are billions of operations a second. The peer's fields are null where none took part.
#[derive(Serialize)]
pub struct Row {
    case: String,
    threads: usize,
    ours: f64,
    peer: Option<f64>,
    best_peer: Option<String>,
    /// Above 1 when ours is faster.
    ratio: Option<f64>,
    /// The range that the ratios of half the rounds lie in.
    #[serde(skip)]
    spread: Option<[f64; 2]>,
    /// Whether the peer did the same work, rather than serving as a yardstick.
    #[serde(skip)]
    like_for_like: bool,
}

impl Row {
    pub fn new(
        case: String,
        threads: usize,
        operations: f64,
        outcome: Outcome,
        like_for_like: bool,
    ) -> Row {
        let (figure, rival) = (|seconds| operations / seconds / 1e9, outcome.best_peer.as_ref());
        Row {
            case,
            threads,
            ours: figure(outcome.ours),
            peer: rival.map(|rival| figure(rival.seconds)),
            best_peer: rival.map(|rival| rival.name.clone()),
            ratio: rival.map(|rival| rival.ratios[1]),
            spread: rival.map(|rival| [rival.ratios[0], rival.ratios[2]]),
            like_for_like,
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

impl Report {
    pub fn new(json: Option<PathBuf>) -> Report {
        println!();
        print_line([
            "case (m x k x n), in GFLOP/s",
            "threads",
            "ours",
            "peer",
            "ratio",
            "quartiles",
            "best peer",
        ]);
        Report { rows: Vec::new(), json }
    }

    /// Prints the row and writes the file anew, so that an interrupted run keeps what it has.
    pub fn add(&mut self, row: Row) -> Result<()> {
        let number = |x: Option<f64>, decimals| x.map_or("-".into(), |x| format!("{x:.decimals$}"));
        print_line([
            &row.case,
            &row.threads.to_string(),
            &number(Some(row.ours), 1),
            &number(row.peer, 1),
            &number(row.ratio, 3),
            &row.spread.map_or("-".into(), |[low, high]| format!("{low:.2}-{high:.2}")),
            row.best_peer.as_deref().unwrap_or("none"),
        ]);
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
