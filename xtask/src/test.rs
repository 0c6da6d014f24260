//! `cargo xtask test`: the tests that need only Rust, or with a flag those that need more.

use anyhow::{Context, Result};

use crate::install::{self, Source};
use crate::programs;
use crate::report::Report;
use crate::steps::Steps;
use crate::workspace::Workspace;

/// What the tests of `--python` import.
const PYTHON_PEERS: &[&str] =
    &["gguf>=0.19,<0.20", "numpy>=2.3,<3", "onnx==1.22.0", "safetensors>=0.5,<1"];

pub fn run(workspace: &Workspace) -> Result<()> {
    let mut steps = Steps::new(&workspace.root);
    steps.check(&mut workspace.cargo_on_tests("test", "--no-run"), |cargo| {
        let programs = programs::build(workspace, cargo)?;
        let mut jobs = Vec::from_iter(programs.iter().map(|p| (&*p.name, p.command(""))));
        // Doc tests are compiled as they run, so they take long and start first.
        jobs.insert(0, ("docs", workspace.cargo_on_tests("test", "--doc --no-fail-fast")));
        let logs = workspace.tests_folder().join("logs");
        programs::run_side_by_side(jobs, &logs, |(name, mut command)| {
            let report = Report::of(name, &mut command, &logs)?;
            println!("{report}");
            Ok(report.counts)
        })
    });
    steps.finish()
}

/// `cargo xtask test --peers`: the tests of `benches/peers`, which share no build with the others.
pub fn peers(workspace: &Workspace) -> Result<()> {
    let mut steps = Steps::new(&workspace.root);
    steps.run_some_tests(&mut workspace.cargo_in_benchmark("test --no-default-features"));
    steps.finish()
}

/// `cargo xtask test --model`: the tests that run the real models which `embed` and `generate` download.
pub fn model(workspace: &Workspace) -> Result<()> {
    let mut steps = Steps::new(&workspace.root);
    steps.run_some_tests(
        &mut workspace.cargo_on_tests("test", "--test cli -- --ignored real_model::"),
    );
    steps.finish()
}

/// `cargo xtask test --cblas`: the tests of the system BLAS, against OpenBLAS.
pub fn cblas(workspace: &Workspace) -> Result<()> {
    let library = crate::bench::openblas(workspace)?;
    // Asking cargo for this package alone would build it again, with other features.
    let programs = programs::build(workspace, &mut workspace.cargo_on_tests("test", "--no-run"))?;
    let mut steps = Steps::new(&workspace.root);
    for (name, filter) in
        [("tensor-blas/lib", "tests::system"), ("tensor-conformance/suite", "[cblas]")]
    {
        let program = programs.iter().find(|program| program.name == name);
        let mut tests = program.with_context(|| format!("cargo did not build {name}"))?.command("");
        tests.args([filter, "--include-ignored"]).env("TENSOR_TEST_CBLAS", &library);
        steps.run_some_tests(&mut tests);
    }
    steps.finish()
}

/// `cargo xtask test --python`: the tests that exchange files and memory with NumPy, and every op against it.
pub fn python(workspace: &Workspace) -> Result<()> {
    let packages = workspace.target.join("peers").join("numpy");
    install::require(&packages, Source::Python, PYTHON_PEERS)?;
    let mut tests = workspace.cargo_on_tests("test", "--no-fail-fast python -- --ignored");
    tests.env(
        "TENSOR_TEST_PYTHON",
        support::pip::python().context("put a Python with pip on PATH")?,
    );
    let mut steps = Steps::new(&workspace.root);
    steps.run_some_tests(tests.env("PYTHONPATH", packages));
    steps.run(&mut workspace.cargo_on_tests("build", "--lib --bins --examples"));
    let mut ops = crate::bench::eager(workspace, &workspace.tests_folder().join("eager-bench"))?;
    steps.run(ops.args(["--check", "--sizes", "l2"]));
    steps.finish()
}
