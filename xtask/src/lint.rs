//! `cargo xtask lint`: the checks that read the code and run none of it.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::imports;
use crate::process::{self, capture, cargo, works};
use crate::steps::Steps;
use crate::workspace::{Package, Workspace};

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
    check_imports(&mut steps, workspace);
    steps.finish()
}

/// `cargo xtask lint imports`.
pub fn imports(workspace: &Workspace) -> Result<()> {
    let mut steps = Steps::new(&workspace.root);
    check_imports(&mut steps, workspace);
    steps.finish()
}

fn check_imports(steps: &mut Steps<'_>, workspace: &Workspace) {
    for package in workspace.libraries() {
        let name = format!("the imports of {}", package.name);
        steps.named(name, || imports::check(&package.folder.join("src")));
    }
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
