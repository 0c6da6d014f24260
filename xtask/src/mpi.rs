//! `cargo xtask test --mpi`, and installing MPI.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::report::Report;
use crate::steps::Steps;
use crate::workspace::{MPI, Workspace};
use crate::{cuda, install, process, programs};

/// An MPI library as Debian has it, whose programs are `mpicc.NAME` and `mpirun.NAME`.
pub struct Library {
    name: &'static str,
    /// The packages of those two programs.
    compiler: &'static str,
    launcher: &'static str,
}

pub const OPEN_MPI: Library =
    Library { name: "openmpi", compiler: "libopenmpi-dev", launcher: "openmpi-bin" };
const MPICH: Library = Library { name: "mpich", compiler: "libmpich-dev", launcher: "mpich" };

impl Library {
    /// Installs it, and makes `cargo` build with it. The `profile` is the one that the command has.
    pub fn select(&self, workspace: &Workspace, profile: &str, cargo: &mut Command) -> Result<()> {
        ensure!(cfg!(target_os = "linux"), "this needs Debian's MPI packages, and so Linux");
        install::package(self.launcher)?;
        install::package(self.compiler)?;
        // The `mpi` crate makes its bindings with it.
        install::package("libclang-dev")?;
        // That crate's build does not notice a change of library.
        let clean = format!("clean --quiet --package mpi-sys --profile {profile}");
        process::run(&mut process::cargo(&workspace.root, &clean))?;
        cargo.env("MPICC", format!("mpicc.{}", self.name));
        Ok(())
    }
}

pub fn test(workspace: &Workspace) -> Result<()> {
    install::package("iproute2")?;
    let (simulate, mut steps) = (cuda::simulated(workspace)?, Steps::new(&workspace.root));
    // This is all the code that `cargo xtask lint` leaves out.
    let lint = format!("clippy --package tensor-dist --features {MPI} -- -D warnings");
    let mut lint = process::cargo(&workspace.root, &lint);
    OPEN_MPI.select(workspace, "dev", &mut lint)?;
    steps.run(&mut lint);

    for library in [MPICH, OPEN_MPI] {
        let tests = format!("--features finetune/{MPI} --test mpi --no-run");
        let mut build = workspace.cargo_on_tests("test", &tests);
        library.select(workspace, Workspace::TESTS_PROFILE, &mut build)?;
        steps.check(&mut build, |cargo| {
            let logs = workspace.tests_folder().join("logs").join(library.name);
            programs::run_side_by_side(programs::build(workspace, cargo)?, &logs, |program| {
                let mut tests = program.command("");
                // Each test starts up to four processes.
                tests.args(["--ignored", "--test-threads=1"]).env("TENSOR_TEST_MPI", library.name);
                simulate(&mut tests);
                let report = Report::of(&program.name, &mut tests, &logs)?;
                println!("{report}");
                Ok(report.counts)
            })
        });
    }
    steps.finish()
}
