//! Text from a language model in a GGUF file, or from SmolLM2-135M-Instruct unless told otherwise.

#![forbid(unsafe_code)]

mod job;
mod measure;
mod talk;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, builder::RangedU64ValueParser};
use generate::checkpoint::Checkpoint;
use generate::sampler::Sampling;
use support::{DeviceName, progress};
use tensor_core::Cpu;

use job::Job;
use talk::Talk;

/// Answers prompts with a language model, or chats if there are none.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// A llama, qwen2 or qwen3 model [default: download SmolLM2-135M-Instruct once]
    #[arg(long, value_name = "FILE.gguf")]
    model: Option<PathBuf>,
    /// Where the model runs
    #[arg(long, value_name = "cpu|cuda:N", default_value = "cpu")]
    device: DeviceName,
    /// Threads on the CPU [default: OMP_NUM_THREADS, or one for each core]
    #[arg(long, value_name = "N", value_parser = count(4096))]
    threads: Option<usize>,
    /// Sequences that run together [default: up to 8 prompts, or 1 with --bench]
    #[arg(long, value_name = "N", value_parser = count(1024))]
    parallel: Option<usize>,
    /// The most tokens of a prompt and its answer [default: what the prompts need, or 4096 in a chat]
    #[arg(long, value_name = "N", value_parser = count(1 << 31))]
    context: Option<usize>,
    /// The most tokens of an answer
    #[arg(long, value_name = "N", default_value = "512", value_parser = count(1 << 31))]
    tokens: usize,
    /// What the logits are divided by; 0 always takes the likeliest token
    #[arg(long, value_name = "T", default_value = "0.7", value_parser = up_to(f64::MAX))]
    temperature: f64,
    /// Draw from this many of the likeliest tokens; 0 for all
    #[arg(long, value_name = "K", default_value = "40")]
    top_k: usize,
    /// Draw from the likeliest tokens that have this share of the probability
    #[arg(long, value_name = "P", default_value = "0.95", value_parser = up_to(1.0))]
    top_p: f64,
    /// The seed of the draws
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// A system message for the chat template
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Continue each prompt as it is, with no chat template
    #[arg(long, requires = "prompt")]
    raw: bool,
    /// Print each prompt's token ids, and run nothing
    #[arg(long, requires = "prompt")]
    tokenize: bool,
    /// Time reading P tokens and then decoding G, for each sequence
    #[arg(long, value_name = "P,G", value_parser = measure::two_counts, conflicts_with_all = ["prompt", "logits"])]
    bench: Option<[usize; 2]>,
    /// With --bench, also print the time of each op in the last step of each kind
    #[arg(long, requires = "bench")]
    profile: bool,
    /// Save the logits at each position of a list of token ids
    #[arg(long, num_args = 2, value_names = ["IDS.npy", "OUT.npy"], conflicts_with = "prompt", action = clap::ArgAction::Set)]
    logits: Option<Vec<PathBuf>>,
    /// The prompts [default: chat, with each line of standard input as a turn]
    prompt: Vec<String>,
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn up_to(most: f64) -> impl Fn(&str) -> Result<f64> + Clone {
    move |text| {
        let number: f64 = text.parse()?;
        ensure!(number.is_finite() && number >= 0.0, "it must be finite, and not negative");
        ensure!(number <= most, "it must be at most {most}");
        Ok(number)
    }
}

fn main() -> ExitCode {
    let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match run(&Arguments::parse()) {
        // The reader has seen enough, as `head` has.
        Err(error) if error.downcast_ref().is_some_and(is_closed) => ExitCode::SUCCESS,
        outcome => progress::finish(outcome),
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { parallel, context, tokens, temperature, top_k, top_p, seed, raw, .. } =
        *arguments;
    let device = match (arguments.device, arguments.threads) {
        (DeviceName::Cuda(ordinal), threads) => {
            ensure!(
                threads.is_none(),
                "--threads is for the CPU, and cannot be used with --device cuda:{ordinal}"
            );
            tensor_cuda::device(ordinal)?
        }
        (DeviceName::Cpu, threads) => {
            threads.into_iter().fold(Cpu::builder(), |cpu, n| cpu.threads(n)).build()?
        }
    };
    let opened = Instant::now();
    let checkpoint =
        arguments.model.as_deref().map_or_else(Checkpoint::download, Checkpoint::open)?;
    let job = Job::new(checkpoint, device, context)?;
    if let Some(counts) = arguments.bench {
        return measure::bench(&job, counts, parallel.unwrap_or(1), opened, arguments.profile);
    }
    if let Some([ids, out]) = arguments.logits.as_deref() {
        return measure::logits(&job, ids, out);
    }
    let sampling = Sampling { temperature, top_k, top_p };
    let template = if raw { None } else { job.checkpoint.template()? };
    let talk =
        Talk { job: &job, template, system: arguments.system.as_deref(), sampling, tokens, seed };
    match &arguments.prompt[..] {
        [] => talk.chat(),
        prompts if arguments.tokenize => talk.print_tokens(prompts),
        prompts => talk.answer(prompts, parallel.unwrap_or(8)),
    }
}
