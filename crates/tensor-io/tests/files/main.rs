//! Checks the readers and writers against the `safetensors` and `npyz` crates, and against Python.

mod bad_input;
mod forge;
mod heap;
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
mod shards;
mod write;
mod write_npy;

use std::fmt::Debug;
use std::fs;
use std::path::Path;

use tempfile::NamedTempFile;
use tensor_core::{Cpu, Device, ErrorKind, Result};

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
    fs::write(&file, bytes).unwrap();
    file
}

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    names.sort();
    names
}
