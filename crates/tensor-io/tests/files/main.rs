//! Checks the readers and writers against the `safetensors` and `npyz` crates, and against Python.

mod bad_input;
mod changed;
mod convert;
mod forge;
mod gguf;
mod gguf_malformed;
mod gguf_python;
mod json_memory;
mod lazy;
mod load;
mod malformed;
mod mutations;
#[cfg(feature = "npz")]
mod npz;
#[cfg(feature = "npz")]
mod python;
mod read_npy;
#[cfg(unix)]
mod replace;
#[cfg(unix)]
mod rights;
mod saves;
mod shards;
mod stored;
mod write;
mod write_npy;

use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::NamedTempFile;
use tensor_core::{Cpu, Device, ErrorKind, Result};
use tensor_testkit::CountingHeap;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

/// Panics if `action` asks for a block of more than 256 KiB, whether or not it gets one.
#[track_caller]
fn in_small_blocks<R>(action: impl FnOnce() -> R) -> R {
    let (result, heap) = CountingHeap::measure(action);
    assert!(heap.largest_block <= 256 << 10, "{} bytes were asked for", heap.largest_block);
    result
}

#[test]
#[should_panic = "300000 bytes"]
fn a_large_block_is_noticed() {
    in_small_blocks(|| std::hint::black_box(vec![0u8; 300_000]));
}

/// A device whose counters no other test moves.
fn cpu() -> Device {
    Cpu::builder().threads(1).build().unwrap()
}

#[track_caller]
fn assert_fails<R: Debug>(result: Result<R>, kind: ErrorKind, parts: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "{part:?} is not in: {error}");
    }
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    file.as_file().write_all(bytes).unwrap();
    file
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}

const CHILD_FOLDER: &str = "TENSOR_IO_TEST_FOLDER";

/// Runs the calling test again in a process of its own, where [`child_folder`] gives `folder`.
fn child(folder: &Path) -> Command {
    // This name needs no right to the folders above the program.
    let linux = cfg!(target_os = "linux").then(|| "/proc/self/exe".into());
    let mut command = Command::new(linux.unwrap_or_else(|| std::env::current_exe().unwrap()));
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env(CHILD_FOLDER, folder);
    command
}

fn child_folder() -> Option<PathBuf> {
    std::env::var_os(CHILD_FOLDER).map(PathBuf::from)
}

#[cfg(unix)]
#[track_caller]
fn assert_passes(child: &mut Command) {
    let output = child.output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|x| String::from_utf8_lossy(x));
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}{errors}");
}
