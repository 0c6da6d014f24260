//! The memory benchmark: many threads run many shapes, and we watch what stays resident.

mod onednn;
mod ours;
mod shapes;
mod watch;

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tensor_core::Isa;

use crate::child;
use crate::peers::dnnl::Dnnl;

pub const CALLERS: usize = 32;
pub const MIB: f64 = (1 << 20) as f64;
const SHAPE_COUNTS: [usize; 2] = [1_000, 10_000];
const RSS_TOLERANCE: usize = 16 << 20;
const SCRATCH_PER_THREAD: usize = 4 << 20;

#[derive(Clone, Copy, ValueEnum)]
pub enum Contestant {
    Ours,
    Onednn,
}

/// One contestant's run, in a process of its own. Sizes are in bytes.
#[derive(Deserialize, Serialize)]
pub struct Run {
    pub contestant: String,
    /// The shapes that each thread was given.
    pub shapes: usize,
    /// Why it did not finish them.
    pub stopped: Option<String>,
    pub peak_rss_growth: usize,
    /// Only ours has them.
    pub counts: Option<Counts>,
    /// The mean shapes that a thread had run, and the growth of the peak RSS by then.
    pub samples: Vec<(f64, usize)>,
}

/// What the device counted. The operands are not in it.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Counts {
    device_threads: usize,
    peak: usize,
    largest_scratch: usize,
    shapes_with_scratch: usize,
    left_after_trim: usize,
}

/// Runs each contestant on each number of shapes, in a fresh process.
pub fn measure() -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for shapes in SHAPE_COUNTS {
        for contestant in ["ours", "onednn"] {
            let arguments = [format!("--watch={contestant}"), format!("--shapes={shapes}")];
            // One OpenMP thread for each caller, which gives oneDNN its smallest scratchpads.
            child::run(&arguments, 1, |run: Run| {
                print(&run);
                runs.push(run);
                Ok(())
            })?;
        }
    }
    Ok(runs)
}

/// The work of a child process.
pub fn watch(contestant: Contestant, shapes: usize, isa: Isa, peers: &Path) -> Result<()> {
    let shapes = shapes::first(shapes);
    match contestant {
        Contestant::Ours => child::send(&ours::run(&shapes, isa)?),
        Contestant::Onednn => match Dnnl::load(peers) {
            Ok(dnnl) => child::send(&onednn::run(&shapes, &dnnl)?),
            Err(error) => {
                println!("\noneDNN: missing: {error:#}");
                Ok(())
            }
        },
    }
}

pub fn print(run: &Run) {
    let line = |what: &str, bytes: usize| println!("  {what:<34}{:>9.2} MiB", bytes as f64 / MIB);
    println!("\n{}: {CALLERS} threads x {} shapes", run.contestant, run.shapes);
    if let (Some(reason), Some((done, _))) = (&run.stopped, run.samples.last()) {
        println!("  stopped after {done:.0} shapes a thread: {reason}");
    }
    line("growth of peak RSS", run.peak_rss_growth);
    let Some(counts) = run.counts else { return };
    line("counted peak beyond the operands", counts.peak);
    line("largest single scratch", counts.largest_scratch);
    let ratio = counts.peak as f64 / counts.largest_scratch.max(1) as f64;
    println!("  {:<34}{ratio:>9.2}", "peak / largest scratch");
    println!("  {:<34}{:>9}", "shapes that need scratch", counts.shapes_with_scratch);
    println!("  {:<34}{:>9} bytes", "left after trim", counts.left_after_trim);
}

/// Fails if one of our runs broke a promise.
pub fn judge(runs: &[Run]) -> Result<()> {
    let mut faults = Vec::new();
    for run in runs {
        let Some(counts) = run.counts else { continue };
        let Counts { peak, largest_scratch: largest, left_after_trim: left, .. } = counts;
        let (rss, threads) = (run.peak_rss_growth, counts.device_threads);
        let checks = [
            (run.stopped.is_none(), "the run was stopped".into()),
            (
                peak <= CALLERS * largest,
                format!(
                    "the peak of {peak} bytes is over {CALLERS} times the largest scratch, {largest}"
                ),
            ),
            (
                rss.abs_diff(peak) <= RSS_TOLERANCE,
                format!(
                    "RSS grew by {rss} bytes, over {RSS_TOLERANCE} away from the counted {peak}"
                ),
            ),
            (
                largest <= threads * SCRATCH_PER_THREAD,
                format!(
                    "a scratch of {largest} bytes is over {SCRATCH_PER_THREAD} for each of {threads} threads"
                ),
            ),
            (left == 0, format!("{left} bytes are left after trim")),
        ];
        let failed = checks.into_iter().filter(|(holds, _)| !holds);
        faults.extend(failed.map(|(_, fault)| format!("{} shapes: {fault}", run.shapes)));
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_holds_at_its_bound_and_fails_one_byte_past_it() {
        let verdict = |peak, largest_scratch, peak_rss_growth, left_after_trim| {
            let counts = Counts {
                device_threads: 2,
                peak,
                largest_scratch,
                shapes_with_scratch: 1,
                left_after_trim,
            };
            let run = Run {
                contestant: "ours".into(),
                shapes: 1,
                stopped: None,
                peak_rss_growth,
                counts: Some(counts),
                samples: Vec::new(),
            };
            judge(&[run]).map_or_else(|error| error.to_string(), |()| "fine".into())
        };
        assert_eq!(verdict(256 << 20, 8 << 20, 272 << 20, 0), "fine");
        assert!(verdict(3201, 100, 0, 0).contains("32 times"));
        assert!(verdict(100, 100, (16 << 20) + 101, 0).contains("RSS"));
        assert!(verdict((16 << 20) + 1, 1 << 20, 0, 0).contains("RSS"));
        assert!(verdict(0, (8 << 20) + 1, 0, 0).contains("each of 2 threads"));
        assert!(verdict(100, 100, 0, 1).contains("after trim"));
    }
}
