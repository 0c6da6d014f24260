//! `cargo xtask test`: every check that needs only Rust, or with a flag those that need a BLAS or Python.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

use crate::api;
use crate::install::{self, Source};
use crate::process::{self, capture, cargo, works};
use crate::steps::Steps;
use crate::workspace::{Package, Workspace};

/// What the tests of `--python` import.
const PYTHON_PEERS: &[&str] = &["numpy>=2.3,<3", "safetensors>=0.5,<1"];

pub fn run(workspace: &Workspace) -> Result<()> {
    let here = |args: &str| cargo(&workspace.root, args);
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !works(here(subcommand).arg("--version")) {
            process::run(Command::new("rustup").args(["component", "add", component]))
                .with_context(|| format!("{component} is missing: install it as you did Rust"))?;
        }
    }
    let mut steps = Steps::new(&workspace.root);
    steps.run(&mut here("fmt --all --check"));
    steps.run(&mut workspace.cargo_in_benchmark("fmt --check"));
    steps.run(&mut workspace.cargo_on_all("clippy", "--all-targets -- -D warnings"));
    steps.run(&mut workspace.cargo_in_benchmark("clippy --all-targets -- -D warnings"));
    let mut docs = workspace.cargo_on_all("doc", "--no-deps --document-private-items");
    steps.run(docs.env("RUSTDOCFLAGS", "-D warnings"));
    let mut describe = api::describe(workspace)?;
    steps.check_or_skip(&mut describe, |describe| {
        process::run(describe)?;
        api::unreadable(workspace)?
            .map_or_else(|| api::check(workspace).map(|()| None), |why| Ok(Some(why)))
    });
    // Each library is built by itself, as its users build it: in a build of the workspace or of
    // the tests, another package may turn on a feature that this one forgot to ask for.
    for package in workspace.packages.iter().filter(|p| p.is_library || !p.features.is_empty()) {
        for features in package.feature_combinations() {
            let only = format!("--package {} --no-default-features", package.name);
            steps.run(&mut here(&format!("clippy {only} --features={features} -- -D warnings")));
        }
    }
    for package in workspace.libraries().filter(|package| package.name != "tensor-cuda") {
        steps.check(&mut tree_without_cuda(workspace, package), has_no_cudarc);
    }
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
    tests.env("TENSOR_TEST_PYTHON", crate::pip::python().context("put a Python with pip on PATH")?);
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

/// Lists what a user builds with the default features and all the others but `cuda`.
fn tree_without_cuda(workspace: &Workspace, package: &Package) -> Command {
    let others = package.features.iter().map(String::as_str).filter(|&feature| feature != "cuda");
    let (name, features) = (&package.name, Vec::from_iter(others).join(","));
    let args = format!("tree --package {name} --features={features} --edges no-dev --prefix none");
    cargo(&workspace.root, &args)
}

fn has_no_cudarc(tree: &mut Command) -> Result<()> {
    let tree = String::from_utf8(capture(tree)?)?;
    let found = tree.lines().any(|line| line.starts_with("cudarc "));
    ensure!(!found, "it depends on cudarc without the feature `cuda`");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cudarc_is_found_in_the_tree_that_has_it() {
        let workspace = Workspace::load().unwrap();
        let check = |name| {
            let package = workspace.packages.iter().find(|package| package.name == name).unwrap();
            has_no_cudarc(&mut tree_without_cuda(&workspace, package))
        };
        check("tensor-blas").unwrap();
        assert!(check("tensor-cuda").unwrap_err().to_string().contains("depends on cudarc"));
    }
}
