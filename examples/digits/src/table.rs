//! Images from a CSV file, as spreadsheets, NumPy and pandas save it.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use support::number;
use support::table::{Row, Table};

use crate::data::{CLASSES, DARKEST, Digit, PIXELS};

const LABEL_NAMES: [&str; 5] = ["label", "target", "class", "digit", "y"];

/// Where a row has its parts.
struct Columns {
    pixels: Vec<usize>,
    label: usize,
    /// The cells in a whole row.
    width: usize,
}

pub fn parse(bytes: Vec<u8>) -> Result<Vec<Digit>> {
    // A title such as `1998` is mostly numbers under any separator, so only a long row tells which.
    let table = Table::read(bytes, b",;\t| ", |row| row.width() > PIXELS / 2 && is_image(row))?;
    let rows = table.map_or(Vec::new(), |table| table.rows);
    // Titles and the header come before the first row that is mostly numbers.
    let Some(start) = rows.iter().position(is_image) else {
        bail!("there are no images: each is a line of {PIXELS} pixels and then a label");
    };
    let named = rows[..start].last().and_then(Columns::named);
    let columns = named.unwrap_or_else(|| Columns::in_order(&rows[start]));
    let decimal = number::decimal_mark(rows[start..].iter().flat_map(Row::cells), None);
    rows[start..].iter().map(|row| columns.read(row, decimal)).collect()
}

fn is_image(row: &Row) -> bool {
    let is_number = |cell: &&str| cell.replace(',', ".").parse::<f64>().is_ok();
    // pandas names columns by counting them, which goes past the darkest pixel.
    let names = row.cells().skip_while(|cell| cell.is_empty()).take(PIXELS);
    let counts = names.map(|cell| cell.parse().ok()).eq((0..PIXELS).map(Some));
    2 * row.cells().filter(is_number).count() > row.width() && !counts
}

impl Columns {
    /// If 64 names differ only in their numbers, as `p7` or `pixel_0_7` do, and the label can be told.
    fn named(header: &Row) -> Option<Columns> {
        let names = Vec::from_iter(header.cells().take(header.width()).map(str::to_lowercase));
        let mut families = BTreeMap::<String, Vec<(Vec<u32>, usize)>>::new();
        for (column, name) in names.iter().enumerate() {
            let runs = name.split(|c: char| !c.is_ascii_digit());
            let numbers = Vec::from_iter(runs.filter_map(|run| run.parse().ok()));
            if !numbers.is_empty() {
                let stem = name.replace(char::is_numeric, "");
                families.entry(stem).or_default().push((numbers, column));
            }
        }
        let mut family = families.into_values().find(|family| family.len() >= PIXELS)?;
        family.sort();
        let mut pixels = Vec::from_iter(family.into_iter().map(|(_, column)| column));
        let by_name = names.iter().position(|name| LABEL_NAMES.contains(&name.as_str()));
        let by_number = pixels.split_off(PIXELS);
        let others = (0..names.len()).filter(|x| !pixels.contains(x) && !names[*x].is_empty());
        let label = match (by_name, &by_number[..], &Vec::from_iter(others)[..]) {
            (Some(label), [], _) | (None, &[label], _) | (None, _, &[label]) => label,
            _ => return None,
        };
        Some(Columns { pixels, label, width: names.len() })
    }

    /// The pixels and then the label, after any margin of empty cells.
    fn in_order(image: &Row) -> Columns {
        let empty = image.cells().take_while(|cell| cell.is_empty()).count();
        let label = PIXELS + empty.min(image.width().saturating_sub(PIXELS + 1));
        Columns { pixels: (label - PIXELS..label).collect(), label, width: label + 1 }
    }

    fn read(&self, row: &Row, decimal: Option<char>) -> Result<Digit> {
        let (found, width) = (row.width(), self.width);
        ensure!(
            found <= width && self.pixels.iter().chain([&self.label]).all(|&x| x < found),
            "{}: the row has {found} of {width} cells, for {PIXELS} pixels and a label",
            row.place(found.min(width))
        );
        let value = |column: usize, what: &str, most: u8| {
            let cell = row.cell(column);
            ensure!(!cell.is_empty(), "{}: the cell is empty", row.place(column));
            let whole = number::whole(cell, decimal).and_then(|value| {
                u8::try_from(value).ok().filter(|&value| value <= most).ok_or("is too large")
            });
            whole.map_err(|why| {
                anyhow!("{}: {cell:.40?} {why}; a {what} is from 0 to {most}", row.place(column))
            })
        };
        let mut pixels = [0; PIXELS];
        for (pixel, &column) in pixels.iter_mut().zip(&self.pixels) {
            *pixel = value(column, "pixel", DARKEST)?;
        }
        Ok(Digit { pixels, label: value(self.label, "label", CLASSES as u8 - 1)? })
    }
}
