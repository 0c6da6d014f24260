//! The README's demo and a user's crate build beside an `nvcc` that cudarc does not know.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use crate::page::root;

/// cudarc reads the release from the fourth line.
const NVCC: &str =
    "#!/bin/sh\nprintf '\\n\\n\\nCuda compilation tools, release 99.9, V99.9.0\\n'\n";

/// Checks cudarc as the package of `manifest` builds it. Nothing else in the build runs `nvcc`.
fn check_cudarc(manifest: &Path, folder: &Path) -> Output {
    let nvcc = folder.join("nvcc");
    fs::write(&nvcc, NVCC).unwrap();
    fs::set_permissions(&nvcc, fs::Permissions::from_mode(0o755)).unwrap();
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([folder.into()].into_iter().chain(env::split_paths(&path))).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["check", "--offline", "--package", "cudarc", "--target-dir"])
        .arg(folder.join("target"));
    cargo.current_dir(manifest.parent().unwrap()).env("PATH", path);
    cargo.env_remove("CUDARC_CUDA_VERSION").output().unwrap()
}

#[track_caller]
fn assert_builds(output: &Output) {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_demo_builds_beside_a_newer_nvcc() {
    let folder = tempfile::tempdir().unwrap();
    assert_builds(&check_cudarc(&root().join("examples/demo/Cargo.toml"), folder.path()));
}

#[test]
fn a_users_crate_builds_beside_a_newer_nvcc_with_the_manuals_setting() {
    let temporary = tempfile::tempdir().unwrap();
    let (folder, library) = (temporary.path(), root().join("crates/tensor-cuda"));
    let manifest = folder.join("Cargo.toml");
    let package = "[package]\nname = 'user'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]";
    let dependency = format!("[dependencies]\ntensor-cuda.path = {library:?}");
    fs::write(&manifest, format!("{package}\n{dependency}")).unwrap();
    fs::write(folder.join("lib.rs"), "").unwrap();
    fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let refusal = String::from_utf8(check_cudarc(&manifest, folder).stderr).unwrap();
    assert!(refusal.contains("99.9"), "the setting is no longer needed:\n{refusal}");

    let page = fs::read_to_string(root().join("docs/cuda.md")).unwrap();
    let setting = page.split("```").find_map(|block| block.strip_prefix("toml\n[env]")).unwrap();
    fs::create_dir(folder.join(".cargo")).unwrap();
    fs::write(folder.join(".cargo/config.toml"), format!("[env]{setting}")).unwrap();
    assert_builds(&check_cudarc(&manifest, folder));
}
