//! A placement as a picture of address against step.

use std::fmt::Write;

use tensor_core::__private::Bytes;

use crate::Placement;

const LEFT: f64 = 90.0;
const TOP: f64 = 40.0;
const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 520.0;
/// The most labels on an axis, after the first.
const TICKS: usize = 8;

impl Placement {
    /// A picture of address against step. Hovering over a block shows `name(index)`, as plain text.
    pub fn to_svg<N: std::fmt::Display>(&self, name: impl Fn(usize) -> N) -> String {
        draw(self, &|index| name(index).to_string())
    }
}

fn draw(placement: &Placement, name: &dyn Fn(usize) -> String) -> String {
    let placed = placement.blocks().iter().zip(placement.offsets()).enumerate();
    let placed = placed.filter(|(_, (block, _))| block.takes_room());
    let first = placed.clone().map(|(_, (block, _))| block.steps.start).min().unwrap_or(0);
    let steps = placed.clone().map(|(_, (block, _))| block.steps.end - first).max().unwrap_or(1);
    let (bytes, bound, bottom) = (placement.bytes(), placement.lower_bound(), TOP + HEIGHT);
    let x = |step: usize| LEFT + WIDTH * (step - first) as f64 / steps as f64;
    let y = |offset: usize| bottom - HEIGHT * offset as f64 / bytes.max(1) as f64;

    let mut svg = String::new();
    let mut line = |text: std::fmt::Arguments<'_>| _ = writeln!(svg, "{text}");
    let (width, height) = (LEFT + WIDTH + 40.0, bottom + 50.0);
    line(format_args!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<style>g rect {{ stroke: #333; stroke-width: 0.4 }} g rect:hover {{ stroke: #000; stroke-width: 2 }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{LEFT}" y="24" font-size="14">{bytes} bytes; lower bound {bound} (dashed); {} without reuse</text>
<g>"##,
        placement.bytes_without_reuse()
    ));
    for (index, (block, &offset)) in placed {
        let (name, size, start, last) =
            (name(index), block.bytes, block.steps.start, block.steps.end - 1);
        let (left, top) = (x(start), y(offset + size));
        // By name, so that a tensor that is offloaded comes back in the same colour.
        let hue = name.bytes().fold(0u32, |hue, byte| (hue * 31 + 137 * u32::from(byte)) % 360);
        line(format_args!(
            r#"<rect x="{left:.2}" y="{top:.2}" width="{:.2}" height="{:.2}" fill="hsl({hue},60%,72%)"><title>{}: {size} bytes at {offset}, steps {start} to {last}</title></rect>"#,
            (x(last + 1) - left).max(0.01),
            (y(offset) - top).max(0.01),
            escape(&name),
        ));
    }
    line(format_args!(
        r##"</g>
<path d="M{LEFT} {TOP}V{bottom}h{WIDTH}" fill="none" stroke="#000"/>
<path d="M{LEFT} {:.2}h{WIDTH}" stroke="#c00" stroke-dasharray="6 4"/>
<text x="{}" y="{}" text-anchor="middle">step</text>"##,
        y(bound),
        LEFT + WIDTH / 2.0,
        bottom + 40.0
    ));
    for step in (first..=first + steps).step_by(steps.div_ceil(TICKS)) {
        line(format_args!(
            r#"<text x="{:.2}" y="{}" text-anchor="middle">{step}</text>"#,
            x(step),
            bottom + 18.0
        ));
    }
    for offset in (0..=bytes).step_by(bytes.div_ceil(TICKS).next_power_of_two()) {
        line(format_args!(
            r#"<text x="{}" y="{:.2}" text-anchor="end">{}</text>"#,
            LEFT - 6.0,
            y(offset) + 4.0,
            Bytes(offset)
        ));
    }
    line(format_args!("</svg>"));
    svg
}

/// XML has no way to write most control characters, so those are spelt out.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => escaped.extend(character.escape_default()),
            _ => escaped.push(character),
        }
    }
    escaped
}
