//! `cargo xtask bench`: installs the peers, then builds and runs `benches/peers`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{self, works};
use crate::workspace::Workspace;

/// The peers that come from PyPI: the folder where the benchmark looks, and the requirement.
const WHEELS: [(&str, &str); 1] = [("openblas", "scipy-openblas32==0.3.34.*")];

pub fn run(workspace: &Workspace, args: &[OsString]) -> Result<()> {
    let peers = workspace.target.join("peers");
    for (folder, requirement) in WHEELS {
        if let Err(error) = install(&peers.join(folder), requirement) {
            eprintln!("warning: going on without {folder}: {error:#}");
        }
    }
    let mut command = workspace.cargo_in_benchmark("run --release --manifest-path");
    // Paths in the arguments are relative to where the user is.
    command.arg(workspace.benchmark().join("Cargo.toml")).current_dir(std::env::current_dir()?);
    command.arg("--").arg("--peers").arg(peers).args(args);
    // This outranks RUSTFLAGS and cargo's configuration, so the build is the one that users get.
    command.env("CARGO_ENCODED_RUSTFLAGS", "");
    // These would keep OpenBLAS from choosing its best kernel.
    command.env_remove("OPENBLAS_CORETYPE").env_remove("OPENBLAS_L2_SIZE");
    process::run(&mut command)
}

fn install(folder: &Path, requirement: &str) -> Result<()> {
    // Written last, so that an interrupted or outdated installation is done again.
    let stamp = folder.join("requirement.txt");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == requirement) {
        return Ok(());
    }
    let has_pip = |python: &&str| works(Command::new(python).args(["-m", "pip", "--version"]));
    let python =
        ["python3", "python"].into_iter().find(has_pip).context("it needs Python's pip")?;
    eprintln!("Installing {requirement} in {}", folder.display());
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--upgrade"]);
    process::run(pip.args(["--only-binary=:all:", requirement, "--target"]).arg(folder))?;
    fs::write(&stamp, requirement).with_context(|| format!("cannot write {}", stamp.display()))
}
