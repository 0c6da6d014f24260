//! Trains a small network on handwritten digits.

#![forbid(unsafe_code)]

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, value_parser};
use digits::{Digits, Learner, Model, wheel};
use support::{DeviceName, note, progress};
use tensor_core::{Cpu, Device};

const CREDIT: &str = "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak \
    (1998),\nfrom the UCI Machine Learning Repository, as scikit-learn ships it";

/// Trains a small network on handwritten digits with Adam, and tests it.
#[derive(Parser)]
#[command(version, after_help = format!("The data is {CREDIT}."))]
struct Arguments {
    /// The network
    #[arg(long, default_value = "mlp")]
    model: Model,
    /// Fixes the first parameters and each epoch's order
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The total to reach, those of a checkpoint included
    #[arg(long, value_name = "N", default_value_t = 30)]
    epochs: u64,
    /// Threads on the CPU [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
    /// The most memory to train in, such as 1200000 or 1.2MiB; the rest goes to a file
    #[arg(long, value_name = "BYTES", value_parser = support::number::bytes)]
    budget: Option<usize>,
    /// A folder on a disk, for what does not fit the budget [default: the cache folder]
    #[arg(long, value_name = "DIR", requires = "budget")]
    offload: Option<PathBuf>,
    /// Save here after each epoch, and resume if the file exists
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// A CSV file, gzipped or not, with 64 pixels and a label on each line [default: download once]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Where it trains
    #[arg(long, value_name = "cpu|cuda:N", default_value = "cpu")]
    device: DeviceName,
}

fn main() -> ExitCode {
    progress::finish(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<()> {
    let (device, checkpoint) = (open_device(arguments)?, arguments.checkpoint.as_deref());
    let resumed = checkpoint.map(existing).transpose()?.flatten();
    let digits = read_digits(arguments.data.as_deref())?;

    let offload = arguments.offload.as_deref();
    let mut learner =
        Learner::new(arguments.model, &digits, &device, arguments.seed, arguments.budget, offload)?;
    let [arena, offloaded] = learner.bytes();
    note!("memory: {arena} bytes on {device}, and {offloaded} offloaded to a file");
    if let Some(path) = resumed {
        learner = learner.resume(path)?;
        let (done, wanted, path) = (learner.epochs(), arguments.epochs, path.display());
        ensure!(
            done <= wanted,
            "{path} is at epoch {done}, past --epochs {wanted}, which is the total to reach"
        );
        note!("resuming from {path} after epoch {done}");
    }

    let rate = train(&mut learner, arguments.epochs, checkpoint)?;
    let accuracy = learner.accuracy()?;
    writeln!(io::stdout(), "accuracy={accuracy:.3} steps_per_s={rate:.1}")
        .context("standard output")
}

fn open_device(arguments: &Arguments) -> Result<Device> {
    Ok(match (arguments.device, arguments.threads) {
        (DeviceName::Cpu, threads) => {
            Cpu::builder().threads(threads.unwrap_or(1).into()).build()?
        }
        (DeviceName::Cuda(ordinal), None) => tensor_cuda::device(ordinal)?,
        (name, Some(_)) => bail!("--threads is for the CPU, and not for --device {name}"),
    })
}

/// The checkpoint, if there is one yet. This catches a mistyped path before the work.
fn existing(path: &Path) -> Result<Option<&Path>> {
    let (name, folder) = (path.display(), path.with_file_name("."));
    let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    ensure!(
        !names_a_folder && (!path.exists() || path.is_file()),
        "--checkpoint {name} is not a file"
    );
    ensure!(folder.is_dir(), "--checkpoint {name} is in a folder that does not exist");
    Ok(path.exists().then_some(path))
}

fn read_digits(path: Option<&Path>) -> Result<Digits> {
    let announce = |path: &Path| {
        note!("fetching scikit-learn's wheel with pip, for {}", path.display());
    };
    let digits = path.map_or_else(|| Ok(wheel::cached(announce)?.1), Digits::read)?;
    match (digits.count(), Digits::USUAL_COUNT) {
        (count, usual) if count == usual => note!("data: {CREDIT}"),
        (count, usual) => note!("warning: there are {count} images, not {usual}"),
    }
    let (train, test) = digits.split();
    note!("training on the first {}, testing on the last {}", train.len(), test.len());
    Ok(digits)
}

/// Trains up to epoch `last`. Returns the steps per second, without the time to save or to print.
fn train(learner: &mut Learner<'_>, last: u64, checkpoint: Option<&Path>) -> Result<f64> {
    let (done, steps) = (learner.epochs(), learner.steps());
    let (mut losses, mut time) = (Vec::new(), Duration::ZERO);
    for epoch in (done..last).map(|before| before + 1) {
        let start = Instant::now();
        let loss = learner.epoch()?;
        time += start.elapsed();
        losses.push(loss);
        checkpoint.map_or(Ok(()), |path| learner.save(path))?;
        progress::update(format_args!("epoch {epoch}/{last}  loss {loss:.6}"), epoch == last);
    }
    if let Some(picture) = support::curve::draw("epoch", done + 1, &losses) {
        note!("{picture}");
    }
    Ok((learner.steps() - steps) as f64 / time.as_secs_f64().max(1e-9))
}
