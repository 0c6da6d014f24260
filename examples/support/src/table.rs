//! Reads the rows of a CSV file, as spreadsheets and other programs save it.

use std::borrow::Cow;

use anyhow::{Result, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord};

use crate::text;

/// The rows of a file that hold anything, its titles and its header included.
#[derive(Debug)]
pub struct Table {
    /// The rows, in the file's order.
    pub rows: Vec<Row>,
    /// The character between the cells.
    pub separator: u8,
}

/// The cells of one row, without their quotes or the spaces around them.
#[derive(Debug)]
pub struct Row {
    /// The line that the row starts on, from 1.
    pub line: usize,
    cells: StringRecord,
}

impl Table {
    /// Splits a file at the first of `separators` that gives a row which the caller `recognises`,
    /// such as its header. Returns `None` if no separator does. A first line such as `sep=;`
    /// overrules `separators`, and a space among them stands for any run of spaces.
    ///
    /// Fails, naming the line, if [`text::decode`] does or if a quote is never closed.
    pub fn read(
        bytes: Vec<u8>,
        separators: &[u8],
        mut recognises: impl FnMut(&Row) -> bool,
    ) -> Result<Option<Table>> {
        let advise = |error| anyhow!("{error}; in a spreadsheet, save the sheet as CSV UTF-8");
        let text = text::decode(bytes).map_err(advise)?.replace("\r\n", "\n").replace('\r', "\n");
        ensure!(!text.trim().is_empty(), "the file is empty");
        let first = text.lines().next().unwrap_or("").trim_matches('"').to_ascii_lowercase();
        let separators = match first.strip_prefix("sep=").map(str::as_bytes) {
            Some([separator, ..]) if separator.is_ascii() => &[*separator][..],
            _ => separators,
        };

        // The `csv` crate lets an open quote take the rest of the file. It then takes this row too.
        let text = text + "\nend";
        for &separator in separators {
            let mut rows = split(&text, separator)?;
            let unclosed = rows.pop().filter(|row| row.line < text.lines().count());
            if rows.iter().any(&mut recognises) {
                if let Some(row) = unclosed {
                    bail!("{}: the quote is never closed", row.place(row.cells.len() - 1));
                }
                return Ok(Some(Table { rows, separator }));
            }
        }
        Ok(None)
    }
}

impl Row {
    /// Returns the cell in a column, counted from 0. Columns past the end of the row are empty.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or("")
    }

    /// Returns every cell that the file has for this row, including empty ones at its end.
    pub fn cells(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.cells.len()).map(|column| self.cell(column))
    }

    /// Counts the cells up to the last one that holds anything.
    pub fn width(&self) -> usize {
        (0..self.cells.len()).rfind(|&x| !self.cell(x).is_empty()).map_or(0, |last| last + 1)
    }

    /// Names a cell for an error, as in `line 3, column 1`.
    pub fn place(&self, column: usize) -> String {
        format!("line {}, column {}", self.line, column + 1)
    }
}

fn split(text: &str, separator: u8) -> Result<Vec<Row>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    let (mut reader, mut record) = (builder.from_reader(text.as_bytes()), StringRecord::new());
    let mut rows = Vec::new();
    while reader.read_record(&mut record)? {
        // A record's position is that of the blank lines before it.
        let start = record.position().expect("a reader gives positions");
        let blank = text.as_bytes()[start.byte() as usize..].iter().take_while(|&&x| x == b'\n');
        let mut cells = StringRecord::with_capacity(record.as_slice().len(), record.len());
        cells.extend(record.iter().map(tidy).filter(|cell| separator != b' ' || !cell.is_empty()));
        if !cells.as_slice().is_empty() {
            rows.push(Row { line: start.line() as usize + blank.count(), cells });
        }
    }
    Ok(rows)
}

/// Trims a cell. The `csv` crate leaves the quotes on one that starts with a space, so they go here.
fn tidy(cell: &str) -> Cow<'_, str> {
    let trimmed = cell.trim();
    match trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if cell.starts_with(' ') => inner.trim().replace("\"\"", "\"").into(),
        _ => trimmed.into(),
    }
}
