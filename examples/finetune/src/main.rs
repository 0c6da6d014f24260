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
use tensor_core::{Cpu, Device, Error, ErrorKind, View};
use tensor_dist::World;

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
    /// Threads on the CPU for each rank [default: the cores, shared among the ranks]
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
    let world = match World::init() {
        Ok(world) => world,
        Err(error) => return progress::finish(Err(error)),
    };
    if world.rank() > 0 {
        progress::silence();
    }
    let parsed = Arguments::try_parse();
    let usage = parsed.as_ref().err().map(|error| ("the usage message", error.to_string()));
    let outcome = match (world.check_same(usage), parsed) {
        (Err(error), _) => Err(error),
        (_, Err(usage)) => {
            _ = (world.rank() == 0).then(|| usage.print());
            return ExitCode::from(usage.exit_code() as u8);
        }
        (_, Ok(arguments)) => world.together(|| {
            run(&arguments, &world)
                .map_err(|error| Error::new(ErrorKind::InvalidArgument, format!("{error:#}")))
        }),
    };
    // The other ranks wait for this in dropping the world. The launcher would end the job as soon as one of them had failed.
    progress::finish(outcome)
}

fn run(arguments: &Arguments, world: &World) -> Result<()> {
    let (is_first, checkpoint) = (world.rank() == 0, arguments.checkpoint.as_deref());
    let device = arguments.device(world.cpu()?)?;
    let (train, test) = (Texts::read(&arguments.train)?, Texts::read(&arguments.test)?);
    let classes = train.classes()?;
    let labels = (train.labels(&classes)?, test.labels(&classes)?);
    let files = ModelFiles::find(arguments.model.as_deref())?;
    let config = files.read(CONFIG, Config::read)?;
    if is_first {
        arguments.check_paths(&files.folder)?;
    }
    // The tokenizer is gone before the weights come, so that the two do not add up.
    let tokenizer = files.read(TOKENIZER, |path| Tokenizer::read(path, &config))?;
    let task = Task {
        train: train.examples(labels.0, &tokenizer)?,
        test: test.examples(labels.1, &tokenizer)?,
        classes,
    };
    drop(tokenizer);
    let identity = arguments.recipe.identity(&task, &files.folder.join(CONFIG))?;
    world.check_same(identity.iter().cloned().chain(arguments.facts(&task)))?;

    let mut learner =
        Learner::new(&files, config, &task, arguments.recipe, arguments.budget, (&device, world))?;
    checkpoint.map_or(Ok(()), |path| learner.resume(path, identity))?;
    let (first, total) = (
        learner.trainer.steps(),
        arguments.steps.unwrap_or(arguments.epochs.saturating_mul(learner.steps_in_epoch())),
    );
    let (losses, time) = learner.train(total, checkpoint)?;
    curve::draw("step", first + 1, &losses).inspect(|picture| note!("{picture}"));
    if let Some(folder) = arguments.out.as_ref().filter(|_| is_first) {
        export::write(&mut learner.trainer, &task.classes, &files.folder, folder)?;
    }

    let (accuracy, rate) = (
        learner.test(arguments.logits.as_deref())?,
        if losses.is_empty() { 0.0 } else { losses.len() as f64 / time.as_secs_f64() },
    );
    let own = memory::peak_rss().map_or(f64::NAN, |bytes| bytes as f64 / f64::from(1 << 20));
    let peak = world.all_gather(View::from_slice([1], &[own])?)?.iter()?.fold(own, f64::max);
    if is_first {
        writeln!(
            io::stdout(),
            "accuracy={accuracy:.3} steps_per_s={rate:.3} peak_rss_mib={peak:.1}"
        )
        .context("standard output")?;
    }
    Ok(())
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

    /// What the ranks must agree on, besides what a checkpoint must. Their paths and their threads may differ.
    fn facts(&self, task: &Task) -> [(&'static str, String); 7] {
        let is_set = |path: &Option<PathBuf>| if path.is_some() { "set" } else { "unset" }.into();
        let number = |number: Option<u64>| number.map_or("unset".into(), |x| x.to_string());
        let checkpoint = match &self.checkpoint {
            None => "unset",
            Some(path) if path.exists() => "a file",
            Some(_) => "no file yet",
        };
        [
            ("--test", data::fingerprint(&task.test, &task.classes)),
            ("--epochs", self.epochs.to_string()),
            ("--steps", number(self.steps)),
            ("--budget", number(self.budget.map(|bytes| bytes as u64))),
            ("--checkpoint", checkpoint.into()),
            ("--out", is_set(&self.out)),
            ("--logits", is_set(&self.logits)),
        ]
    }

    fn device(&self, default: Device) -> Result<Device> {
        match (self.device, self.threads) {
            (DeviceName::Cpu, None) => Ok(default),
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
