//! Times `infer` beside ONNX Runtime, on models from both of PyTorch's exporters.

#![forbid(unsafe_code)]

mod accuracy;

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use support::progress;
use support::runs::{Run, Runs, race};

/// Each model, and the runs of it that take about a second.
const MODELS: [(&str, usize); 7] = [
    ("resnet18", 30),
    ("resnet50", 15),
    ("mobilenetv2", 101),
    ("vit", 3),
    ("distilbert", 9),
    ("wav2vec2", 3),
    ("minilm", 31),
];
/// The most that an output may differ from ONNX Runtime's, as a share of the largest.
const TOLERANCE: f32 = 1e-4;

/// Times `infer` beside ONNX Runtime, in turns.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench --onnx")]
struct Arguments {
    /// Only the files whose name has this, such as resnet or dynamo
    #[arg(default_value = "")]
    filter: String,
    /// Numbers of threads
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
    /// Runs of each program for each case
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Compare the outputs with ONNX Runtime's, and time nothing
    #[arg(long)]
    accuracy: bool,
    /// A Python that has onnxruntime, NumPy, huggingface_hub and what export_onnx.py imports
    #[arg(long)]
    python: PathBuf,
    /// Where the files are made and kept
    #[arg(long)]
    models: PathBuf,
}

fn main() -> ExitCode {
    progress::finish(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<()> {
    let mut files = Vec::new();
    for (model, repeat) in MODELS {
        let exporters: &[&str] = if model == "minilm" { &[""] } else { &[".legacy", ".dynamo"] };
        for name in exporters
            .iter()
            .map(|exporter| format!("{model}{exporter}"))
            .filter(|name| name.contains(&arguments.filter))
        {
            files.push(File {
                inputs: arguments.make(model, &name)?,
                path: arguments.path(&name, "onnx"),
                name,
                repeat,
            });
        }
    }
    ensure!(!files.is_empty(), "no file's name has {:?}", arguments.filter);
    if arguments.accuracy {
        return files.iter().try_for_each(|file| arguments.check(file));
    }

    println!(
        "A ratio is ONNX Runtime's time over ours: the median of the rounds, with the least and the most."
    );
    println!(
        "| Model | Threads | Ours, ms | ONNX Runtime | Ratio | Loading, ms | ONNX Runtime | Said, MiB | Peak RSS | ONNX Runtime |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let mut ratios = Vec::new();
    for file in &files {
        for &threads in &arguments.threads {
            ratios.push(arguments.time(file, threads)?);
        }
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!("geometric mean of the {} ratios: {mean:.3}", ratios.len());
    let minilm = files.iter().filter(|file| file.name == "minilm");
    minilm
        .flat_map(|file| arguments.threads.iter().map(move |&n| (file, n)))
        .try_for_each(|(file, n)| arguments.against_embed(file, n))
}

struct File {
    name: String,
    path: PathBuf,
    inputs: [PathBuf; 2],
    repeat: usize,
}

impl Arguments {
    fn path(&self, name: &str, extension: &str) -> PathBuf {
        self.models.join(format!("{name}.{extension}"))
    }

    fn script(&self, name: &str) -> Command {
        let mut command = Command::new(&self.python);
        command.arg("-B").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(name));
        command
    }

    /// Makes a model's files if they are missing, and returns those of its inputs.
    fn make(&self, model: &str, name: &str) -> Result<[PathBuf; 2]> {
        std::fs::create_dir_all(&self.models)?;
        let inputs = ["0.npz", "1.npz"].map(|extension| self.path(model, extension));
        if !inputs[1].exists() {
            Run::of(self.script("make_inputs.py").arg(model).arg(self.models.join(model)))?;
        }
        if !self.path(name, "onnx").exists() {
            support::note!("exporting {model}");
            Run::of(self.script("export_onnx.py").arg(&self.models).arg(model))?;
        }
        Ok(inputs)
    }

    /// Both sides take the same options.
    fn timed(&self, mut command: Command, file: &File, threads: usize) -> Command {
        command
            .arg(&file.path)
            .arg("--inputs")
            .arg(&file.inputs[0])
            .arg("--out")
            .arg(self.path("out", "npz"));
        command.args([format!("--threads={threads}"), format!("--repeat={}", file.repeat)]);
        command
    }

    fn check(&self, file: &File) -> Result<()> {
        let cases =
            [0, 1].map(|i| [file.inputs[i].clone(), self.path(&format!("expected.{i}"), "npz")]);
        for [inputs, outputs] in &cases {
            Run::of(
                self.script("ort_infer.py")
                    .arg(&file.path)
                    .arg("--inputs")
                    .arg(inputs)
                    .arg("--out")
                    .arg(outputs),
            )?;
        }
        let errors = accuracy::errors(&file.path, &cases)?;
        println!("{}: {:.1e} and {:.1e} of the largest output", file.name, errors[0], errors[1]);
        ensure!(
            errors.iter().all(|&error| error <= TOLERANCE),
            "{} differs by more than {TOLERANCE}",
            file.name
        );
        Ok(())
    }

    /// Prints a row, and returns its ratio.
    fn time(&self, file: &File, threads: usize) -> Result<f64> {
        let sides = [ours("infer")?, self.script("ort_infer.py")]
            .map(|side| Some(self.timed(side, file, threads)));
        let [ours, peer] = race(sides, self.rounds as usize)?;
        let ratio = peer.ratio_to(&ours, "ms_per_run")?.context("no run was made")?;
        let both =
            |name| anyhow::Ok(format!("{:.1} | {:.1}", median(&ours, name)?, median(&peer, name)?));
        let (times, loads, peaks) = (both("ms_per_run")?, both("load_ms")?, both("peak_rss_mib")?);
        println!(
            "| {} | {threads} | {times} | {ratio} | {loads} | {:.1} | {peaks} |",
            file.name,
            median(&ours, "total_mib")?
        );
        Ok(ratio.median)
    }

    /// `embed` has the same model, written by hand. Its texts have as many tokens as the imported model's input.
    fn against_embed(&self, file: &File, threads: usize) -> Result<()> {
        let mut embed = ours("embed")?;
        embed.arg(format!("--threads={threads}")).arg("--out").arg(self.path("out", "npy"));
        embed.args(vec!["word ".repeat(126); 3 * file.repeat]);
        let [imported, embed] = race(
            [Some(self.timed(ours("infer")?, file, threads)), Some(embed)],
            3 * self.rounds as usize,
        )?;
        let (imported, embed) =
            (median(&imported, "ms_per_run")?, 1e3 / median(&embed, "lines_per_s")?);
        println!(
            "minilm on {threads}: {imported:.2} ms imported, and {embed:.2} in `embed`: {:.3} times as long",
            imported / embed
        );
        Ok(())
    }
}

fn ours(program: &str) -> Result<Command> {
    Ok(Command::new(std::env::current_exe()?.with_file_name(format!("{program}{EXE_SUFFIX}"))))
}

fn median(runs: &Runs, name: &str) -> Result<f64> {
    Ok(runs.spread(name)?.context("no run was made")?.median)
}
