//! `cargo xtask package`: packages the libraries, and uses them as an outsider would.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::process::{self, capture, cargo};
use crate::workspace::{Workspace, all_features};

const PROGRAM: &str = "testing/conformance/tests/first_use.rs";
const ITS_CRATES: [&str; 4] = ["tensor-core", "tensor-fill", "tensor-rand", "tensor-blas"];
/// No crate whose name has one of these may reach a user of `tensor-core` and `tensor-fill`.
const UNWANTED: [&str; 4] = ["rand", "cuda", "blas", "gemm"];

pub fn run(workspace: &Workspace) -> Result<()> {
    let outside = tempfile::tempdir().context("cannot make a temporary folder")?;
    let project = |name: &str, dependencies: &str| {
        new_project(&outside.path().join(name), &workspace.root.join(PROGRAM), dependencies)
    };
    let patch = package_and_unpack(workspace, outside.path())?;
    let on = |crates: &[&str], source: &str| {
        String::from_iter(crates.iter().map(|name| format!("{name} = {source}\n")))
    };

    let small = project("small", &(on(&ITS_CRATES[..2], "\"*\"") + &patch))?;
    let built = crates_of(&small)?;
    let unwanted = |name: &&String| UNWANTED.iter().any(|part| name.contains(part));
    let found = Vec::from_iter(built.iter().filter(unwanted));
    ensure!(found.is_empty(), "a user of tensor-core and tensor-fill builds {found:?}");

    let packaged = project("packaged", &(on(&ITS_CRATES, "\"*\"") + &patch))?;
    let from_packages = build_and_run(&packaged)?;
    // Git gives the last commit, and not the working tree.
    let url = serde_json::to_string(&file_url(&workspace.root))?;
    let from_git =
        build_and_run(&project("git", &on(&ITS_CRATES, &format!("{{ git = {url} }}")))?)?;

    println!("tensor-core and tensor-fill build: {}", Vec::from_iter(built).join(", "));
    println!("first_use passed from the packages: {from_packages}");
    println!("first_use passed from git:          {from_git}");
    Ok(())
}

/// Returns the part of a manifest that makes cargo take the unpacked crates for the published ones.
fn package_and_unpack(workspace: &Workspace, folder: &Path) -> Result<String> {
    // Cargo would verify against its unpacked copy of an earlier package with the same version, were
    // the target folder the same.
    let target = folder.join("target");
    let mut package = cargo(&workspace.root, "package --allow-dirty --target-dir");
    package
        .arg(&target)
        .arg(all_features(workspace.libraries()))
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    process::run(package.args(workspace.libraries().flat_map(|p| ["--package", &p.name])))?;
    let mut patch = String::from("\n[patch.crates-io]\n");
    for library in workspace.libraries() {
        let stem = format!("{}-{}", library.name, env!("CARGO_PKG_VERSION"));
        let archive = target.join(format!("package/{stem}.crate"));
        process::run(Command::new("tar").arg("-xzf").arg(archive).current_dir(folder))?;
        for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
            ensure!(folder.join(&stem).join(file).is_file(), "the package {stem} has no {file}");
        }
        patch += &format!("{} = {{ path = \"../{stem}\" }}\n", library.name);
    }
    Ok(patch)
}

fn new_project(folder: &Path, program: &Path, dependencies: &str) -> Result<PathBuf> {
    let head =
        "[package]\nname = \"first-use\"\nedition = \"2024\"\n\n[workspace]\n\n[dependencies]";
    fs::create_dir_all(folder.join("src"))
        .and_then(|()| fs::write(folder.join("Cargo.toml"), format!("{head}\n{dependencies}")))
        .and_then(|()| fs::copy(program, folder.join("src/main.rs")))
        .with_context(|| format!("cannot copy {} to {}", program.display(), folder.display()))?;
    Ok(folder.into())
}

/// The names of the crates that a build of the project compiles, beside itself.
fn crates_of(project: &Path) -> Result<BTreeSet<String>> {
    let tree = String::from_utf8(capture(&mut cargo(project, "tree --prefix none"))?)?;
    Ok(tree.lines().skip(1).filter_map(|line| line.split(' ').next()).map(Into::into).collect())
}

/// Runs a clean release build, and says what it took without the downloads.
fn build_and_run(project: &Path) -> Result<String> {
    let (crates, start) = (crates_of(project)?.len(), Instant::now());
    process::run(&mut cargo(project, "build --release --target-dir target"))?;
    let seconds = start.elapsed().as_secs_f64();
    process::run(&mut cargo(project, "run --release --target-dir target"))?;
    Ok(format!("{crates} crates built in {seconds:.0} s"))
}

fn file_url(path: &Path) -> String {
    let path = path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-_.:".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    format!("file:///{}", String::from_iter(path.trim_start_matches('/').bytes().map(escape)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_folder_with_any_name_has_a_url() {
        assert_eq!(super::file_url("/a b/c#é".as_ref()), "file:///a%20b/c%23%C3%A9");
    }
}
