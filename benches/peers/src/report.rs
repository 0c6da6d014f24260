//! The rows of the speed benchmark: on standard output, in the JSON file, and summarised.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::child;
use crate::race::Outcome;

/// A ratio below this is a loss, and not noise.
pub const LEVEL: f64 = 0.97;

/// Figures are billions of operations, or of elements, a second. The peer's fields are null where none took part.
#[derive(Deserialize, Serialize)]
pub struct Row {
    pub case: String,
    pub threads: usize,
    pub ours: f64,
    pub peer: Option<f64>,
    pub best_peer: Option<String>,
    /// Above 1 when ours is faster.
    pub ratio: Option<f64>,
}

impl Row {
    /// Whether the peer did the same work. A yardstick's name ends with what it did, in parentheses.
    pub fn is_like_for_like(&self) -> bool {
        self.best_peer.as_ref().is_some_and(|name| !name.ends_with(')'))
    }

    /// Rounded down, so that no loss reads as level.
    pub fn show_ratio(&self) -> String {
        match self.ratio {
            Some(ratio @ 10.0..) => format!("{}", ratio.floor()),
            Some(ratio) => format!("{:.2}", (ratio * 100.0).floor() / 100.0),
            None => "-".into(),
        }
    }

    /// A figure of this row, with the decimals that its kind needs.
    pub fn show(&self, figure: f64) -> String {
        format!(
            "{figure:.*}",
            if self.case.starts_with("matmul") || self.case.starts_with("conv") { 1 } else { 2 }
        )
    }
}

fn print_line([case, threads, ours, peer, ratio, spread, name]: [&str; 7]) {
    println!("{case:<57}{threads:>7} {ours:>7} {peer:>7} {ratio:>6}  {spread:<11} {name}");
}

pub fn print_heading(cases: &str) {
    println!();
    print_line([cases, "threads", "ours", "peer", "ratio", "quartiles", "best peer"]);
}

/// Prints a race in which each call did `work`, and sends its row to the parent process.
pub fn publish(
    case: &str,
    threads: usize,
    work: f64,
    outcome: &Outcome,
    all_peers: bool,
) -> Result<()> {
    let (figure, best) = (|seconds| work / seconds / 1e9, outcome.peers.first());
    let row = Row {
        case: case.into(),
        threads,
        ours: figure(outcome.ours),
        peer: best.map(|rival| figure(rival.seconds)),
        best_peer: best.map(|rival| rival.name.clone()),
        ratio: best.map(|rival| rival.ratios[1]),
    };
    let (threads, ours) = (threads.to_string(), row.show(row.ours));
    if best.is_none() {
        print_line([case, &threads, &ours, "-", "-", "-", "none"]);
    }
    let shown = if all_peers { usize::MAX } else { 1 };
    for (place, rival) in outcome.peers.iter().take(shown).enumerate() {
        let [case, threads, ours] = if place == 0 { [case, &threads, &ours] } else { [""; 3] };
        let [low, ratio, high] = rival.ratios;
        let spread = if rival.dropped { "dropped".into() } else { format!("{low:.2}-{high:.2}") };
        let (peer, ratio) = (row.show(figure(rival.seconds)), format!("{ratio:.3}"));
        print_line([case, threads, ours, &peer, &ratio, &spread, &rival.name]);
    }
    child::send(&row)
}

const PRODUCTS: &[&str] = &["matmul f32", "matmul f64"];

/// The geometric mean of the like-for-like rows whose cases start in one of these ways, and their number.
fn mean(rows: &[Row], starts: &[&str]) -> Option<(f64, usize)> {
    let counts = |row: &&Row| {
        row.is_like_for_like() && starts.iter().any(|start| row.case.starts_with(start))
    };
    let logs = Vec::from_iter(rows.iter().filter(counts).filter_map(|row| Some(row.ratio?.ln())));
    (!logs.is_empty()).then(|| ((logs.iter().sum::<f64>() / logs.len() as f64).exp(), logs.len()))
}

pub fn summarise(rows: &[Row]) {
    println!();
    if let Some((mean, count)) = mean(rows, PRODUCTS) {
        println!("geometric mean of the {count} like-for-like f32 and f64 rows: {mean:.3}");
    }
    if let Some((mean, count)) = mean(rows, &["conv"]) {
        println!("geometric mean of the {count} convolutions: {mean:.3}");
    }
    let losses = rows.iter().filter_map(|row| Some((row.ratio.filter(|&r| r < LEVEL)?, row)));
    let mut losses = Vec::from_iter(losses);
    losses.sort_by(|a, b| a.0.total_cmp(&b.0));
    println!("rows below {LEVEL}: {} of {}", losses.len(), rows.len());
    for (ratio, Row { case, threads, best_peer, .. }) in losses {
        let peer = best_peer.as_deref().unwrap_or_default();
        println!("  {ratio:.3}  {case}, threads: {threads}, to {peer}");
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn row(case: &str, threads: usize, peer: &str, ratio: f64) -> Row {
        let best_peer = Some(peer.into());
        Row {
            case: case.into(),
            threads,
            ours: ratio,
            peer: Some(1.0),
            best_peer,
            ratio: Some(ratio),
        }
    }

    #[test]
    fn the_mean_leaves_out_half_types_yardsticks_and_fills() {
        let rows = [
            row("matmul f32 2x2x2 stored", 1, "MKL", 0.5),
            row("matmul f64 2x2x2 stored", 2, "faer", 8.0),
            row("matmul f32 2x2x2 packed", 1, "BLIS (f32 stored)", 3.0),
            row("matmul f16 2x2x2 packed, f32 input", 1, "oneDNN", 3.0),
            row("fill f32 16M zero", 1, "memset", 3.0),
        ];
        let (value, count) = mean(&rows, PRODUCTS).unwrap();
        assert!((value - 2.0).abs() < 1e-12 && count == 2, "{value} of {count}");
        assert_eq!(mean(&rows[2..], PRODUCTS), None);
    }
}
