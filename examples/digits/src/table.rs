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

#[cfg(test)]
mod tests {
    use super::*;

    fn digits() -> Vec<Digit> {
        let digit = |n: usize| Digit {
            pixels: std::array::from_fn(|i| ((i * i + n) % 17) as u8),
            label: 7 + n as u8,
        };
        (0..3).map(digit).collect()
    }

    /// A line for each image, from its number, its pixels and its label.
    fn saved(line: impl Fn(usize, String, u8) -> String) -> String {
        let pixels = |digit: &Digit| digit.pixels.map(|pixel| pixel.to_string()).join(",");
        digits().iter().enumerate().map(|(n, x)| line(n, pixels(x), x.label) + "\n").collect()
    }

    fn plain() -> String {
        saved(|_, pixels, label| format!("{pixels},{label}"))
    }

    #[test]
    fn each_way_to_save_the_table_gives_the_same_images() {
        let names = |prefix| Vec::from_iter((0..PIXELS).map(|i| format!("{prefix}{i}"))).join(",");
        let backwards = |text: &str| {
            String::from_iter(text.lines().map(|x| Vec::from_iter(x.rsplit(',')).join(",") + "\n"))
        };
        let texts = [
            plain(),
            plain().replace('\n', "\r\n\r\n"),
            plain().replace('\n', ",,\r"),
            plain().replace(',', " ,\u{a0}"),
            plain().replace(',', ",0;"),
            plain().replace(',', "\t"),
            plain().replace(',', ".000000000000000000e+00 "),
            saved(|_, x, y| format!("\"{}\",\"{y}\"", x.replace(',', "\",\""))),
            plain().replace(',', ",000   "),
            format!("\u{feff}sep=,\nDigits, 1998\n,,,\n# a note\n{}", plain()),
            format!("{},64\n{}", names(""), plain()),
            format!(",{},target\n{}", names(""), saved(|n, x, y| format!("{n},{x},{y}"))),
            format!("Label,{}\n{}", names("pixel"), saved(|_, x, y| format!("{y},{x}"))),
            format!("{},y,note\n{}", names("x"), saved(|_, x, y| format!("{x},{y},fine"))),
            backwards(&format!("{},answer\n{}", names("p"), plain())),
            saved(|_, x, y| format!(",,{x},{y}")),
        ];
        for text in texts {
            let units =
                [0xfeff].into_iter().chain(text.trim_start_matches('\u{feff}').encode_utf16());
            for bytes in [text.clone().into_bytes(), units.flat_map(u16::to_le_bytes).collect()] {
                assert_eq!(parse(bytes).expect(&text), digits(), "{text}");
            }
        }
    }

    #[test]
    fn a_mutated_table_is_refused_or_has_values_in_range() {
        let words =
            [",", ";", "\n", "\r", "\"", " ", "17", "-", ".5", "e9", "label", "\0", "\u{feff}"];
        let names = String::from_iter((0..PIXELS).map(|i| format!("p{i},")));
        let mut counts = [0; 2];
        for input in [plain(), format!("{names}label\n{}", plain())] {
            for mutant in tensor_testkit::mutants(input.as_bytes(), &words).take(1000) {
                let outcome = parse(mutant);
                counts[usize::from(outcome.is_ok())] += 1;
                for Digit { pixels, label } in outcome.unwrap_or_default() {
                    assert!(usize::from(label) < CLASSES && pixels.iter().all(|&x| x <= DARKEST));
                }
            }
        }
        assert!(counts.iter().all(|&count| count > 100), "refused, read: {counts:?}");
    }

    #[test]
    fn a_bad_cell_is_named_by_line_and_column_even_in_the_first_row() {
        for (line, column, cell, expected) in [
            (1, 1, "x", "\"x\" is not a whole number"),
            (1, 1, "", "the cell is empty"),
            (2, 1, "#N/A", "\"#N/A\" is not a whole number"),
            (2, 5, "0.5", "\"0.5\" is not a whole number"),
            (2, 64, "17", "\"17\" is too large; a pixel is from 0 to 16"),
            (3, 3, "-1", "\"-1\" is negative"),
            (3, 65, "10", "\"10\" is too large; a label is from 0 to 9"),
            (1, 65, "", "the row has 64 of 65 cells"),
        ] {
            let text = plain();
            let mut rows = Vec::from_iter(text.lines().map(|x| Vec::from_iter(x.split(','))));
            rows[line - 1][column - 1] = cell;
            let text = Vec::from_iter(rows.iter().map(|row| row.join(","))).join("\r\n");
            let error = parse(text.into()).unwrap_err().to_string();
            let start = format!("line {line}, column {column}: {expected}");
            assert!(error.starts_with(&start), "{error}");
        }
    }
}
