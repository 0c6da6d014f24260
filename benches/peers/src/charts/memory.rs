//! The growth of RSS against the shapes run, in a panel for each number of shapes.

use std::collections::BTreeSet;

use super::svg::{BLUE, GREY, GRID, INK, ORANGE, Svg};
use crate::memory::{CALLERS, MIB, Run};

const LEFT: f64 = 60.0;
const PANEL: f64 = 420.0;
const WIDTH: f64 = 340.0;
const TOP: f64 = 100.0;
const BOTTOM: f64 = 340.0;

pub fn chart(runs: &[Run]) -> String {
    let counts = BTreeSet::from_iter(runs.iter().map(|run| run.shapes));
    let highest = runs.iter().map(|run| run.peak_rss_growth).max().unwrap_or(0) as f64 / MIB;
    let step = ((highest / 5.0).ceil() as u64).next_power_of_two() as f64;
    let steps = (highest / step).ceil().max(1.0);
    let y = |mib: f64| BOTTOM - (BOTTOM - TOP) * mib / (step * steps);
    let title = format!("Growth of peak RSS in MiB, as {CALLERS} threads each run new shapes");
    let mut svg = Svg::new([16.0 + PANEL * counts.len().max(2) as f64, BOTTOM + 50.0], &title);
    for (panel, &count) in counts.iter().enumerate() {
        let left = LEFT + PANEL * panel as f64;
        let x = |shapes: f64| left + WIDTH * shapes / count.max(1) as f64;
        for mib in (0..=steps as usize).map(|line| line as f64 * step) {
            svg.line(&[[left, y(mib)], [left + WIDTH, y(mib)]], GRID, 1.0);
            svg.text([left - 6.0, y(mib) + 4.0], "end", GREY, &mib.to_string());
        }
        for shapes in (0..=4).map(|quarter| count as f64 * f64::from(quarter) / 4.0) {
            svg.text([x(shapes), BOTTOM + 18.0], "middle", GREY, &shapes.to_string());
        }
        svg.text([left + WIDTH / 2.0, BOTTOM + 36.0], "middle", INK, "shapes run by each thread");
        for (place, run) in runs.iter().filter(|run| run.shapes == count).enumerate() {
            let colour = if run.counts.is_some() { BLUE } else { ORANGE };
            let points = run.samples.iter().map(|&(done, bytes)| [x(done), y(bytes as f64 / MIB)]);
            svg.line(&Vec::from_iter(points), colour, 2.0);
            let mut label =
                format!("{}: {:.0} MiB", run.contestant, run.peak_rss_growth as f64 / MIB);
            if let (Some(_), Some((done, _))) = (&run.stopped, run.samples.last()) {
                label += &format!(", stopped after {done:.0} shapes");
            }
            let line = 58.0 + 16.0 * place as f64;
            svg.line(&[[left, line - 4.0], [left + 16.0, line - 4.0]], colour, 2.0);
            svg.text([left + 22.0, line], "start", INK, &label);
        }
    }
    svg.finish()
}
