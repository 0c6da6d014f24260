//! `cargo xtask bench`: builds a benchmark, makes ready what it needs, and runs it.

use std::env::consts::EXE_SUFFIX;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::Source::{self, CondaForge, Prefix, Target};
use crate::mpi;
use crate::workspace::{MPI, Workspace};
use crate::{install, process};

/// The peers that are not crates: the folder where the benchmark looks, and what goes there.
const PEERS: [(&str, Source, &[&str]); 4] = [
    ("openblas", Target, &["scipy-openblas32==0.3.34.*"]),
    ("mkl", Prefix, &["mkl==2026.2.2", "intel-openmp==2026.3.0"]),
    ("onednn", CondaForge, &["onednn=3.13.4=omp*"]),
    // The other build starts its threads anew in every call.
    ("blis", CondaForge, &["blis=2.0=openmp*"]),
];

/// What `tools/ort_embed.py` imports.
const ONNX_RUNTIME: &[&str] = &["onnxruntime==1.32.*", "numpy", "tokenizers<1", "huggingface_hub"];

/// What `benches/train/torch_train.py` imports. On AMD, MKL may choose slow kernels.
const PYTORCH: &[&str] = &["pytorch-cpu=2.13=cpu_generic*", "libblas=*=*openblas", "numpy"];

/// What `benches/train/torch_finetune.py` imports, from conda-forge and from PyPI.
const TRANSFORMERS: [&[&str]; 2] =
    [&["python=3.12", "pytorch-cpu=2.13=cpu_mkl*", "pip"], &["transformers==5.*"]];

/// What `benches/eager/numpy_peer.py` imports.
const NUMPY: &[&str] = &["numpy>=2.3,<3", "scipy>=1.16,<2", "ml_dtypes>=0.5,<1"];

/// What the scripts in `benches/generate` import. llama.cpp is compiled for this processor.
const LLAMA_CPP: &[&str] = &["llama-cpp-python==0.3.36", "gguf", "huggingface_hub", "numpy"];

/// What the scripts in `benches/onnx` import: first from conda-forge, whose PyTorch needs no CUDA, and then from PyPI.
const ONNX_EXPORT: [&[&str]; 2] = [
    &["python=3.12", "pytorch-cpu=2.13", "torchvision=*=cpu*", "pip"],
    &[
        "onnx==1.22.0",
        "onnxruntime==1.32.*",
        "onnxscript==0.7.*",
        "timm==1.0.*",
        "transformers==5.*",
    ],
];

/// Installs OpenBLAS, and returns the path of its library.
pub fn openblas(workspace: &Workspace) -> Result<PathBuf> {
    let (name, source, packages) = PEERS[0];
    let folder = workspace.target.join("peers").join(name);
    install::require(&folder, source, packages)?;
    Ok(folder
        .join("scipy_openblas32/lib/libscipy_openblas")
        .with_extension(std::env::consts::DLL_EXTENSION))
}

pub fn run(workspace: &Workspace, args: &[OsString]) -> Result<()> {
    if args.iter().any(|arg| arg == "--train") {
        return train(workspace, args);
    }
    if args.iter().any(|arg| arg == "--finetune") {
        return finetune(workspace, args);
    }
    if args.iter().any(|arg| arg == "--generate") {
        return generate(workspace, args);
    }
    if args.iter().any(|arg| arg == "--onnx") {
        return onnx(workspace, args);
    }
    if args.iter().any(|arg| arg == "--eager") {
        build(process::cargo(&workspace.root, "build --release --package eager-bench"))?;
        let mut command = eager(workspace, &release_program(workspace, "eager-bench"))?;
        return process::run(command.args(args.iter().filter(|arg| *arg != "--eager")));
    }
    let peers = workspace.target.join("peers");
    let program = |name| release_program(workspace, name);
    build(workspace.cargo_in_benchmark("build --release"))?;
    // Bad arguments need nothing, and the run itself explains them.
    let needs = process::capture(Command::new(program("peers")).arg("--needs").args(args));
    let needs = String::from_utf8(needs.unwrap_or_default())?;
    let needs = |what| needs.lines().any(|line| line == what);

    let mut command = Command::new(program("peers"));
    if needs("libraries") {
        for (folder, source, packages) in PEERS {
            install::ensure(&peers.join(folder), source, packages)?;
        }
    }
    if needs("embed") {
        install::ensure(&peers.join("onnxruntime"), Source::Python, ONNX_RUNTIME)?;
        build(process::cargo(&workspace.root, "build --release --package embed"))?;
        command.arg("--embed-program").arg(program("embed"));
        command.args(support::pip::python().map(|python| format!("--python={python}")));
    }
    process::run(command.arg("--peers").arg(peers).args(args))
}

/// Installs NumPy, and returns the command that runs a build of `benches/eager` beside it.
pub fn eager(workspace: &Workspace, program: &Path) -> Result<Command> {
    let packages = workspace.target.join("peers").join("scipy");
    install::require(&packages, Source::Python, NUMPY)?;
    let mut command = Command::new(program);
    command.arg("--python").arg(support::pip::python().context("put a Python with pip on PATH")?);
    command.env("PYTHONPATH", packages);
    Ok(command)
}

/// `benches/train`, which runs `digits` from its own folder.
fn train(workspace: &Workspace, args: &[OsString]) -> Result<()> {
    let packages = "build --release --package digits --package train-bench";
    build(process::cargo(&workspace.root, packages))?;
    let mut command = Command::new(release_program(workspace, "train-bench"));
    command.args(args.iter().filter(|arg| *arg != "--train"));
    // A first word that is no option names a run of ours alone.
    let is_race = |arg: &OsStr| arg.as_encoded_bytes().starts_with(b"-");
    if !names_python_or_help(args) && command.get_args().next().is_none_or(is_race) {
        let folder = workspace.target.join("peers").join("pytorch");
        match conda_python(&folder, [PYTORCH, &[]], &mut command) {
            Ok(python) => _ = command.arg("--python").arg(python),
            Err(error) => eprintln!("{error:#}; or name a Python that has PyTorch with --python"),
        }
    }
    process::run(&mut command)
}

/// The part of `benches/train` that runs `finetune`.
fn finetune(workspace: &Workspace, args: &[OsString]) -> Result<()> {
    let packages = "build --release --package finetune --package train-bench";
    let mut cargo = process::cargo(&workspace.root, packages);
    if args.iter().any(|arg| arg.to_string_lossy().starts_with("--ranks")) {
        mpi::OPEN_MPI.select(
            workspace,
            "release",
            cargo.arg(format!("--features=finetune/{MPI}")),
        )?;
    }
    build(cargo)?;
    let mut command = Command::new(release_program(workspace, "train-bench"));
    command.arg("finetune").args(args.iter().filter(|arg| *arg != "--finetune"));
    if !names_python_or_help(args) {
        let folder = workspace.target.join("peers").join("transformers");
        let python = conda_python(&folder, TRANSFORMERS, &mut command)?;
        command.arg("--python").arg(python);
    }
    process::run(&mut command)
}

/// `benches/generate`, which runs `generate` from its own folder.
fn generate(workspace: &Workspace, args: &[OsString]) -> Result<()> {
    build(process::cargo(
        &workspace.root,
        "build --release --package generate --package generate-bench",
    ))?;
    let (peers, mut command) = (
        workspace.target.join("peers"),
        Command::new(release_program(workspace, "generate-bench")),
    );
    command
        .args(args.iter().filter(|arg| *arg != "--generate"))
        .arg("--models")
        .arg(peers.join("gguf"));
    if !names_python_or_help(args) {
        install::require(&peers.join("llama"), Source::Compiled("llama-cpp-python"), LLAMA_CPP)?;
        command
            .arg("--python")
            .arg(support::pip::python().context("put a Python with pip on PATH")?);
        command.env("PYTHONPATH", peers.join("llama"));
    }
    process::run(&mut command)
}

/// `benches/onnx`, which runs `infer` and `embed` from its own folder.
fn onnx(workspace: &Workspace, args: &[OsString]) -> Result<()> {
    build(process::cargo(
        &workspace.root,
        "build --release --package embed --package infer --package onnx-bench",
    ))?;
    let (peers, mut command) =
        (workspace.target.join("peers"), Command::new(release_program(workspace, "onnx-bench")));
    command
        .args(args.iter().filter(|arg| *arg != "--onnx"))
        .arg("--models")
        .arg(peers.join("onnx"));
    if !names_python_or_help(args) {
        let python = conda_python(&peers.join("exporters"), ONNX_EXPORT, &mut command)?;
        command.arg("--python").arg(python);
    }
    process::run(&mut command)
}

/// Installs a Python with packages from conda-forge and then from PyPI, for `command` to run, and returns its path.
fn conda_python(
    folder: &Path,
    [conda, pypi]: [&[&str]; 2],
    command: &mut Command,
) -> Result<PathBuf> {
    install::require(folder, CondaForge, conda)?;
    let python = folder.join("bin/python");
    if !pypi.is_empty() {
        let mut pip = support::pip::command(
            python.to_str().context("the target folder's path is not UTF-8")?,
        );
        process::run(pip.args(["install", "--quiet", "--disable-pip-version-check"]).args(pypi))?;
    }
    // Packages of the user's own Python would hide those that were just installed.
    command.env("PYTHONNOUSERSITE", "1").env_remove("PYTHONPATH").env_remove("PYTHONHOME");
    Ok(python)
}

/// Whether the arguments make it needless to install a peer.
fn names_python_or_help(args: &[OsString]) -> bool {
    let mut names = args.iter().filter_map(|arg| arg.to_str()?.split('=').next());
    names.any(|name| matches!(name, "--python" | "--help" | "-h"))
}

fn build(mut cargo: Command) -> Result<()> {
    // This outranks RUSTFLAGS and cargo's configuration, so the build is the one that users get.
    process::run(cargo.env("CARGO_ENCODED_RUSTFLAGS", ""))
}

fn release_program(workspace: &Workspace, name: &str) -> PathBuf {
    workspace.target.join("release").join(format!("{name}{EXE_SUFFIX}"))
}
