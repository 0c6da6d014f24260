//! Tensors that stay in their file.

use std::fs;
use std::sync::Mutex;

use tensor_core::{DType, Encoding, ErrorKind, LazyTensor, Result, Tensor};
use tensor_io::{Gguf, Safetensors, SafetensorsWriter};
use tensor_testkit::gguf::GgufFile;

use crate::gguf::sample;
use crate::{assert_fails, cpu, file_of};

/// What the file holds for the tensor. One thread reads it, so the pieces come in order.
pub fn bytes_of(tensor: &LazyTensor) -> Result<Vec<u8>> {
    let bytes = Mutex::new(Vec::new());
    tensor.for_each_piece(&cpu(), 1, &|_, piece| {
        bytes.lock().unwrap().extend(piece);
    })?;
    Ok(bytes.into_inner().unwrap())
}

#[test]
fn a_lazy_tensor_outlives_its_reader() -> Result<()> {
    let file = file_of(&sample().to_bytes());
    let [matrix, quantised] = ["matrix", "quantised"].map(|x| Gguf::open(&file)?.lazy(x));
    let (matrix, quantised) = (matrix?, quantised?);
    assert_eq!(matrix.to_string(), format!("gguf: {}: tensor \"matrix\"", file.path().display()));
    assert_eq!((matrix.encoding(), matrix.shape()), (Encoding::Elements(DType::F32), &[2, 3][..]));
    let row = matrix.rows(1..2).unwrap().load(&cpu())?;
    assert_eq!(row.convert::<f32>()?.to_vec()?, [4.0, 5.0, 6.0]);
    assert_eq!(quantised.encoding(), Encoding::Blocks("Q8_0"));
    assert_eq!(bytes_of(&quantised)?, Vec::from_iter(0..68));
    Ok(())
}

#[test]
fn any_block_format_is_lazy_and_a_lacking_element_type_is_not() -> Result<()> {
    let contents =
        sample().tensor("rare", &[1, 256], 16, [0; 66]).tensor("shorts", &[1], 25, [0; 2]);
    let file = file_of(&contents.to_bytes());
    let gguf = Gguf::open(&file)?;
    assert_eq!(gguf.lazy("rare")?.encoding(), Encoding::Blocks("IQ2_XXS"));
    let path = file.path().to_str().unwrap();
    assert_eq!(gguf.lazy("bytes")?.load(&cpu())?.view::<i8>()?.to_vec()?, [-1, 7]);
    assert_fails(gguf.lazy("shorts"), ErrorKind::DType, &[path, "\"shorts\"", "I16"]);
    assert_fails(gguf.lazy("absent"), ErrorKind::InvalidArgument, &[path, "\"absent\""]);
    Ok(())
}

#[test]
fn identities_are_equal_only_for_the_same_bytes() -> Result<()> {
    let bytes = GgufFile::new().tensor_f32("a", &[1], &[1.0]).tensor_f32("b", &[1], &[2.0]);
    let [file, twin] = [(); 2].map(|()| file_of(&bytes.to_bytes()));
    let identity = |file, name| Gguf::open(file)?.lazy(name).map(|tensor| tensor.identity());
    let first = identity(&file, "a")?;
    assert_eq!(first, identity(&file, "a")?);
    assert_ne!(first, identity(&file, "b")?);
    assert_ne!(first, identity(&twin, "a")?);
    file.as_file().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_ne!(first, identity(&file, "a")?);
    Ok(())
}

#[test]
fn a_lazy_tensor_fails_once_its_file_has_changed() -> Result<()> {
    let (folder, device) = (tempfile::tempdir().unwrap(), cpu());
    let [gguf, safetensors] = ["a.gguf", "a.safetensors"].map(|name| folder.path().join(name));
    GgufFile::new().tensor_f32("x", &[2], &[1.0, 2.0]).save(&gguf);
    let x = Tensor::from_slice(&device, [2], &[1.0f32, 2.0])?;
    SafetensorsWriter::new().add("x", &x)?.save(&safetensors)?;
    for (format, path, tensor) in [
        ("gguf", &gguf, Gguf::open(&gguf)?.lazy("x")?),
        ("safetensors", &safetensors, Safetensors::open(&safetensors)?.lazy("x")?),
    ] {
        assert!(tensor.load(&device)?.convert::<f32>()? == x);
        fs::write(path, [0; 1000]).unwrap();
        let start = format!("{format}: {}: tensor \"x\": the file has changed", path.display());
        assert_fails(tensor.load(&device), ErrorKind::Format, &[&start]);
    }
    Ok(())
}
