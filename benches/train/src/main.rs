//! Times training beside PyTorch, and checks its results and its memory.

#![forbid(unsafe_code)]

mod encoder;
mod finetune;
mod model;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand, ValueEnum, value_parser};

use support::runs::{Run, Runs, race};

const DIGITS_EPOCHS: &str = "--epochs=100";
const ENCODER_STEPS: usize = 4;
const BUDGET_MIB: f64 = 200.0;
const MOST_RSS_MIB: f64 = 420.0;
/// What a process may hold beyond its plan.
const SLACK_MIB: f64 = 24.0;
const MOST_LOSS_DIFFERENCE: f64 = 1e-4;

/// Times training beside PyTorch, and checks its results and its memory. It needs Linux.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench --train", args_conflicts_with_subcommands = true)]
struct Arguments {
    /// A Python that has PyTorch and NumPy [default: install conda-forge's pytorch-cpu]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Fresh processes for each side of each race
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// The encoder's thread counts
    #[arg(long, value_name = "N,..", value_delimiter = ',', default_value = "1,2")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    threads: Vec<u16>,
    /// Run one of the two races
    #[arg(long)]
    only: Option<Race>,
    /// A folder on a disk, to offload to [default: this program's]
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(subcommand)]
    alone: Option<Alone>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Race {
    Digits,
    Encoder,
}

#[derive(Subcommand)]
enum Alone {
    Encoder(encoder::Encoder),
    Finetune(finetune::Finetune),
}

struct Bench {
    /// `None` if PyTorch is missing.
    python: Option<PathBuf>,
    rounds: usize,
    /// The limits that were broken. Speed depends on the machine, and is not judged.
    faults: Vec<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    match arguments.alone {
        Some(Alone::Encoder(encoder)) => return encoder.run(),
        Some(Alone::Finetune(finetune)) => return finetune.run(),
        None => {}
    }
    let mut bench =
        Bench { python: arguments.python, rounds: arguments.rounds.into(), faults: Vec::new() };
    match bench.torch("about", 1) {
        Some(mut about) => println!("PyTorch {}", Run::of(&mut about)?.word("version")?),
        None => println!("PyTorch: missing, so ours runs alone"),
    }
    println!("Rates are medians of {} rounds. A ratio above 1 is in our favour.", bench.rounds);
    if arguments.only != Some(Race::Encoder) {
        bench.digits("mlp", 0.9)?;
        bench.digits("cnn", 0.95)?;
    }
    if arguments.only != Some(Race::Digits) {
        let folder = arguments.folder.unwrap_or(env::current_exe()?.with_file_name(""));
        let folder = tempfile::tempdir_in(folder)?;
        encoder::export(folder.path(), ENCODER_STEPS)?;
        arguments.threads.iter().try_for_each(|&threads| bench.encoder(folder.path(), threads))?;
    }
    bench.finish()
}

fn threads_of(mut command: Command, threads: u16) -> Command {
    // PyTorch's BLAS may have threads of its own, which `set_num_threads` does not reach.
    let names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];
    command.envs(names.map(|name| (name, threads.to_string())));
    command.arg(format!("--threads={threads}"));
    command
}

fn print_line(what: &str, figures: impl AsRef<str>) {
    println!("  {what:<40}{}", figures.as_ref());
}

fn median(runs: &Runs, name: &str, decimals: usize) -> Result<String> {
    Ok(runs.spread(name)?.map_or("-".into(), |spread| format!("{:.decimals$}", spread.median)))
}

fn print_race(ours: &Runs, peer: &Runs, decimals: usize, target: f64) -> Result<()> {
    let [our_rate, rate] = [ours, peer].map(|runs| median(runs, "steps_per_s", decimals));
    print_line("steps/s", format!("{}, PyTorch {}", our_rate?, rate?));
    if let Some(ratio) = ours.ratio_to(peer, "steps_per_s")? {
        print_line("ratio (range)", format!("{ratio}, target {target}"));
    }
    Ok(())
}

impl Bench {
    fn torch(&self, what: &str, threads: u16) -> Option<Command> {
        let mut command = Command::new(self.python.as_ref()?);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("torch_train.py")).arg(what);
        Some(threads_of(command, threads))
    }

    fn finish(self) -> Result<()> {
        ensure!(self.faults.is_empty(), "{}", self.faults.join("\n"));
        Ok(())
    }

    /// Prints the greatest of `values`, and notes a fault if it is over `limit` or is NaN.
    fn limit(&mut self, what: &str, values: impl IntoIterator<Item = f64>, limit: f64) {
        let Some(most) = values.into_iter().map(f64::abs).max_by(f64::total_cmp) else { return };
        let figures = match limit {
            1.0.. => format!("{most:.1}, limit {limit}"),
            _ => format!("{most:.1e}, limit {limit:e}"),
        };
        if most.is_nan() || most > limit {
            self.faults.push(format!("{what}: {figures}"));
        }
        print_line(what, figures);
    }

    fn digits(&mut self, model: &str, least: f64) -> Result<()> {
        println!("\ndigits --model {model}, on 1 thread");
        let (data, _) = digits::wheel::cached(|path| println!("fetching {}", path.display()))?;
        let program = format!("digits{}", env::consts::EXE_SUFFIX);
        let ours = Command::new(env::current_exe()?.with_file_name(program));
        let mut commands = [Some(ours), self.torch("digits", 1)];
        for command in commands.iter_mut().flatten() {
            command.args([DIGITS_EPOCHS, "--model", model, "--data"]).arg(&data);
        }
        let [ours, peer] = race(commands, self.rounds)?;
        print_race(&ours, &peer, 0, 1.5)?;
        let [our_accuracy, accuracy] = [&ours, &peer].map(|runs| median(runs, "accuracy", 3));
        print_line("accuracy", format!("{}, PyTorch {}", our_accuracy?, accuracy?));
        if ours.all("accuracy")?.iter().any(|&accuracy| accuracy < least) {
            self.faults.push(format!("the {model}'s accuracy on the digits is below {least}"));
        }
        Ok(())
    }

    fn encoder(&mut self, folder: &Path, threads: u16) -> Result<()> {
        println!("\nthe encoder, on {threads} thread{}", if threads == 1 { "" } else { "s" });
        let ours = |budget: Option<f64>| {
            let mut command = Command::new(env::current_exe()?);
            command.arg("encoder").arg(format!("--threads={threads}"));
            command.args(budget.map(|mib| format!("--budget={mib}MiB")));
            anyhow::Ok(Some(command))
        };
        let mut commands = [ours(None)?, self.torch("encoder", threads), ours(Some(BUDGET_MIB))?];
        for command in commands.iter_mut().flatten() {
            command.arg(format!("--steps={ENCODER_STEPS}")).arg("--folder").arg(folder);
        }
        let [ours, peer, offloaded] = race(commands, self.rounds)?;
        let gaps = |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a - b);
        let (losses, peaks) = (ours.all("losses")?, ours.all("peak_rss_mib")?);

        print_race(&ours, &peer, 3, 1.0)?;
        let differences = gaps(losses.clone(), peer.all("losses")?);
        self.limit("a loss's difference from PyTorch's", differences, MOST_LOSS_DIFFERENCE);
        print_line("plan, MiB", median(&ours, "plan_mib", 1)?);
        self.limit("peak RSS, MiB", peaks.clone(), MOST_RSS_MIB);
        self.limit(
            "its distance from the plan, MiB",
            gaps(peaks, ours.all("plan_mib")?),
            SLACK_MIB,
        );
        let [peak, growth] = ["peak_rss_mib", "growth_mib"].map(|name| median(&peer, name, 0));
        print_line("PyTorch's, MiB", format!("{}, or {} beyond its imports", peak?, growth?));

        println!("  with a budget of {BUDGET_MIB} MiB:");
        print_line("steps/s", median(&offloaded, "steps_per_s", 3)?);
        if let Some(slowdown) = ours.ratio_to(&offloaded, "steps_per_s")? {
            print_line("times as long as without (range)", slowdown.to_string());
        }
        print_line("written and read in a step, MiB", median(&offloaded, "moved_mib", 0)?);
        let most = BUDGET_MIB + SLACK_MIB;
        self.limit("peak RSS with the budget, MiB", offloaded.all("peak_rss_mib")?, most);
        self.limit("a loss's difference from without", gaps(losses, offloaded.all("losses")?), 0.0);
        Ok(())
    }
}
