//! `finetune` beside `transformers` on PyTorch, with the same recipe.

use std::env::{self, consts::EXE_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use support::runs::{Run, race};

use crate::{Bench, median, print_line, print_race, threads_of};

const STEPS: &str = "--steps=40";
const MODES: [&[&str]; 2] = [&[], &["--lora=8"]];
const MOST_RSS_MIB: f64 = 88.0;

/// Fine-tunes all-MiniLM-L6-v2 on two tables with the columns text and category, such as BANKING77's.
#[derive(clap::Args)]
pub struct Finetune {
    train: PathBuf,
    test: PathBuf,
    /// Compare the accuracy after this many epochs, in place of timing
    #[arg(long, value_name = "N")]
    epochs: Option<u32>,
    /// Time this many ranks of one thread beside one rank, and beside PyTorch's DDP on gloo
    #[arg(long, value_name = "N", conflicts_with = "epochs", value_parser = clap::value_parser!(u16).range(2..))]
    ranks: Option<u16>,
    /// A Python that has PyTorch on MKL, and transformers
    #[arg(long, value_name = "PATH")]
    python: PathBuf,
    /// Fresh processes for each side of each race
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

impl Finetune {
    pub fn run(&self) -> Result<()> {
        let mut bench = Bench { python: None, rounds: self.rounds.into(), faults: Vec::new() };
        match (self.epochs, self.ranks) {
            (Some(epochs), _) => self.accuracy(epochs, &mut bench)?,
            (_, Some(ranks)) => self.scaling(ranks.into(), &bench)?,
            _ => self.speed(&bench).and_then(|()| self.budget(&mut bench))?,
        }
        bench.finish()
    }

    /// Our command and the peer's.
    fn commands(&self, threads: u16, options: &[&str]) -> Result<[Command; 2]> {
        let ours =
            Command::new(env::current_exe()?.with_file_name(format!("finetune{EXE_SUFFIX}")));
        let mut peer = Command::new(&self.python);
        peer.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("torch_finetune.py"));
        Ok([ours, peer].map(|mut command| {
            command.arg("--train").arg(&self.train).arg("--test").arg(&self.test).args(options);
            threads_of(command, threads)
        }))
    }

    fn speed(&self, bench: &Bench) -> Result<()> {
        for (mode, threads) in MODES.into_iter().flat_map(|mode| [(mode, 1), (mode, 2)]) {
            println!("\nfinetune --threads={threads} {}", mode.join(" "));
            let [ours, peer] =
                race(self.commands(threads, &[mode, &[STEPS]].concat())?.map(Some), bench.rounds)?;
            print_race(&ours, &peer, 2, 1.25)?;
            let [our_peak, peak] = [&ours, &peer].map(|runs| median(runs, "peak_rss_mib", 0));
            print_line("peak RSS, MiB", format!("{}, PyTorch {}", our_peak?, peak?));
        }
        Ok(())
    }

    /// Each rank has one micro-batch in a step, and then four.
    fn scaling(&self, ranks: usize, bench: &Bench) -> Result<()> {
        let folder = tempfile::tempdir()?;
        for (mode, each) in MODES.into_iter().flat_map(|mode| [(mode, 1), (mode, 4)]) {
            let sizes =
                [format!("--accumulate={}", each * ranks), format!("--steps={}", 40 / each)];
            let options = [mode, &[&sizes[0], &sizes[1]]].concat();
            println!("\nfinetune {} on {ranks} ranks", options.join(" "));
            let [ours, mut peer] = self.commands(1, &options)?;
            peer.arg("--store").arg(folder.path().join("store"));
            let jobs = [mpirun(ranks, &ours), mpirun(ranks, &peer), mpirun(1, &ours)];
            let [ours, peer, alone] = race(jobs.map(Some), bench.rounds)?;
            print_race(&ours, &peer, 2, 1.0)?;
            print_line("steps/s on one rank", median(&alone, "steps_per_s", 2)?);
            if let Some(ratio) = ours.ratio_to(&alone, "steps_per_s")? {
                print_line("times as fast as one rank (range)", ratio.to_string());
            }
            let [peak, their_peak, one] =
                [&ours, &peer, &alone].map(|runs| median(runs, "peak_rss_mib", 0));
            print_line(
                "a rank's peak RSS, MiB",
                format!("{}, PyTorch {}, one rank {}", peak?, their_peak?, one?),
            );
        }
        Ok(())
    }

    fn budget(&self, bench: &mut Bench) -> Result<()> {
        for mode in MODES {
            println!(
                "\nfinetune --batch=8 --budget=64MiB {}, from start to export",
                mode.join(" ")
            );
            let folder = tempfile::tempdir_in(env::current_exe()?.with_file_name(""))?;
            let once = |name: &str, threads: u16, budget: &[&str]| {
                let [mut ours, _] =
                    self.commands(threads, &[mode, budget, &[STEPS, "--batch=8"]].concat())?;
                let path = folder.path().join(name);
                ours.arg("--checkpoint").arg(&path).arg("--out").arg(folder.path().join("model"));
                let [runs] = race([Some(ours)], 1)?;
                anyhow::Ok((runs, fs::read(path)?))
            };
            let (free, bytes) = once("free", 2, &[])?;
            print_line(
                "the checkpoint, MiB",
                format!("{:.1}", bytes.len() as f64 / f64::from(1 << 20)),
            );
            for threads in [2, 1] {
                let (tight, own) = once(&threads.to_string(), threads, &["--budget=64MiB"])?;
                bench.limit(
                    &format!("peak RSS, MiB, with {threads} for --threads"),
                    tight.all("peak_rss_mib")?,
                    MOST_RSS_MIB,
                );
                bench
                    .faults
                    .extend((own != bytes).then(|| "the budget changed the checkpoint".into()));
                if let (2, Some(slowdown)) = (threads, free.ratio_to(&tight, "steps_per_s")?) {
                    print_line("times as long as without", format!("{:.2}", slowdown.median));
                }
            }
        }
        Ok(())
    }

    fn accuracy(&self, epochs: u32, bench: &mut Bench) -> Result<()> {
        for mode in MODES {
            let (epochs, folder) = (format!("--epochs={epochs}"), tempfile::tempdir()?);
            println!("\nfinetune {epochs} {}", mode.join(" "));
            let [[mut ours, mut peer], [_, mut compare]] =
                [self.commands(2, &[mode, &[&epochs]].concat())?, self.commands(2, &[])?];
            ours.arg("--out")
                .arg(folder.path())
                .arg("--logits")
                .arg(folder.path().join("logits.npy"));
            let [ours, peer] = [Run::of(&mut ours)?, Run::of(&mut peer)?];
            print_line(
                "accuracy",
                format!("{}, PyTorch {}", ours.word("accuracy")?, peer.word("accuracy")?),
            );
            let difference = Run::of(compare.arg("--compare").arg(folder.path()))?
                .word("difference")?
                .parse()?;
            bench.limit("a logit's difference from transformers'", [difference], 1e-4);
        }
        Ok(())
    }
}

/// The command on this many ranks of this machine, under Open MPI.
fn mpirun(ranks: usize, each: &Command) -> Command {
    let options = "--allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader --mca oob_tcp_if_include lo";
    let mut job = Command::new("mpirun.openmpi");
    job.args(options.split(' ')).args(["-n", &ranks.to_string()]);
    job.arg(each.get_program()).args(each.get_args());
    job.envs(each.get_envs().filter_map(|(name, value)| Some((name, value?))));
    job
}
