//! Plans the buffers of a CSV file into one arena, and writes the rows again with their offsets.
//!
//! ```sh
//! cargo run --release -p tensor-pool --example plan -- IN.csv [--capacity BYTES] [--out OUT.csv] [--svg OUT.svg]
//! ```

mod problem;
#[cfg(test)]
mod tests;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tensor_pool::{Placement, Search};

use problem::Problem;

/// Places buffers in one arena, so that those which are live together do not overlap.
#[derive(Debug, Parser)]
struct Args {
    /// A table with the columns id, lower, upper and size. A buffer is live for lower <= step < upper
    #[arg(value_name = "IN.csv")]
    input: PathBuf,
    /// The size to fit, such as 1048576 or 1MiB. Without it, the goal is the lower bound
    #[arg(long, value_name = "BYTES", value_parser = support::number::bytes)]
    capacity: Option<usize>,
    /// Where to write the rows with their offsets, instead of to standard output
    #[arg(long, value_name = "OUT.csv")]
    out: Option<PathBuf>,
    /// Where to draw the plan
    #[arg(long, value_name = "OUT.svg")]
    svg: Option<PathBuf>,
}

fn main() -> ExitCode {
    ExitCode::from(status(&Args::parse(), &mut io::stdout(), &mut io::stderr()))
}

fn status(args: &Args, stdout: &mut dyn Write, stderr: &mut dyn Write) -> u8 {
    let Err(error) = run(args, stdout, stderr) else { return 0 };
    _ = writeln!(stderr, "error: {error:#}");
    1
}

fn run(args: &Args, stdout: &mut dyn Write, stderr: &mut dyn Write) -> Result<()> {
    let files = [("the input", Some(&args.input)), ("--out", args.out.as_ref())];
    let files = files.into_iter().chain([("--svg", args.svg.as_ref())]);
    let files = Vec::from_iter(files.filter_map(|(role, path)| Some((role, path?))));
    for (index, (role, path)) in files.iter().enumerate() {
        for (earlier, other) in &files[..index] {
            let name = path.display();
            ensure!(!is_same(path, other), "{role} {name} would overwrite {earlier}");
        }
    }

    let name = args.input.display();
    let bytes = fs::read(&args.input).with_context(|| format!("cannot read {name}"))?;
    let problem = Problem::read(bytes).with_context(|| name.to_string())?;
    let placement = Placement::new(problem.blocks.clone(), &Search::default(), args.capacity)?;

    let table = problem.to_csv(placement.offsets())?;
    match &args.out {
        Some(path) => save(path, &table)?,
        None => stdout.write_all(&table).context("cannot write to standard output")?,
    }
    if let Some(path) = &args.svg {
        save(path, placement.to_svg(|row| problem.id(row)).as_bytes())?;
    }
    let summary = format!(
        "{} buffers: {} bytes, lower bound {}, without reuse {}\n",
        problem.blocks.len(),
        placement.bytes(),
        placement.lower_bound(),
        placement.bytes_without_reuse()
    );
    // The table has standard output to itself.
    match args.out {
        Some(_) => stdout.write_all(summary.as_bytes())?,
        None => stderr.write_all(summary.as_bytes())?,
    }
    Ok(args.capacity.map_or(Ok(()), |capacity| placement.check_fits(capacity))?)
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    tensor_io::save_bytes(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}

/// Whether two paths are one regular file, through any kind of link, or will be once it is written.
fn is_same(a: &Path, b: &Path) -> bool {
    if a.exists() || b.exists() {
        return a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false);
    }
    let resolved = |path: &Path| {
        Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    resolved(a).is_some_and(|a| Some(a) == resolved(b))
}
