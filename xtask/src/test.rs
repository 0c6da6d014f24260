//! `cargo xtask test`: every check that needs only Rust, or with `--cblas` those that need a BLAS.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{self, cargo, describe, works};
use crate::workspace::Workspace;

/// Runs every step, even after one has failed, so that one run shows all that is wrong.
pub fn run(workspace: &Workspace) -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !works(cargo(&workspace.root, subcommand).arg("--version")) {
            process::run(Command::new("rustup").args(["component", "add", component]))
                .with_context(|| format!("{component} is missing: install it as you did Rust"))?;
        }
    }
    let mut steps = steps(workspace);
    let mut failed = Vec::new();
    for step in &mut steps {
        let directory =
            step.get_current_dir().and_then(|path| path.strip_prefix(&workspace.root).ok());
        let line = match directory.filter(|path| !path.as_os_str().is_empty()) {
            Some(path) => format!("(cd {} && {})", path.display(), describe(step)),
            None => describe(step),
        };
        eprintln!("\n$ {line}");
        if !step.status().with_context(|| format!("cannot start `{line}`"))?.success() {
            failed.push(line);
        }
    }
    let (count, list) = (steps.len(), failed.join("\n  "));
    ensure!(failed.is_empty(), "{} of {count} steps failed:\n  {list}", failed.len());
    eprintln!("\nAll {count} steps passed.");
    Ok(())
}

/// `cargo xtask test --cblas`: the tests of the system BLAS, against OpenBLAS.
pub fn cblas(workspace: &Workspace) -> Result<()> {
    let args = "test --package tensor-blas --all-features --lib tests::system -- --include-ignored";
    let library = crate::bench::openblas(workspace)?;
    process::run(cargo(&workspace.root, args).env("TENSOR_TEST_CBLAS", library))
}

fn steps(workspace: &Workspace) -> Vec<Command> {
    let here = |args: &str| cargo(&workspace.root, args);
    let mut docs = here("doc --workspace --no-deps --all-features --document-private-items");
    docs.env("RUSTDOCFLAGS", "-D warnings");
    let mut steps = vec![
        here("fmt --all --check"),
        workspace.cargo_in_benchmark("fmt --check"),
        here("clippy --workspace --all-targets -- -D warnings"),
        workspace.cargo_in_benchmark("clippy --all-targets -- -D warnings"),
        docs,
    ];
    // Each library is built by itself, as its users build it: in a build of the workspace or of
    // the tests, another package may turn on a feature that this one forgot to ask for.
    for package in workspace.packages.iter().filter(|p| p.is_library || !p.features.is_empty()) {
        let only = format!("--package {}", package.name);
        for features in package.feature_combinations() {
            let features = format!("--no-default-features --features={features}");
            steps.push(here(&format!("clippy {only} {features} -- -D warnings")));
        }
        if !package.features.is_empty() {
            steps.push(here(&format!("clippy {only} --all-features --all-targets -- -D warnings")));
            steps.push(here(&format!("test {only} --all-features --no-fail-fast")));
        }
    }
    steps.push(workspace.cargo_in_benchmark("test"));
    steps.push(here("test --workspace --no-fail-fast"));
    steps
}
