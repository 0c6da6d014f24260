//! What cargo knows about the workspace.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{capture, cargo};

/// The one feature that needs more than Rust. Only `cargo xtask test --mpi` and a benchmark turn it on.
pub const MPI: &str = "mpi";

pub struct Workspace {
    pub root: PathBuf,
    pub target: PathBuf,
    pub packages: Vec<Package>,
}

pub struct Package {
    pub name: String,
    pub folder: PathBuf,
    /// All but `default` and [`MPI`].
    pub features: Vec<String>,
    /// Whether it is a library that is published.
    pub is_library: bool,
}

impl Workspace {
    /// The workspace's manifest defines this profile.
    pub const TESTS_PROFILE: &str = "suite";

    pub fn load() -> Result<Workspace> {
        let directory = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(".".into());
        let json =
            capture(&mut cargo(Path::new(&directory), "metadata --no-deps --format-version 1"))?;
        Workspace::parse(&serde_json::from_slice(&json)?).context("cannot read cargo's metadata")
    }

    fn parse(metadata: &Value) -> Option<Workspace> {
        Some(Workspace {
            root: metadata["workspace_root"].as_str()?.into(),
            target: metadata["target_directory"].as_str()?.into(),
            packages: metadata["packages"]
                .as_array()?
                .iter()
                .map(Package::parse)
                .collect::<Option<_>>()?,
        })
    }

    /// The packages that are published.
    pub fn libraries(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(|package| package.is_library)
    }

    /// A cargo command on every package with all its [`Package::features`]. Cargo merges the features of all that a
    /// command selects, so commands share one build only if they select the same.
    pub fn cargo_on_all(&self, subcommand: &str, args: &str) -> Command {
        let features = all_features(&self.packages);
        cargo(&self.root, &format!("{subcommand} --workspace {features} {args}"))
    }

    /// [`Workspace::cargo_on_all`] with the tests' profile. Features only add, so this one build has
    /// every test.
    pub fn cargo_on_tests(&self, subcommand: &str, args: &str) -> Command {
        self.cargo_on_all(subcommand, &format!("--profile {} {args}", Self::TESTS_PROFILE))
    }

    /// Where [`Workspace::cargo_on_tests`] builds.
    pub fn tests_folder(&self) -> PathBuf {
        self.target.join(Self::TESTS_PROFILE)
    }

    /// The benchmark's folder, which is a workspace of its own.
    pub fn benchmark(&self) -> PathBuf {
        self.root.join("benches").join("peers")
    }

    /// Cargo in the benchmark's workspace, building into this one's target folder.
    pub fn cargo_in_benchmark(&self, args: &str) -> Command {
        let mut command = cargo(&self.benchmark(), args);
        command.env("CARGO_TARGET_DIR", &self.target);
        command
    }
}

/// Cargo's option for all the [`Package::features`] of these packages.
pub fn all_features<'a>(packages: impl IntoIterator<Item = &'a Package>) -> String {
    let each = |x: &'a Package| x.features.iter().map(|feature| format!("{}/{feature}", x.name));
    format!("--features={}", Vec::from_iter(packages.into_iter().flat_map(each)).join(","))
}

impl Package {
    fn parse(package: &Value) -> Option<Package> {
        let features = package["features"].as_object()?.keys();
        Some(Package {
            name: package["name"].as_str()?.into(),
            folder: Path::new(package["manifest_path"].as_str().unwrap_or("")).with_file_name(""),
            features: features
                .filter(|name| !["default", MPI].contains(&name.as_str()))
                .cloned()
                .collect(),
            is_library: package["publish"].is_null()
                && package["targets"].as_array()?.iter().any(|target| target["kind"][0] == "lib"),
        })
    }

    /// No feature, each alone and all together, as cargo's `--features` takes them.
    pub fn feature_combinations(&self) -> Vec<String> {
        let mut combinations = [vec![String::new()], self.features.clone()].concat();
        combinations.extend((self.features.len() > 1).then(|| self.features.join(",")));
        combinations
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_combinations_are_none_each_and_all_of_the_declared_features() {
        let features = json!({"a": [], "b": ["dep:x"], "c": [], "default": ["a"], "mpi": []});
        let package = Package::parse(&json!({"name": "x", "features": features, "targets": []}));
        let want = ["", "a", "b", "c", "a,b,c"];
        assert_eq!(package.unwrap().feature_combinations(), want);
    }

    #[test]
    fn cargo_tells_published_libraries_from_the_rest() {
        let packages = Workspace::load().unwrap().packages;
        let is_library = |name| packages.iter().find(|p| p.name == name).map(|p| p.is_library);
        let found = ["tensor-core", "tensor-testkit", "xtask"].map(is_library);
        assert_eq!(found, [true, false, false].map(Some));
    }
}
