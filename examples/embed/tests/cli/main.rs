//! Runs the program as a user would, and counts the allocations of its library.

mod bad_input;
mod cuda;
mod download;
mod memory;
mod mock_hub;
mod real_model;
mod recipe;
mod reference;
mod results;
mod simulator;
mod tiny;

use std::fs;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output};

fn program() -> Command {
    Command::new(env!("CARGO_BIN_EXE_embed"))
}

/// It borrows the folder, since a temporary one must outlive the run.
fn with_model(folder: &impl AsRef<Path>) -> Command {
    let mut command = program();
    command.arg("--model").arg(folder.as_ref());
    command
}

fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).unwrap();
    file.rewind().unwrap();
    command.stdin(file).output().unwrap()
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

fn read_rows(path: &Path) -> Vec<Vec<f32>> {
    let file = npyz::NpyFile::new(fs::File::open(path).unwrap()).unwrap();
    let &[_, width] = file.shape() else { panic!("the shape is {:?}", file.shape()) };
    file.into_vec().unwrap().chunks(width as usize).map(<[f32]>::to_vec).collect()
}

/// The rows that a successful run saves.
#[track_caller]
fn embeddings(command: &mut Command, input: impl AsRef<[u8]>) -> Vec<Vec<f32>> {
    let folder = tempfile::tempdir().unwrap();
    let output = run(command.arg("--out").arg(folder.path().join("out.npy")), input);
    assert!(output.status.success() && output.stdout.is_empty(), "{}", stderr(&output));
    read_rows(&folder.path().join("out.npy"))
}

/// Checks that a run fails cleanly, says all the `parts`, and leaves an old output file as it was.
#[track_caller]
fn assert_fails(command: &mut Command, input: impl AsRef<[u8]>, parts: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npy");
    fs::write(&path, "old").unwrap();
    let output = run(command.arg("--out").arg(&path), input);
    let message = stderr(&output);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {message}", output.status);
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
    assert_eq!(fs::read(path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[track_caller]
fn assert_close(ours: &[f32], expected: &[impl Copy + Into<f64>], what: &str) {
    assert_eq!(ours.len(), expected.len(), "{what}");
    for (&ours, &expected) in ours.iter().zip(expected) {
        let (ours, expected) = (f64::from(ours), expected.into());
        assert!((ours - expected).abs() <= 2e-6, "{what}: {ours} against {expected}");
    }
}

/// Returns the rows, which are checked to have the same bits however the work is shared.
#[track_caller]
fn same_for_any_sharing(command: impl Fn() -> Command, input: &[u8]) -> Vec<Vec<f32>> {
    let with = |workers, threads| {
        embeddings(command().args(["--workers", workers, "--threads", threads]), input)
    };
    let bits = |rows: &[Vec<f32>]| rows.concat().into_iter().map(f32::to_bits).collect::<Vec<_>>();
    let alone = with("1", "1");
    for (workers, threads) in [("1", "2"), ("16", "1"), ("2", "3")] {
        assert!(bits(&with(workers, threads)) == bits(&alone), "{workers} x {threads} differs");
    }
    alone
}
