//! Seeded damage to good files. Each either loads or is refused by its path, in little memory.

use std::fs;
use std::path::Path;

use serde_json::json;
use tensor_core::{AnyTensor, Result, Tensor};
use tensor_io::{Npy, Safetensors};
use tensor_testkit::mutants;

use crate::{cpu, forge, in_small_blocks};

const ROUNDS: usize = 1500;
const TOKENS: &[&[u8]] = &[
    b"(",
    b")",
    b"[",
    b"]",
    b"{",
    b"}",
    b"'",
    b"\"",
    b"\\",
    b",",
    b" ",
    b"-",
    b"0",
    b"L",
    b"../",
    b"4294967296",
    b"18446744073709551615",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
];

/// Gives `load` damaged copies of `good`, under this name, and `check` whatever it accepts.
fn sweep<R>(path: &Path, good: &[u8], load: impl Fn() -> Result<R>, check: impl Fn(&[u8], R)) {
    let mut accepted = 0;
    for bytes in mutants(good, TOKENS).take(ROUNDS) {
        // Some file systems flush a file that is emptied and written again.
        _ = fs::remove_file(path);
        fs::write(path, &bytes).unwrap();
        match in_small_blocks(&load) {
            Ok(loaded) => {
                accepted += 1;
                check(&bytes, loaded);
            }
            Err(error) => {
                let folder = path.parent().unwrap().to_str().unwrap();
                assert!(error.to_string().contains(folder), "{error}");
            }
        }
    }
    assert!((10..ROUNDS / 2).contains(&accepted), "{accepted} were accepted");
}

fn bytes_of(tensor: &AnyTensor) -> usize {
    tensor.shape().iter().product::<usize>() * tensor.dtype().size()
}

fn load_all(path: &Path) -> Result<Vec<AnyTensor>> {
    let (file, device) = (Safetensors::open(path)?, cpu());
    file.entries().map(|entry| file.load_any(entry.name(), &device)).collect()
}

fn two_tensors() -> Vec<u8> {
    let header = json!({
        "a": {"dtype": "F16", "shape": [2, 3], "data_offsets": [0, 12]},
        "b": {"dtype": "BOOL", "shape": [4], "data_offsets": [12, 16]},
    });
    forge::safetensors(header, &[1; 16])
}

#[test]
fn a_damaged_npy_file_loads_as_its_stream_does() {
    let folder = tempfile::tempdir().unwrap();
    let (path, device) = (folder.path().join("x.npy"), cpu());
    let good = forge::npy("'>f4'", "(2, 3)", &[1; 24]);
    sweep(
        &path,
        &good,
        || Npy::open(&path)?.load_any(&device),
        |bytes, tensor| {
            assert!(bytes_of(&tensor) < bytes.len());
            let streamed = Npy::from_reader(bytes).unwrap().convert::<f64>(&device).unwrap();
            let bits = |x: Tensor<f64>| Vec::from_iter(x.iter().unwrap().map(f64::to_bits));
            assert_eq!(bits(streamed), bits(tensor.convert().unwrap()));
        },
    );
}

#[test]
fn a_damaged_safetensors_file_loads_only_if_the_safetensors_crate_takes_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.safetensors");
    sweep(
        &path,
        &two_tensors(),
        || load_all(&path),
        |bytes, tensors| {
            let peer = safetensors::SafeTensors::deserialize(bytes).unwrap();
            let total: usize = peer.iter().map(|(_, tensor)| tensor.data().len()).sum();
            assert_eq!(tensors.iter().map(bytes_of).sum::<usize>(), total);
        },
    );
}

#[test]
fn a_damaged_index_never_opens_part_of_a_shard() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("s"), two_tensors()).unwrap();
    let good = json!({"metadata": {"total_size": 16}, "weight_map": {"a": "s", "b": "s"}});
    let path = folder.path().join("x.json");
    let check = |_: &[u8], tensors: Vec<_>| assert_eq!(tensors.len(), 2);
    sweep(&path, good.to_string().as_bytes(), || load_all(&path), check);
}

#[cfg(feature = "npz")]
#[test]
fn a_damaged_archive_never_gives_other_values() {
    let folder = tempfile::tempdir().unwrap();
    let (path, device) = (folder.path().join("x.npz"), cpu());
    let array = forge::npy("'|u1'", "(3,)", &[1, 2, 3]);
    let members = [("a.npy", true), ("b.npy", false)];
    let good = forge::zip(&members.map(|(name, packed)| forge::Member::new(name, packed, &array)));
    let load = || {
        let archive = tensor_io::Npz::open(&path)?;
        Ok([archive.load::<u8>("a", &device)?, archive.load("b", &device)?])
    };
    sweep(&path, &good, load, |_, tensors| {
        assert_eq!(tensors.map(|tensor| tensor.to_vec().unwrap()), [[1, 2, 3]; 2]);
    });
}
