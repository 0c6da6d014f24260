//! Files that release 0.1.0 saved, which are in `data/0.1.0`.

use std::path::{Path, PathBuf};

use tensor_core::{Result, bf16};
use tensor_io::{Safetensors, load_npy};

use crate::shards::{contents, save, standard_names};
use crate::{cpu, names_in};

const WEIGHT: [f32; 4] = [1.5, -2.0, 0.25, 8.0];
const IDS: [i64; 2] = [7, 1 << 40];

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files/data/0.1.0").join(name)
}

#[test]
fn its_whole_file_and_its_shards_open() -> Result<()> {
    for name in ["whole.safetensors", "model.safetensors"] {
        let file = Safetensors::open(stored(name))?;
        assert_eq!(file.load::<f32>("weight", &cpu())?.to_vec()?, WEIGHT);
        assert_eq!(file.load::<i64>("ids", &cpu())?.to_vec()?, IDS);
        assert_eq!(file.load::<bool>("mask", &cpu())?.to_vec()?, [true, false]);
        assert_eq!(file.load::<bf16>("scale", &cpu())?.get([])?, bf16::from_f32(3.0));
        assert_eq!(*file.metadata(), [("note".into(), "kept".into())].into());
    }
    Ok(())
}

#[test]
fn its_shards_are_replaced() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    for name in standard_names(2) {
        std::fs::write(folder.path().join(&name), std::fs::read(stored(&name)).unwrap()).unwrap();
    }
    save(folder.path(), 30, 7, |_| Ok(()))?;
    assert_eq!((contents(&folder), names_in(&folder)), (vec![7; 41], standard_names(2)));
    Ok(())
}

#[test]
fn its_npy_file_opens() -> Result<()> {
    assert_eq!(load_npy::<f32>(stored("weight.npy"), &cpu())?.to_vec()?, WEIGHT);
    Ok(())
}

#[cfg(feature = "npz")]
#[test]
fn its_archive_opens() -> Result<()> {
    let archive = tensor_io::Npz::open(stored("arrays.npz"))?;
    assert_eq!(archive.load::<f32>("weight", &cpu())?.to_vec()?, WEIGHT);
    assert_eq!(archive.load::<i64>("ids", &cpu())?.to_vec()?, IDS);
    Ok(())
}
