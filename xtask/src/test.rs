//! `cargo xtask test`: the tests that need only Rust, or with a flag those that need a BLAS or Python.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::{Deserializer, Value};

use crate::install::{self, Source};
use crate::process::capture;
use crate::steps::Steps;
use crate::workspace::Workspace;

/// What the tests of `--python` import.
const PYTHON_PEERS: &[&str] = &["numpy>=2.3,<3", "safetensors>=0.5,<1"];

pub fn run(workspace: &Workspace) -> Result<()> {
    let mut steps = Steps::new(&workspace.root);
    steps.run(&mut workspace.cargo_in_benchmark("test --no-default-features"));
    // Features only add, so one build with all of them runs every test.
    steps.run(&mut workspace.cargo_on_all("test", "--no-fail-fast"));
    steps.finish()
}

/// `cargo xtask test --cblas`: the tests of the system BLAS, against OpenBLAS.
pub fn cblas(workspace: &Workspace) -> Result<()> {
    let library = crate::bench::openblas(workspace)?;
    let mut tests = Command::new(unit_tests(workspace, "tensor_blas")?);
    tests.args(["tests::system", "--include-ignored"]);
    let mut steps = Steps::new(&workspace.root);
    steps.run_some_tests(tests.env("TENSOR_TEST_CBLAS", library));
    steps.finish()
}

/// `cargo xtask test --python`: the tests that exchange files and memory with NumPy.
pub fn python(workspace: &Workspace) -> Result<()> {
    let packages = workspace.target.join("peers").join("numpy");
    install::require(&packages, Source::Python, PYTHON_PEERS)?;
    let mut tests = workspace.cargo_on_all("test", "--no-fail-fast python -- --ignored");
    tests.env(
        "TENSOR_TEST_PYTHON",
        support::pip::python().context("put a Python with pip on PATH")?,
    );
    let mut steps = Steps::new(&workspace.root);
    steps.run_some_tests(tests.env("PYTHONPATH", packages));
    steps.finish()
}

/// The program of one library's unit tests, from the build of all the tests. Asking cargo for that
/// package alone would build it again, and `--lib` would build tests that are turned off.
fn unit_tests(workspace: &Workspace, library: &str) -> Result<PathBuf> {
    let options = "--no-run --message-format=json-render-diagnostics";
    let messages = capture(workspace.cargo_on_all("test", options).stderr(Stdio::inherit()))?;
    let mut messages = Deserializer::from_slice(&messages).into_iter::<Value>().flatten();
    let found = messages.find(|m| m["target"]["name"] == library && m["profile"]["test"] == true);
    let program = found.as_ref().and_then(|message| message["executable"].as_str());
    program.map(PathBuf::from).with_context(|| format!("cargo built no tests of {library}"))
}
