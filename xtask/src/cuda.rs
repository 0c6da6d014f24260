//! `cargo xtask test --cuda-sim` and `--gpu`: the same programs on the simulator and on a card.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::bundle;
use crate::install::{self, Source};
use crate::process::{self, works};
use crate::steps::Steps;
use crate::workspace::Workspace;

const COMPILER: [&str; 2] = ["nvidia-cuda-nvrtc==13.0.88", "nvidia-cuda-nvdisasm==13.5.76"];
/// The first names that cudarc tries, so that they win over a real driver or toolkit.
const SIMULATED: [&str; 3] = ["libcuda.so", "libnvrtc.so", "libcublasLt.so"];

pub fn simulator(workspace: &Workspace) -> Result<()> {
    let (simulate, built) = (simulated(workspace)?, workspace.tests_folder());
    let mut steps = Steps::new(&workspace.root);
    steps.run(&mut compile_kernels(workspace, &built)?);
    run_programs(&mut steps, workspace, &built, &[], &simulate);
    let mut counting = workspace.cargo_on_tests("test", "--test cli -- --ignored simulator::");
    simulate(&mut counting);
    steps.run_some_tests(&mut counting);

    // Outside the repository, so that the script can lean on nothing but its own folder.
    let elsewhere = tempfile::tempdir().context("cannot make a temporary folder")?;
    bundle::assemble(workspace, &built, elsewhere.path())?;
    let mut script = Command::new(elsewhere.path().join("run.sh"));
    simulate(script.current_dir(elsewhere.path()).env_remove("OUT"));
    // The whole suite has just run, and one test shows that the script starts it.
    steps.run(script.args(["--small", "first_use"]));
    steps.finish()
}

/// Builds the simulator. Returns what makes a command find it in place of NVIDIA's libraries.
pub fn simulated(workspace: &Workspace) -> Result<impl Fn(&mut Command) + Sync + use<>> {
    ensure!(cfg!(target_os = "linux"), "the simulator runs only on Linux");
    ensure!(works(Command::new("g++").arg("--version")), "the simulator needs g++ on PATH");
    let (folder, built) = (workspace.target.join("cuda"), build(workspace)?);
    let links = folder.join("simulator");
    for name in SIMULATED {
        link(&built.join("libcuda_sim.so"), &links.join(name))?;
    }
    let links = library_path(links)?;
    Ok(move |command: &mut Command| {
        command.env("LD_LIBRARY_PATH", &links).env("CUDA_SIM_CACHE", folder.join("kernels"));
    })
}

/// `cargo xtask kernels`. A `filter` keeps the sources whose name contains it.
pub fn kernels(workspace: &Workspace, filter: &[OsString]) -> Result<()> {
    process::run(compile_kernels(workspace, &build(workspace)?)?.args(filter))
}

pub fn gpu(workspace: &Workspace) -> Result<()> {
    let built = build(workspace)?;
    let mut steps = Steps::new(&workspace.root);
    run_programs(&mut steps, workspace, &built, &["--require-gpu"], &|_| ());
    steps.finish()
}

/// Runs on `cuda:0` all that tests the backend, each command after `prepare`.
fn run_programs(
    steps: &mut Steps<'_>,
    workspace: &Workspace,
    built: &Path,
    suite_options: &[&str],
    prepare: &dyn Fn(&mut Command),
) {
    let prepared = |mut command| {
        prepare(&mut command);
        command
    };
    let program = |name| prepared(Command::new(built.join(name)));
    steps.run(program("conformance").args(["--device", "cuda:0"]).args(suite_options));
    steps.run(&mut program("examples/own_kernel"));
    steps.run(program("demo").args(["--device", "cuda:0", "--size", "128"]));
    let embed = workspace.cargo_on_tests("test", "--test cli -- --ignored cuda::");
    steps.run_some_tests(&mut prepared(embed));
}

/// Adds the programs and the simulator to the build of `cargo xtask test`. Returns their folder.
fn build(workspace: &Workspace) -> Result<PathBuf> {
    // Examples bring in the tests' dependencies, and so the same features as the tests have.
    process::run(&mut workspace.cargo_on_tests("build", "--lib --bins --examples"))?;
    Ok(workspace.tests_folder())
}

/// Installs NVIDIA's compiler and disassembler, and returns the command that puts every kernel through them.
fn compile_kernels(workspace: &Workspace, built: &Path) -> Result<Command> {
    let folder = workspace.target.join("cuda/compiler");
    install::require(&folder, Source::Target, &COMPILER)?;
    let toolkit = folder.join("nvidia/cu13");
    link(Path::new("libnvrtc.so.13"), &toolkit.join("lib/libnvrtc.so"))?;
    let mut command = Command::new(built.join("conformance"));
    command.arg("--compile-kernels").arg(toolkit.join("bin/nvdisasm"));
    command.env("LD_LIBRARY_PATH", library_path(toolkit.join("lib"))?);
    Ok(command)
}

/// `LD_LIBRARY_PATH` with `first` before what it has.
fn library_path(first: PathBuf) -> Result<OsString> {
    let old = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let rest = env::split_paths(&old).filter(|path| !path.as_os_str().is_empty());
    env::join_paths([first].into_iter().chain(rest)).context("the target folder's path has a colon")
}

/// Makes or replaces a symbolic link, and its folder.
fn link(original: &Path, link: &Path) -> Result<()> {
    fs::create_dir_all(link.parent().context("a link has a folder")?)?;
    process::run(Command::new("ln").arg("-sfn").arg(original).arg(link))
}
