//! Cells from a CSV file as spreadsheets save it, and cells that they will not run as formulas.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use encoding_rs::Encoding;

use crate::text::decode;

pub struct Row {
    /// The line that it starts on, from 1.
    pub line: usize,
    pub cells: Vec<String>,
}

impl Row {
    /// A row may stop before its last, empty, cells.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }
}

/// The rows that hold anything, from the header on.
pub struct Sheet {
    pub header: Row,
    pub rows: Vec<Row>,
    pub separator: u8,
    /// What to write in. An old code page cannot be told from another, so its bytes go back unchanged.
    pub encoding: &'static Encoding,
}

impl Sheet {
    /// The header is the first row that has all of `names`.
    pub fn read(bytes: &[u8], names: &[&str]) -> Result<Sheet> {
        let (text, encoding) = decode(bytes)?;
        ensure!(!text.trim().is_empty(), "the file is empty");
        let first = text.lines().next().unwrap_or("").trim_matches('"').to_ascii_lowercase();
        let separators = match first.strip_prefix("sep=").map(str::as_bytes) {
            Some([separator, ..]) if separator.is_ascii() => &[*separator][..],
            _ => b",;\t|",
        };

        let mut nearest = (1, names.to_vec());
        for &separator in separators {
            let (mut rows, unclosed) = split(&text, separator)?;
            for (index, row) in rows.iter().enumerate() {
                let lacks = |name: &&str| !row.cells.iter().any(|cell| is_named(cell, name));
                let missing = Vec::from_iter(names.iter().copied().filter(lacks));
                if missing.is_empty() {
                    if let Some(Row { line, cells }) = unclosed {
                        bail!("line {line}, column {}: the quote is never closed", cells.len());
                    }
                    let header = rows.drain(..=index).next_back().expect("the range has a row");
                    return Ok(Sheet { header, rows, separator, encoding });
                }
                if missing.len() < nearest.1.len() {
                    nearest = (row.line, missing);
                }
            }
        }
        let (line, missing, names) = (nearest.0, nearest.1.join(", "), names.join(", "));
        bail!("line {line}: the header must name the columns {names}, and it lacks {missing}")
    }
}

pub fn is_named(cell: &str, name: &str) -> bool {
    cell.trim().eq_ignore_ascii_case(name)
}

/// The rows that hold anything, and apart from them a last one that ends inside a quote.
fn split(text: &str, separator: u8) -> Result<(Vec<Row>, Option<Row>)> {
    // The reader lets an open quote take the rest of the file. Then it takes this row too.
    const END: &str = "end";
    let text = format!("{text}\n{END}");
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    let mut rows = Vec::new();
    for record in builder.from_reader(text.as_bytes()).records() {
        let record = record?;
        let start = record.position().expect("a reader gives positions");
        let blank = text.as_bytes()[start.byte() as usize..].iter().take_while(|&&x| x == b'\n');
        let cells = record.iter().map(tidy).collect();
        rows.push(Row { line: start.line() as usize + blank.count(), cells });
    }
    let unclosed = rows.pop().filter(|row| row.line < text.lines().count());
    rows.retain(|row| row.cells.iter().any(|cell| !cell.trim().is_empty()));
    Ok((rows, unclosed))
}

/// The reader takes a quote that follows a space for text.
fn tidy(cell: &str) -> String {
    let trimmed = cell.trim_ascii();
    match trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if cell.starts_with(' ') => inner.trim_ascii().replace("\"\"", "\""),
        _ => trimmed.into(),
    }
}

/// Puts an apostrophe before text that a spreadsheet would run. A signed number is not such text.
pub fn as_text(cell: &str) -> Cow<'_, str> {
    let runs = match cell.trim_start().as_bytes() {
        [b'=' | b'@', ..] => true,
        [b'+' | b'-', rest @ ..] => {
            let plain = rest.iter().all(|x| x.is_ascii_digit() || b".,% ".contains(x));
            !plain && !cell.replace(',', ".").parse().is_ok_and(f64::is_finite)
        }
        _ => false,
    };
    if runs { format!("'{cell}").into() } else { cell.into() }
}
