//! A table in MiniMalloc's columns, as blocks to place.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};
use support::number;
use support::table::{Row, Table};
use tensor_pool::Block;

const NEEDED: [&str; 4] = ["id", "lower", "upper", "size"];
const OPTIONAL: [&str; 3] = ["alignment", "gaps", "offset"];

/// The buffers to place, and the rows that they came from.
pub struct Problem {
    header: Row,
    rows: Vec<Row>,
    id: usize,
    /// The columns `lower`, `upper` and `size`.
    numbers: [usize; 3],
    offset: Option<usize>,
    /// The block of each row.
    pub blocks: Vec<Block>,
}

impl Problem {
    pub fn read(bytes: Vec<u8>) -> Result<Problem> {
        let Table { mut rows, separator } = read_from_header(bytes)?;
        let header = rows.remove(0);
        let needed = |name| find(&header, name).map(|at| at.expect("the header has these names"));
        let id = needed("id")?;
        let numbers = [needed("lower")?, needed("upper")?, needed("size")?];
        let alignment = find(&header, "alignment")?;
        let gaps = find(&header, "gaps")?;
        let offset = find(&header, "offset")?;

        // Where commas separate cells, `"1,024"` has a thousands mark. Nothing vouches for `1.024`.
        let cells = || rows.iter().flat_map(|row| numbers.map(|column| row.cell(column)));
        let usual = separator == b',' && !cells().any(|cell| cell.contains('.'));
        let decimal = number::decimal_mark(cells(), usual.then_some('.'));

        let (mut blocks, mut lines) = (Vec::new(), HashMap::new());
        for row in &rows {
            check_width(row, &header)?;
            let complain = |column: usize, why: &str| {
                let place = format!("{} ({})", row.place(column), usual_name(header.cell(column)));
                match row.cell(column) {
                    "" => anyhow!("{place}: the cell is empty"),
                    cell => anyhow!("{place}: {cell:?} {why}"),
                }
            };
            let read = |at| number::whole(row.cell(at), decimal).map_err(|why| complain(at, why));
            let (lower, upper, size) = (read(numbers[0])?, read(numbers[1])?, read(numbers[2])?);
            if upper < lower {
                return Err(complain(numbers[1], &format!("is less than lower, {lower}")));
            }
            ensure!(!row.cell(id).is_empty(), complain(id, ""));
            if let Some(line) = lines.insert(as_text(row.cell(id)), row.line) {
                return Err(complain(id, &format!("is already the id of line {line}")));
            }
            if is_total(row.cell(id), size, &blocks) {
                return Err(complain(id, "is the sum of the rows above, not a buffer: remove it"));
            }
            let filled = |column: &usize| !row.cell(*column).is_empty();
            if let Some(column) = alignment.filter(filled)
                && read(column)? != 1
            {
                return Err(complain(column, "is not supported: the alignment must be 1"));
            }
            if let Some(column) = gaps.filter(filled) {
                return Err(complain(column, "is not supported: a buffer cannot have gaps"));
            }
            blocks.push(Block::new(lower..upper, size));
        }
        Ok(Problem { header, rows, id, numbers, offset, blocks })
    }

    pub fn id(&self, row: usize) -> &str {
        self.rows[row].cell(self.id)
    }

    /// Writes the table with these offsets, commas between its cells and numbers in plain digits.
    pub fn to_csv(&self, offsets: &[usize]) -> Result<Vec<u8>> {
        let width = self.rows.iter().map(Row::width).fold(self.header.width(), usize::max);
        let offset_column = self.offset.unwrap_or(width);
        let columns = 0..width.max(offset_column + 1);
        let mut writer = csv::Writer::from_writer(Vec::new());
        let name =
            |at| if at == offset_column { "offset" } else { usual_name(self.header.cell(at)) };
        writer.write_record(columns.clone().map(|at| as_text(name(at)).into_owned()))?;

        let [lower, upper, size] = self.numbers;
        for ((row, block), offset) in self.rows.iter().zip(&self.blocks).zip(offsets) {
            writer.write_record(columns.clone().map(|at| match at {
                _ if at == lower => block.steps.start.to_string(),
                _ if at == upper => block.steps.end.to_string(),
                _ if at == size => block.bytes.to_string(),
                _ if at == offset_column => offset.to_string(),
                _ => as_text(row.cell(at)).into_owned(),
            }))?;
        }
        Ok(writer.into_inner()?)
    }
}

/// Reads the table without its titles. Its first row is then the first that names every needed column.
fn read_from_header(bytes: Vec<u8>) -> Result<Table> {
    let (mut line, mut missing) = (1, NEEDED.to_vec());
    let is_header = |row: &Row| {
        let lacks = |name: &&str| !row.cells().any(|cell| cell.eq_ignore_ascii_case(name));
        let lacking = Vec::from_iter(NEEDED.into_iter().filter(lacks));
        if lacking.len() < missing.len() {
            (line, missing) = (row.line, lacking);
        }
        missing.is_empty()
    };
    let Some(mut table) = Table::read(bytes, b",;\t|", is_header)? else {
        let (needed, missing) = (NEEDED.join(", "), missing.join(", "));
        bail!("line {line}: the header must name the columns {needed}, and it lacks {missing}");
    };
    table.rows.retain(|row| row.line >= line);
    Ok(table)
}

/// Spells a column's name in lower case, if it is one that the program knows.
fn usual_name(cell: &str) -> &str {
    NEEDED.into_iter().chain(OPTIONAL).find(|name| cell.eq_ignore_ascii_case(name)).unwrap_or(cell)
}

/// Finds the column of this name. Fails if there are two.
fn find(header: &Row, name: &str) -> Result<Option<usize>> {
    let mut named = (0..header.width()).filter(|&column| usual_name(header.cell(column)) == name);
    match (named.next(), named.next()) {
        (Some(first), Some(second)) => {
            bail!("{}: column {} is already named {name}", header.place(second), first + 1)
        }
        (column, _) => Ok(column),
    }
}

/// A separator in an unquoted cell shifts the cells after it. If the last column is never empty,
/// that leaves something past it, and so empty cells there are harmless.
fn check_width(row: &Row, header: &Row) -> Result<()> {
    let (cells, width) = (row.cells().len(), header.cells().len());
    let last_is_filled = NEEDED.contains(&usual_name(header.cell(width - 1)));
    ensure!(
        cells <= width || (last_is_filled && row.width() <= width),
        "{}: the row has {cells} cells and the header {width}: \
         quote any cell that holds the separator",
        row.place(width)
    );
    Ok(())
}

fn is_total(id: &str, size: usize, above: &[Block]) -> bool {
    let names = ["total", "totals", "grand total", "sum"];
    names.iter().any(|name| id.trim_end_matches([':', ' ']).eq_ignore_ascii_case(name))
        && above.len() > 1
        && above.iter().map(|block| block.bytes as u128).sum::<u128>() == size as u128
}

/// Puts an apostrophe before text that a spreadsheet would run. A signed number is not such text.
fn as_text(cell: &str) -> Cow<'_, str> {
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
