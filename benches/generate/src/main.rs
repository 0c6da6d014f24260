//! Times `generate` beside llama.cpp, on files that llama.cpp has quantised.

#![forbid(unsafe_code)]

mod bandwidth;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use support::progress;
use support::runs::{Runs, Spread, race};

/// The tokens that each sequence decodes.
const STEPS: usize = 48;

/// Times `generate` beside llama.cpp, in turns.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench --generate")]
struct Arguments {
    /// Files to time: a type that llama.cpp quantises to, after `wide-` for the seeded wide model
    #[arg(long, value_delimiter = ',', default_value = "Q8_0,Q4_0,Q4_K_M,wide-Q4_K_M,wide-Q5_K_M")]
    files: Vec<String>,
    /// Numbers of threads
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<usize>,
    /// Runs, each as SEQUENCESxPROMPT
    #[arg(long, value_delimiter = ',', default_value = "1x1,1x512,1x1900,8x128", value_parser = case)]
    cases: Vec<Case>,
    /// Runs of each program for each case
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Compare logits and token ids with llama.cpp's, and time nothing
    #[arg(long)]
    accuracy: bool,
    /// A Python that has llama-cpp-python, gguf, huggingface_hub and NumPy
    #[arg(long)]
    python: PathBuf,
    /// Where the files are made and kept
    #[arg(long)]
    models: PathBuf,
}

#[derive(Clone, Copy)]
struct Case {
    sequences: usize,
    prompt: usize,
}

fn case(text: &str) -> Result<Case> {
    let (sequences, prompt) = text.split_once('x').context("write it as in 8x128")?;
    Ok(Case { sequences: sequences.parse()?, prompt: prompt.parse()? })
}

fn main() -> ExitCode {
    progress::finish(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<()> {
    let ours = std::env::current_exe()?
        .with_file_name(format!("generate{}", std::env::consts::EXE_SUFFIX));
    if arguments.accuracy {
        let small = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K_M", "Q5_K_M", "Q6_K"];
        let names = small.into_iter().chain(["wide-Q4_K_M", "wide-Q5_K_M", "wide-Q6_K"]);
        let files = names.map(|name| arguments.file(name)).collect::<Result<Vec<_>>>()?;
        ensure!(
            arguments.script("accuracy.py").arg(ours).args(files).status()?.success(),
            "the comparison failed"
        );
        return Ok(());
    }
    println!(
        "Speeds are tokens a second. A ratio is the median of the rounds, with the least and the most."
    );
    println!(
        "| File | Threads | Figure | Ours | llama.cpp | Ratio | Share of the read bandwidth |"
    );
    println!("|---|---|---|---|---|---|---|");
    for name in &arguments.files {
        let file = arguments.file(name)?;
        for &threads in &arguments.threads {
            for &case in &arguments.cases {
                let command = |mut command: Command, flash: Option<&str>| {
                    command.arg("--model").arg(&file).arg(format!("--threads={threads}"));
                    command.args([
                        format!("--parallel={}", case.sequences),
                        format!("--bench={},{STEPS}", case.prompt),
                    ]);
                    command.args(flash);
                    Some(command)
                };
                let [plain, flash] = ["--flash=0", "--flash=1"]
                    .map(|x| command(arguments.script("llama_peer.py"), Some(x)));
                let before = bandwidth::measure(threads);
                let [ours, peers @ ..] = race(
                    [command(Command::new(&ours), None), plain, flash],
                    arguments.rounds as usize,
                )?;
                let bandwidth = before.midpoint(bandwidth::measure(threads));
                let file_mib = file.metadata()?.len() as f64 / f64::from(1 << 20);
                for row in rows(case, &ours, &peers, [bandwidth, file_mib])? {
                    println!("| {name} | {threads} | {row} |");
                }
            }
        }
    }
    Ok(())
}

impl Arguments {
    fn script(&self, name: &str) -> Command {
        let mut command = Command::new(&self.python);
        command.arg("-B").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(name));
        command
    }

    /// The path of a file, which is made if it is missing.
    fn file(&self, name: &str) -> Result<PathBuf> {
        let (folder, kind) =
            name.strip_prefix("wide-").map_or(("small", name), |kind| ("wide", kind));
        let (is_wide, folder) = (folder == "wide", self.models.join(folder));
        let file = folder.join(format!("{kind}.gguf"));
        if !file.exists() {
            support::note!("making {}", file.display());
            let made = self
                .script("make_gguf.py")
                .arg(folder)
                .arg(kind)
                .args(is_wide.then_some("--wide"))
                .output()?;
            let notes = String::from_utf8_lossy(&made.stderr);
            ensure!(
                made.status.success(),
                "cannot make {name}: {}",
                notes.trim().lines().last().unwrap_or("")
            );
        }
        Ok(file)
    }
}

/// The figures of one case. Each is compared with whichever of llama.cpp's attention modes does better at it.
fn rows(
    case: Case,
    ours: &Runs,
    peers: &[Runs],
    [bandwidth, file_mib]: [f64; 2],
) -> Result<Vec<String>> {
    let Case { sequences, prompt } = case;
    let median = |runs: &Runs, name: &str| {
        Ok::<_, anyhow::Error>(runs.spread(name)?.context("no run was made")?.median)
    };
    let compare = |title: String, name: &str, share: String| {
        let (is_speed, mut best) = (name.ends_with("_per_s"), &peers[0]);
        for peer in peers {
            if (median(peer, name)? > median(best, name)?) == is_speed {
                best = peer;
            }
        }
        let (ratio, digits): (Option<Spread>, _) =
            (ours.ratio_to(best, name)?, if name == "first_token_s" { 3 } else { 0 });
        let (own, theirs) = (median(ours, name)?, median(best, name)?);
        anyhow::Ok(format!(
            "{title} | {own:.digits$} | {theirs:.digits$} | {} | {share}",
            ratio.context("no run was made")?
        ))
    };
    // A step reads all the weights, and on average the cache up to the middle of the decoding.
    let (cache, filled) =
        (median(ours, "cache_mib")?, (prompt + STEPS / 2) as f64 / (prompt + STEPS) as f64);
    let read = (median(ours, "weights_mib")? + cache * filled) * median(ours, "decode_per_s")?
        / sequences as f64;
    let share =
        format!("{:.2} of {:.0} GB/s", read * f64::from(1 << 20) / bandwidth, bandwidth / 1e9);
    let mut rows =
        vec![compare(format!("decoding {sequences} at {prompt}"), "decode_per_s", share)?];
    if (sequences, prompt) == (1, 512) {
        rows.push(compare(format!("prefill of {prompt}"), "prefill_per_s", String::new())?);
        rows.push(compare("first token, s".into(), "first_token_s", String::new())?);
    }
    let over = median(ours, "peak_rss_mib")? - file_mib - cache;
    rows.push(compare(
        format!("peak RSS, MiB: {over:.0} over the file and the cache"),
        "peak_rss_mib",
        String::new(),
    )?);
    Ok(rows)
}
