//! Writing SVG. A chart brings its own white ground, so it reads the same on light and dark pages.

pub const INK: &str = "#1f2328";
pub const GRID: &str = "#d8dee4";
pub const BLUE: &str = "#0969da";
pub const ORANGE: &str = "#c2410c";
pub const GREY: &str = "#6e7781";

pub type Point = [f64; 2];

pub struct Svg(String);

impl Svg {
    pub fn new([width, height]: Point, title: &str) -> Svg {
        let mut svg = Svg(format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
             viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"11\" role=\"img\">\n\
             <title>{}</title>\n",
            escape(title)
        ));
        svg.rectangle([0.0, 0.0], [width, height], "#ffffff", "none");
        svg.0 += &format!(
            "<text x=\"16\" y=\"26\" font-size=\"14\" font-weight=\"bold\" fill=\"{INK}\">{}</text>\n",
            escape(title)
        );
        svg
    }

    /// `anchor` is `start`, `middle` or `end`.
    pub fn text(&mut self, [x, y]: Point, anchor: &str, colour: &str, text: &str) {
        self.0 += &format!(
            "<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\" fill=\"{colour}\">{}</text>\n",
            escape(text)
        );
    }

    pub fn line(&mut self, points: &[Point], colour: &str, width: f64) {
        let points = Vec::from_iter(points.iter().map(|[x, y]| format!("{x:.1},{y:.1}"))).join(" ");
        self.0 += &format!(
            "<polyline points=\"{points}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"{width}\"/>\n"
        );
    }

    pub fn rectangle(&mut self, [x, y]: Point, [width, height]: Point, fill: &str, edge: &str) {
        self.0 += &format!(
            "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" \
             fill=\"{fill}\" stroke=\"{edge}\"/>\n"
        );
    }

    pub fn finish(self) -> String {
        self.0 + "</svg>\n"
    }
}

/// XML has no way to write most control characters, so they become spaces.
fn escape(text: &str) -> String {
    let text = text.replace(char::is_control, " ").replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_become_markup() {
        let mut svg = Svg::new([1.0, 1.0], "<b>");
        svg.text([0.0, 0.0], "start", INK, "a</text>&lt;\0");
        let svg = svg.finish();
        assert!(svg.contains(">a&lt;/text&gt;&amp;lt; </text>") && !svg.contains("<b>"), "{svg}");
    }
}
