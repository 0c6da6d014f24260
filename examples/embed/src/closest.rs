//! Shows which texts are closest.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use support::note;
use tensor_blas::matmul;
use tensor_core::{Device, Tensor};

/// Rows of the table of similarities that exist at once, so that memory grows with the number of
/// texts and not with its square.
const BLOCK: usize = 64;
const SHOWN_CHARS: usize = 72;

/// Prints each text, and under it the closest other one with their cosine similarity.
pub fn show(texts: &[&str], mut embeddings: Tensor<f32>, device: &Device) -> Result<()> {
    if texts.len() == 1 {
        note!("one text has no closest: give more, or save its embedding with --out");
        return Ok(());
    }
    // Not every model gives rows of length 1, and only the products of those are cosines.
    let width = embeddings.shape()[1];
    embeddings.as_mut_slice()?.chunks_mut(width).for_each(embed::normalise);
    let closest = find(&embeddings, device)?;
    match print(texts, &closest) {
        // The reader has seen enough, as `head` has.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write to standard output"),
    }
}

/// For each row, the first of the closest other rows and its similarity.
fn find(embeddings: &Tensor<f32>, device: &Device) -> Result<Vec<(usize, f32)>> {
    let count = embeddings.shape()[0];
    let mut closest = Vec::with_capacity(count);
    for block in embeddings.view().on(device)?.chunks(0, BLOCK)? {
        for row in matmul(block, embeddings.t())?.as_slice()?.chunks(count) {
            let own = closest.len();
            let others = row.iter().copied().enumerate().filter(|&(other, _)| other != own);
            closest.extend(others.reduce(|best, next| if next.1 > best.1 { next } else { best }));
        }
    }
    Ok(closest)
}

fn print(texts: &[&str], closest: &[(usize, f32)]) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let width = texts.len().to_string().len();
    for (index, &(other, similarity)) in closest.iter().enumerate() {
        writeln!(out, "{:width$}: {}", index + 1, excerpt(texts[index]))?;
        writeln!(
            out,
            "{:width$}  {similarity:.3} to {}: {}",
            "",
            other + 1,
            excerpt(texts[other])
        )?;
    }
    out.flush()
}

/// The start of a text, with nothing that would move a terminal's cursor.
fn excerpt(text: &str) -> String {
    if text.is_empty() {
        return "(empty)".into();
    }
    let mut chars = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let start: String = chars.by_ref().take(SHOWN_CHARS).collect();
    start + chars.next().map_or("", |_| "...")
}
