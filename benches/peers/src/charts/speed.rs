//! A bar for each case and thread count, from the line at 1 to its ratio.

use super::svg::{BLUE, GREY, GRID, INK, ORANGE, Svg};
use super::{by_case, threads_label};
use crate::report::{LEVEL, Row};

const NAMES: f64 = 350.0;
const PANEL: f64 = 280.0;
/// Room on each side of a panel's axis, for the figure at the end of a bar.
const MARGIN: f64 = 40.0;
const TOP: f64 = 100.0;
const LINE: f64 = 15.0;
/// The axis is logarithmic, and longer bars end at its ends.
const TICKS: [f64; 5] = [0.5, 0.7, 1.0, 1.4, 2.0];

pub fn chart(rows: &[Row]) -> String {
    let (threads, cases) = by_case(rows);
    let bottom = TOP + LINE * cases.len() as f64;
    let size = [NAMES + PANEL * threads.len().max(1) as f64, bottom + 16.0];
    let mut svg = Svg::new(size, "Our speed divided by the best peer's (bars end at 0.5 and 2)");
    let key = [
        (BLUE, BLUE, "1 or more".into()),
        (GREY, GREY, format!("{LEVEL} to 1")),
        (ORANGE, ORANGE, format!("below {LEVEL}")),
        ("none", GREY, String::from("against a yardstick, not the same work")),
    ];
    for (place, (fill, edge, text)) in key.iter().enumerate() {
        let x = 16.0 + 100.0 * place as f64;
        svg.rectangle([x, 39.0], [14.0, 9.0], fill, edge);
        svg.text([x + 20.0, 48.0], "start", INK, text);
    }
    for (line, (name, _)) in cases.iter().enumerate() {
        let y = TOP + LINE * line as f64;
        if line % 2 == 0 {
            svg.rectangle([8.0, y], [size[0] - 16.0, LINE], "#f6f8fa", "none");
        }
        svg.text([16.0, y + 11.0], "start", INK, name);
    }
    for (panel, &count) in threads.iter().enumerate() {
        let centre = NAMES + PANEL * (panel as f64 + 0.5);
        let x = |ratio: f64| centre + ratio.log2().clamp(-1.0, 1.0) * (PANEL / 2.0 - MARGIN);
        svg.text([centre, TOP - 24.0], "middle", INK, &threads_label(count));
        for tick in TICKS {
            let colour = if tick == 1.0 { INK } else { GRID };
            svg.line(&[[x(tick), TOP - 3.0], [x(tick), bottom]], colour, 1.0);
            svg.text([x(tick), TOP - 7.0], "middle", GREY, &tick.to_string());
        }
        for (line, (_, rows)) in cases.iter().enumerate() {
            let Some(row @ &Row { ratio: Some(ratio), .. }) = rows[panel] else { continue };
            let (y, end) = (TOP + LINE * line as f64, x(ratio));
            let colour = match ratio {
                1.0.. => BLUE,
                LEVEL.. => GREY,
                _ => ORANGE,
            };
            let fill = if row.is_like_for_like() { colour } else { "none" };
            svg.rectangle([end.min(centre), y + 3.0], [(end - centre).abs(), 9.0], fill, colour);
            let (gap, anchor) = if ratio < 1.0 { (-4.0, "end") } else { (4.0, "start") };
            svg.text([end + gap, y + 11.0], anchor, colour, &row.show_ratio());
        }
    }
    svg.finish()
}
