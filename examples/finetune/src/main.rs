//! Fine-tunes a BERT encoder to classify texts, all-MiniLM-L6-v2 unless told otherwise.

#![forbid(unsafe_code)]

mod data;
mod export;
mod learner;
mod model;
mod paths;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, builder::RangedU64ValueParser};
use embed::Config;
use embed::files::{CONFIG, ModelFiles, TOKENIZER};
use embed::tokens::Tokenizer;
use support::{DeviceName, curve, memory, note, number, progress};
use tensor_core::{Cpu, Device};

use data::Texts;
use learner::{Learner, Recipe, Task};

/// Trains all-MiniLM-L6-v2, or another BERT encoder, to classify texts.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// A table to learn from, with the columns text and category (or label)
    #[arg(long, value_name = "A.csv")]
    train: PathBuf,
    /// A table to measure the accuracy on
    #[arg(long, value_name = "B.csv")]
    test: PathBuf,
    /// A folder with config.json, tokenizer.json and model.safetensors [default: download once]
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// The passes over the table to reach, those of a checkpoint included
    #[arg(long, value_name = "N", default_value = "3", conflicts_with = "steps")]
    epochs: u64,
    /// The steps to reach, in place of --epochs
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    #[command(flatten)]
    recipe: Recipe,
    /// The most memory for the weights and their training, such as 64MiB; the rest goes to a file in the cache folder
    #[arg(long, value_name = "BYTES", value_parser = number::bytes)]
    budget: Option<usize>,
    /// Save here after each epoch and at the end, and resume if the file exists
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Export the model to this folder, for `transformers`
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Save the logits of the test table's rows, for NumPy
    #[arg(long, value_name = "FILE.npy")]
    logits: Option<PathBuf>,
    /// Threads on the CPU [default: one for each core]
    #[arg(long, value_name = "N", value_parser = count())]
    threads: Option<usize>,
    /// Where it trains
    #[arg(long, value_name = "cpu|cuda:N", default_value = "cpu")]
    device: DeviceName,
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=4096)
}

fn main() -> ExitCode {
    progress::finish(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<()> {
    let (device, checkpoint) = (arguments.device()?, arguments.checkpoint.as_deref());
    let (train, test) = (Texts::read(&arguments.train)?, Texts::read(&arguments.test)?);
    let classes = train.classes()?;
    let labels = (train.labels(&classes)?, test.labels(&classes)?);
    let files = ModelFiles::find(arguments.model.as_deref())?;
    let config = files.read(CONFIG, Config::read)?;
    arguments.check_paths(&files.folder)?;
    // The tokenizer is gone before the weights come, so that the two do not add up.
    let tokenizer = files.read(TOKENIZER, |path| Tokenizer::read(path, &config))?;
    let task = Task {
        train: train.examples(labels.0, &tokenizer)?,
        test: test.examples(labels.1, &tokenizer)?,
        classes,
    };
    drop(tokenizer);

    let mut learner =
        Learner::new(&files, config, &task, arguments.recipe, arguments.budget, &device)?;
    checkpoint.map_or(Ok(()), |path| learner.resume(path, &files.folder.join(CONFIG)))?;
    let (first, total) = (
        learner.trainer.steps(),
        arguments.steps.unwrap_or(arguments.epochs.saturating_mul(learner.steps_in_epoch())),
    );
    let (losses, time) = learner.train(total, checkpoint)?;
    curve::draw("step", first + 1, &losses).inspect(|picture| note!("{picture}"));
    if let Some(folder) = &arguments.out {
        export::write(&mut learner.trainer, &task.classes, &files.folder, folder)?;
    }

    let (accuracy, rate) = (
        learner.test(arguments.logits.as_deref())?,
        if losses.is_empty() { 0.0 } else { losses.len() as f64 / time.as_secs_f64() },
    );
    let peak = memory::peak_rss().map_or(f64::NAN, |bytes| bytes as f64 / f64::from(1 << 20));
    writeln!(io::stdout(), "accuracy={accuracy:.3} steps_per_s={rate:.3} peak_rss_mib={peak:.1}")
        .context("standard output")
}

impl Arguments {
    fn check_paths(&self, model: &Path) -> Result<()> {
        let mut inputs = vec![("--train", self.train.clone()), ("--test", self.test.clone())];
        inputs.extend(export::files(model).map(|path| ("--model", path)));
        let mut outputs = Vec::new();
        if let Some(folder) = &self.out {
            fs::create_dir_all(folder).with_context(|| format!("--out: {}", folder.display()))?;
            outputs.extend(export::files(folder).map(|path| ("--out", path)));
        }
        outputs.extend(self.checkpoint.clone().map(|path| ("--checkpoint", path)));
        outputs.extend(self.logits.clone().map(|path| ("--logits", path)));
        paths::check(inputs, outputs)
    }

    fn device(&self) -> Result<Device> {
        match (self.device, self.threads) {
            (DeviceName::Cpu, None) => Ok(Device::cpu()),
            (DeviceName::Cpu, Some(threads)) => Ok(Cpu::builder().threads(threads).build()?),
            (DeviceName::Cuda(ordinal), threads) => {
                ensure!(
                    threads.is_none(),
                    "--threads is for the CPU, and cannot be used with --device cuda:{ordinal}"
                );
                Ok(tensor_cuda::device(ordinal)?)
            }
        }
    }
}
