//! A Markdown table with a line for each case.

use super::{by_case, threads_label};
use crate::report::{LEVEL, Row};

pub fn table(rows: &[Row]) -> String {
    let (threads, cases) = by_case(rows);
    let mut text = String::from("| Case |");
    for &count in &threads {
        text += &format!(" Ours, {} | Best peer | Ratio |", threads_label(count));
    }
    text += &format!("\n|---|{}\n", "--:|---|--:|".repeat(threads.len()));
    for (name, rows) in cases {
        text += &format!("| {} |", escape(name.strip_prefix("matmul ").unwrap_or(name)));
        for row in rows {
            text += &format!(" {} |", row.map_or(["-"; 3].map(String::from), cells).join(" | "));
        }
        text += "\n";
    }
    text
}

fn cells(row: &Row) -> [String; 3] {
    let peer = row.peer.zip(row.best_peer.as_ref());
    let peer =
        peer.map_or("-".into(), |(peer, name)| format!("{} {}", row.show(peer), escape(name)));
    let bold = if row.ratio.is_some_and(|ratio| ratio < LEVEL) { "**" } else { "" };
    [row.show(row.ours), peer, format!("{bold}{}{bold}", row.show_ratio())]
}

fn escape(text: &str) -> String {
    text.replace(char::is_control, " ").replace('|', "\\|").replace('<', "\\<")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::row;

    #[test]
    fn a_case_is_one_line_with_its_losses_in_bold_and_its_gaps_marked() {
        let rows = [
            row("matmul a", 2, "MKL", 0.969),
            row("b|", 1, "x", 3.0),
            row("matmul a", 1, "faer", 2.0),
        ];
        let want = "\
| Case | Ours, 1 thread | Best peer | Ratio | Ours, 2 threads | Best peer | Ratio |
|---|--:|---|--:|--:|---|--:|
| a | 2.0 | 1.0 faer | 2.00 | 1.0 | 1.0 MKL | **0.96** |
| b\\| | 3.00 | 1.00 x | 3.00 | - | - | - |
";
        assert_eq!(table(&rows), want);
    }
}
