//! The benchmarks of the GPU bundle, whose `run.sh` starts this program.

#![forbid(unsafe_code)]

mod cases;
mod encoder;
mod offload;
mod ops;
mod ours;
mod race;
mod target;
mod torch;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use support::DeviceName;
use tensor_cuda::Cuda;

use target::Target;
use torch::Torch;

/// Checks and times the CUDA backend. On the simulator it only checks.
#[derive(Parser)]
struct Arguments {
    /// The device; the CPU serves to try the benchmark without a card
    #[arg(long, value_name = "cpu|cuda:N", default_value = "cuda:0")]
    device: DeviceName,
    /// Use small sizes
    #[arg(long)]
    small: bool,
    #[command(subcommand)]
    job: Job,
}

#[derive(Subcommand)]
enum Job {
    /// Print the driver's CUDA version, whether it is the simulator, and the card's name
    About,
    /// Run an encoder of MiniLM's size with seeded weights, against the CPU
    Encoder,
    /// Time layers whose weights are offloaded, against their products and their transfers alone
    Offload,
    /// Time fills, random numbers, transfers, products and ops
    Race {
        /// Run only the cases whose name contains one of these
        filters: Vec<String>,
        /// A Python with PyTorch [default: no peer]
        #[arg(long, requires = "script")]
        python: Option<PathBuf>,
        /// The path of torch_peer.py
        #[arg(long, requires = "python")]
        script: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    run(Arguments::parse()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(Arguments { device, small, job }: Arguments) -> Result<()> {
    let target = Target::open(device)?;
    match job {
        Job::About => {
            let (major, minor) = Cuda::of(&target.device)?.properties().driver_version;
            println!("{major}.{minor} {} {}", target.simulated, target.name);
            Ok(())
        }
        Job::Encoder => encoder::run(&target, small),
        Job::Offload => offload::run(&target, small),
        Job::Race { filters, python, script } => {
            let start =
                |(python, script): (PathBuf, PathBuf)| Torch::start(&python, &script, device);
            race::run(&target, small, &filters, python.zip(script).map(start).transpose()?)
        }
    }
}
