//! The benchmarks of the GPU bundle, whose `run.sh` starts this program.

#![forbid(unsafe_code)]

mod cases;
mod encoder;
mod offload;
mod ops;
mod ours;
mod race;
mod target;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use support::DeviceName;
use support::race::Peer;
use tensor_cuda::Cuda;

use target::Target;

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
    /// Time layers whose weights are offloaded, against their products and their transfers alone
    Offload,
    /// Run an encoder of MiniLM's size with seeded weights, against the CPU, and time it
    Encoder {
        #[command(flatten)]
        peer: PeerOptions,
    },
    /// Time fills, random numbers, transfers, products and ops
    Race {
        /// Run only the cases whose name contains one of these
        filters: Vec<String>,
        #[command(flatten)]
        peer: PeerOptions,
    },
}

#[derive(Args)]
struct PeerOptions {
    /// A Python with PyTorch [default: no peer]
    #[arg(long, requires = "script")]
    python: Option<PathBuf>,
    /// The path of torch_peer.py
    #[arg(long, requires = "python")]
    script: Option<PathBuf>,
}

impl PeerOptions {
    fn start(self, device: DeviceName) -> Result<Option<Peer>> {
        let paths = self.python.zip(self.script);
        paths
            .map(|(python, script)| {
                Peer::start(
                    "PyTorch",
                    std::process::Command::new(python).arg(script).arg(device.to_string()),
                )
            })
            .transpose()
    }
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
        Job::Offload => offload::run(&target, small),
        Job::Encoder { peer } => encoder::run(&target, small, peer.start(device)?),
        Job::Race { filters, peer } => race::run(&target, small, &filters, peer.start(device)?),
    }
}
