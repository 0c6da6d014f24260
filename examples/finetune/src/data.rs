//! Labelled texts, from a table.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use embed::tokens::Tokenizer;
use support::table::{Row, Table};
use twox_hash::XxHash3_128;

/// What the header may call each column, in any case.
const COLUMNS: [&[&str]; 2] = [&["text", "sentence"], &["category", "label"]];

/// A text's tokens, and the number of its class.
pub struct Example {
    pub ids: Vec<u32>,
    pub label: u32,
}

/// The rows of one table.
pub struct Texts<'a> {
    path: &'a Path,
    rows: Vec<Row>,
    /// The places of the text and of the label.
    columns: [usize; 2],
}

impl<'a> Texts<'a> {
    pub fn read(path: &'a Path) -> Result<Texts<'a>> {
        let (rows, columns) = fs::read(path)
            .map_err(Into::into)
            .and_then(parse)
            .with_context(|| path.display().to_string())?;
        Ok(Texts { path, rows, columns })
    }

    /// The different labels, in order. Whole numbers go by their value.
    pub fn classes(&self) -> Result<Vec<String>> {
        let classes = BTreeSet::from_iter(self.rows.iter().map(|row| row.cell(self.columns[1])));
        ensure!(
            classes.len() > 1,
            "{}: every row has the label {classes:?}, and training needs two",
            self.path.display()
        );
        let mut classes = Vec::from_iter(classes.into_iter().map(String::from));
        classes.sort_by(|a, b| rank(a).cmp(&rank(b)));
        Ok(classes)
    }

    /// The number of each row's class.
    pub fn labels(&self, classes: &[String]) -> Result<Vec<u32>> {
        let number = |row: &Row| {
            let (label, place) = (row.cell(self.columns[1]), row.place(self.columns[1]));
            let found = classes
                .binary_search_by_key(&rank(label), |class| rank(class))
                .map(|number| number as u32);
            found.map_err(|_| {
                anyhow!(
                    "{}: {place}: the training table has no label {label:?}",
                    self.path.display()
                )
            })
        };
        self.rows.iter().map(number).collect()
    }

    pub fn examples(self, labels: Vec<u32>, tokenizer: &Tokenizer) -> Result<Vec<Example>> {
        let (mut all, mut cut) = (Vec::new(), Vec::new());
        for (row, label) in self.rows.iter().zip(labels) {
            let tokens = tokenizer
                .encode(row.cell(self.columns[0]))
                .with_context(|| format!("{}: line {}", self.path.display(), row.line))?;
            cut.extend(tokens.cut.then_some((row.line, tokens.ids.len())));
            all.push(Example { ids: tokens.ids, label });
        }
        if let Some((line, len)) = cut.first() {
            support::note!(
                "{}: cut {} texts to {len} tokens; the first is on line {line}",
                self.path.display(),
                cut.len()
            );
        }
        Ok(all)
    }
}

fn rank(label: &str) -> (Option<i64>, &str) {
    (label.parse().ok(), label)
}

fn parse(bytes: Vec<u8>) -> Result<(Vec<Row>, [usize; 2])> {
    let find = |row: &Row| {
        COLUMNS.map(|names| row.cells().position(|cell| names.contains(&&*cell.to_lowercase())))
    };
    let (separators, is_header) = (b",;\t|", |row: &Row| find(row).iter().all(Option::is_some));
    let Some(Table { mut rows, .. }) = Table::read(bytes.clone(), separators, is_header)? else {
        let first = Table::read(bytes, separators, |_| true)?
            .and_then(|table| table.rows.into_iter().next());
        let first = first.context("it has no rows")?;
        let (missing, cells) = (
            COLUMNS[usize::from(find(&first)[0].is_some())],
            Vec::from_iter(first.cells().take(8)),
        );
        bail!(
            "line {}: the header has no column named {}, only {cells:?}",
            first.line,
            missing.join(" or ")
        );
    };
    let header = rows
        .drain(..=rows.iter().position(is_header).unwrap_or(0))
        .next_back()
        .context("it has no rows")?;
    let columns = find(&header).map(Option::unwrap_or_default);
    ensure!(!rows.is_empty(), "line {}: no rows follow the header", header.line);
    for row in &rows {
        let (own, most) = (row.width(), header.cells().len());
        ensure!(
            own <= most,
            "line {}: it has {own} cells and the header {most}: put a text that has a separator in quotes",
            row.line
        );
        for (column, what) in columns.into_iter().zip(["text", "label"]) {
            ensure!(!row.cell(column).is_empty(), "{}: the {what} is empty", row.place(column));
        }
    }
    Ok((rows, columns))
}

/// Splits a step's texts into the fewest micro-batches of up to `batch`, with about as many tokens in each, so that no rank
/// waits long for another.
pub fn micro_batches<'a>(examples: &[&'a Example], batch: usize) -> Vec<Vec<&'a Example>> {
    let mut parts = vec![Vec::new(); examples.len().div_ceil(batch)];
    let mut lightest = BinaryHeap::from_iter((0..parts.len()).map(|part| Reverse((0, part))));
    let mut longest_first = Vec::from_iter(0..examples.len());
    longest_first.sort_by_key(|&place| Reverse(examples[place].ids.len()));
    for place in longest_first {
        let Reverse((tokens, part)) = lightest.pop().expect("the parts have room for every text");
        parts[part].push(place);
        if parts[part].len() < batch {
            lightest.push(Reverse((tokens + examples[place].ids.len(), part)));
        }
    }
    parts.iter_mut().for_each(|places| places.sort_unstable());
    parts.iter().map(|places| places.iter().map(|&place| examples[place]).collect()).collect()
}

/// What tells one set of texts from another.
pub fn fingerprint(examples: &[Example], classes: &[String]) -> String {
    let mut hasher = XxHash3_128::new();
    hasher.write(classes.join("\0").as_bytes());
    for Example { ids, label } in examples {
        [*label, ids.len() as u32]
            .iter()
            .chain(ids)
            .for_each(|number| hasher.write(&number.to_le_bytes()));
    }
    format!("{} rows, {:032x}", examples.len(), hasher.finish_128())
}
