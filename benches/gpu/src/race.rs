//! Times each case in turns with PyTorch, and prints a Markdown table.

use std::time::Instant;

use anyhow::{Result, ensure};
use support::race::{Peer, Schedule, quartiles};

use crate::cases::{self, Case};
use crate::ours;
use crate::target::Target;

/// A turn is long enough that the wait at its end adds little.
pub const SCHEDULE: Schedule = Schedule { rounds: 11, turn_seconds: 0.004 };

/// With `filters`, only the cases whose name contains one of them are run.
pub fn run(
    target: &Target,
    small: bool,
    filters: &[String],
    mut torch: Option<Peer>,
) -> Result<()> {
    println!("Device: {}\n", target.name);
    if target.simulated {
        println!("This is the simulator: each result is checked, and nothing is timed.\n");
        println!("| Case | Result |\n|---|---|");
    } else {
        println!("Peer: {}\n", torch.as_mut().map_or(Ok("none".into()), Peer::about)?);
        println!(
            "Medians of {} rounds. A ratio above 1 means that ours is faster.\n",
            SCHEDULE.rounds
        );
        println!("| Case | Ours, µs | PyTorch, µs | Ours | Ratio | Its quartiles |");
        println!("|---|--:|--:|--:|--:|--:|");
    }
    let mut cases = cases::all(small);
    cases.retain(|case| {
        filters.is_empty() || filters.iter().any(|part| case.to_string().contains(part))
    });
    ensure!(!cases.is_empty(), "no case's name contains any of {filters:?}");
    let mut failed = 0;
    for case in &cases {
        match row(target, case, torch.as_mut()) {
            Ok(cells) => println!("| {case} | {cells} |"),
            Err(error) => {
                failed += 1;
                println!("| {case} | FAILED: {error:#} |");
            }
        }
    }
    ensure!(failed == 0, "{failed} of {} cases failed", cases.len());
    Ok(())
}

fn row(target: &Target, case: &Case, torch: Option<&mut Peer>) -> Result<String> {
    let mut call = ours::prepare(case, &target.device, &target.second)?;
    if target.simulated {
        return Ok("correct".into());
    }
    let mut ours = |calls| turn(target, &mut call, calls);
    let times = match torch {
        Some(torch) => {
            torch.ask("prepare", serde_json::to_value(case)?)?;
            SCHEDULE.run(&mut [&mut ours, &mut |calls| torch.turn(calls)])?
        }
        None => SCHEDULE.run(&mut [&mut ours])?,
    };
    Ok(cells(case, &times[0], times.get(1).map(Vec::as_slice)))
}

/// The seconds of one call, out of `calls` in a row, from an idle device until it is idle again.
pub fn turn(
    target: &Target,
    call: &mut dyn FnMut() -> tensor_core::Result<()>,
    calls: usize,
) -> Result<f64> {
    // Untimed, since the card must first switch over from the other process.
    call()?;
    target.synchronize()?;
    let start = Instant::now();
    (0..calls).try_for_each(|_| call())?;
    target.synchronize()?;
    Ok(start.elapsed().as_secs_f64() / calls as f64)
}

fn cells(case: &Case, ours: &[f64], theirs: Option<&[f64]>) -> String {
    let micros = |times: &[f64]| quartiles(times.iter().copied())[1] * 1e6;
    let ((amount, unit), time) = (case.amount(), micros(ours));
    let rate = format!("{:.1} {unit}", amount / time / 1e3);
    let Some(theirs) = theirs else { return format!("{time:.1} | - | {rate} | - | -") };
    let [low, ratio, high] = quartiles(theirs.iter().zip(ours).map(|(theirs, ours)| theirs / ours));
    format!("{time:.1} | {:.1} | {rate} | {ratio:.2} | {low:.2} to {high:.2}", micros(theirs))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cases::{Type, Work};

    #[test]
    fn the_ratio_is_the_peers_time_over_ours() {
        let work = Work::Matmul { m: 100, k: 100, n: 100, layer: false };
        let (ours, theirs) = ([1e-3, 1e-3, 2e-3], [3e-3, 2e-3, 2e-3]);
        let row = cells(&Case { dtype: Type::F32, work }, &ours, Some(&theirs));
        assert_eq!(row, "1000.0 | 2000.0 | 2.0 GFLOP/s | 2.00 | 1.00 to 3.00");
    }
}
