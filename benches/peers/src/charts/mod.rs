//! The results as charts and as a table, for the docs.

pub mod memory;
pub mod speed;
mod svg;
pub mod table;

use std::collections::BTreeSet;

use crate::report::Row;

/// A case's name, and its row on each thread count.
type Case<'a> = (&'a str, Vec<Option<&'a Row>>);

/// The thread counts in ascending order, and the cases in the order of the rows.
fn by_case(rows: &[Row]) -> (Vec<usize>, Vec<Case<'_>>) {
    let threads = Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|row| row.threads)));
    let mut seen = BTreeSet::new();
    let names = rows.iter().map(|row| &row.case[..]).filter(|name| seen.insert(*name));
    let find = |name, threads| rows.iter().find(|row| row.case == name && row.threads == threads);
    let cases = names.map(|name| (name, threads.iter().map(|&count| find(name, count)).collect()));
    let cases = cases.collect();
    (threads, cases)
}

fn threads_label(threads: usize) -> String {
    format!("{threads} thread{}", if threads == 1 { "" } else { "s" })
}
