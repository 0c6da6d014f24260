//! Files go both ways between us and real NumPy and safetensors, which `peer.py` calls.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;
use tensor_core::{AnyTensor, DType, Element, Result, Tensor, with_element};
use tensor_io::{Npy, Npz, NpzWriter, Safetensors, SafetensorsWriter, save_npy};

use crate::{cpu, names_in};

fn python(step: &str, folder: &Path) {
    let interpreter =
        std::env::var_os("TENSOR_TEST_PYTHON").expect("TENSOR_TEST_PYTHON is not set");
    let arguments: [&OsStr; 4] =
        ["-c".as_ref(), include_str!("peer.py").as_ref(), step.as_ref(), folder.as_ref()];
    assert!(Command::new(interpreter).args(arguments).status().unwrap().success());
}

/// The arrays that `peer.py` has, under its names.
fn arrays() -> Result<Vec<(String, AnyTensor)>> {
    use DType::{Bool, F16, F32, F64, I8, I32, I64, U8, U32};
    let names = "float16 float32 float64 int8 int32 int64 uint8 uint32 bool".split(' ');
    let types = names.zip([F16, F32, F64, I8, I32, I64, U8, U32, Bool]);
    let shapes: [&[usize]; 7] =
        [&[], &[0], &[3, 0, 2], &[5], &[2, 3], &[2, 3, 4], &[1, 2, 1, 2, 1, 2, 1, 2]];
    let all = types.flat_map(|dtype| shapes.map(|shape| (dtype, shape)));
    let make = |((name, dtype), shape): ((&str, DType), &[usize])| {
        let counting = (0..shape.iter().product::<usize>() as i64).map(|i| i % 7);
        let tensor = with_element!(dtype, T => {
            Tensor::from_iter(&cpu(), shape, counting.map(i64::cast::<T>))?.into()
        });
        Ok((format!("{name} {shape:?}"), tensor))
    };
    all.chain([(("int32", I32), &[301, 300][..])]).map(make).collect()
}

#[test]
#[ignore = "needs Python: cargo xtask test --python"]
fn we_load_what_they_save() -> Result<()> {
    let (folder, device) = (tempdir().unwrap(), cpu());
    let at = |name: &str| folder.path().join(name);
    python("write", folder.path());
    let archives = ["0", "1", "2", "3", "zip64"].map(|name| Npz::open(at(&format!("{name}.npz"))));
    let archives = archives.map(Result::unwrap);
    let checkpoints = [Safetensors::open(at("whole.safetensors"))?, Safetensors::open(&folder)?];
    assert!(checkpoints.iter().all(|file| file.metadata()["format"] == "np"));
    for (name, want) in arrays()? {
        let lone = (0..12).map(|n| Npy::open(at(&format!("{name}.{n}.npy")))?.load_any(&device));
        let all = lone
            .chain(archives.iter().map(|file| file.load_any(&name, &device)))
            .chain(checkpoints.iter().map(|file| file.load_any(&name, &device)));
        for (source, got) in all.enumerate() {
            let got = got?;
            assert_eq!(got.dtype(), want.dtype(), "{name} from {source}");
            assert!(got.convert::<f64>()? == want.convert::<f64>()?, "{name} from {source}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs Python: cargo xtask test --python"]
fn they_load_what_we_save() -> Result<()> {
    let (folder, arrays) = (tempdir().unwrap(), arrays()?);
    let at = |name: &str| folder.path().join(name);
    let (mut archive, mut checkpoint) = (NpzWriter::new(), SafetensorsWriter::new());
    for (name, tensor) in &arrays {
        let path = at(&format!("{name}.npy"));
        with_element!(tensor.dtype(), T => save_npy(path, tensor.view::<T>()?))?;
        archive.add_any(name, tensor)?;
        checkpoint.add_any(name, tensor)?;
    }
    archive.save(at("plain.npz"))?;
    archive.compressed(true).save(at("packed.npz"))?;
    let (mut named, x) = (NpzWriter::new(), &arrays[0].1);
    named
        .add_any("é", x)?
        .add_any("c:x", x)?
        .add_any("dense/kernel:0", x)?
        .save(at("names.npz"))?;
    checkpoint.metadata("format", "np").save(at("whole.safetensors"))?;
    checkpoint.max_shard_bytes(500).save(at("model.safetensors"))?;
    assert!(names_in(&folder).iter().any(|name| name.starts_with("model-00003-of-")));
    python("check", folder.path());
    Ok(())
}
