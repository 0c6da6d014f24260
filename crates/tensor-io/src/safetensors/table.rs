//! A map from text to text that takes little more memory than its text, however short the keys are.

use std::cmp::Reverse;

/// Its text is under 4 GiB, since it comes from an index.
#[derive(Default)]
pub(super) struct Table {
    text: String,
    rows: Vec<Row>,
}

/// A key and then its value, as places in the table's text.
#[derive(Clone, Copy)]
struct Row {
    key_start: u32,
    value_start: u32,
    end: u32,
}

impl Row {
    fn key(self, text: &str) -> &str {
        &text[self.key_start as usize..self.value_start as usize]
    }

    fn value(self, text: &str) -> &str {
        &text[self.value_start as usize..self.end as usize]
    }
}

impl Table {
    pub(super) fn push(&mut self, key: &str, value: &str) {
        let key_start = self.text.len() as u32;
        self.text.extend([key, value]);
        let value_start = key_start + key.len() as u32;
        self.rows.push(Row { key_start, value_start, end: self.text.len() as u32 });
    }

    /// Makes it ready to be read. Of the rows with one key the last counts, as in Python.
    pub(super) fn sort(&mut self) {
        let Table { text, rows } = self;
        rows.sort_unstable_by_key(|row| (row.key(text), Reverse(row.key_start)));
        rows.dedup_by_key(|row| row.key(text));
        rows.shrink_to_fit();
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        let at = self.rows.binary_search_by_key(&key, |row| row.key(&self.text)).ok()?;
        Some(self.rows[at].value(&self.text))
    }

    /// The keys that have this value, sorted.
    pub(super) fn keys_with<'a>(&'a self, value: &'a str) -> impl Iterator<Item = &'a str> {
        let rows = self.rows.iter().filter(move |row| row.value(&self.text) == value);
        rows.map(|row| row.key(&self.text))
    }

    /// Each value once, sorted, with the number of its keys.
    pub(super) fn values(&self) -> impl Iterator<Item = (&str, usize)> {
        let mut rows = self.rows.clone();
        rows.sort_unstable_by_key(|row| row.value(&self.text));
        let mut values = rows.into_iter().map(|row| row.value(&self.text)).peekable();
        std::iter::from_fn(move || {
            let value = values.next()?;
            Some((value, 1 + std::iter::from_fn(|| values.next_if_eq(&value)).count()))
        })
    }
}
