//! Sound GGUF files: their tensors, their metadata and their parts.

use std::fs;
use std::path::Path;

use tempfile::tempdir;
use tensor_core::{DType, ErrorKind, Result, bf16, f16};
use tensor_io::{Gguf, GgufArray, GgufStrings, GgufValue};
use tensor_testkit::gguf::{BF16, F16, GgufFile, Q4_K, Q8_0};
use tensor_testkit::{CountingHeap, fails};

use crate::{assert_fails, cpu, file_of};

/// A file with most kinds of value and tensor.
pub fn sample() -> GgufFile {
    GgufFile::new()
        .set("name", "tïny")
        .set("layers", 2u32)
        .set("tokens", vec!["a", "", "é▁"])
        .set("scores", vec![0.5f32, -1.0])
        .set("nested", vec![vec![1i16], vec![]])
        .tensor_f32("matrix", &[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
        .tensor("quantised", &[2, 32], Q8_0, Vec::from_iter(0..68))
        .tensor_f32("empty", &[0, 4], &[])
        .tensor("half", &[1], F16, f16::from_f32(1.5).to_le_bytes())
        .tensor("bytes", &[2], 24, [0xff, 7])
        .tensor("scalar", &[], BF16, bf16::from_f32(-2.0).to_le_bytes())
}

#[test]
fn tensors_load_in_both_versions_and_at_any_alignment() -> Result<()> {
    let aligned = [1, 8, 24, 64, 4096].map(|bytes| sample().alignment(bytes));
    for contents in [sample(), sample().version(2)].into_iter().chain(aligned) {
        let (file, device) = (file_of(&contents.to_bytes()), cpu());
        let gguf = Gguf::open(&file)?;
        let listed = gguf.entries().map(|entry| (entry.name(), entry.dtype_name(), entry.shape()));
        let wanted: [(_, _, &[usize]); 6] = [
            ("matrix", "F32", &[2, 3]),
            ("quantised", "Q8_0", &[2, 32]),
            ("empty", "F32", &[0, 4]),
            ("half", "F16", &[1]),
            ("bytes", "I8", &[2]),
            ("scalar", "BF16", &[]),
        ];
        assert_eq!(Vec::from_iter(listed), wanted);
        assert_eq!(gguf.load::<f32>("matrix", &device)?.to_vec()?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        assert_eq!(gguf.load_any("empty", &device)?.dtype(), DType::F32);
        assert_eq!(gguf.convert::<f32>("half", &device)?.to_vec()?, [1.5]);
        assert_eq!(gguf.load::<i8>("bytes", &device)?.to_vec()?, [-1, 7]);
        assert_eq!(gguf.convert::<i32>("bytes", &device)?.to_vec()?, [-1, 7]);
        assert_eq!(gguf.convert::<f32>("scalar", &device)?.to_vec()?, [-2.0]);
    }
    Ok(())
}

#[test]
fn loading_a_quantised_tensor_points_to_lazy() -> Result<()> {
    let file = file_of(&GgufFile::new().tensor("w", &[1, 256], Q4_K, [0; 144]).to_bytes());
    let (gguf, device) = (Gguf::open(&file)?, cpu());
    assert_eq!(gguf.entry("w")?.dtype(), None);
    let parts = [file.path().to_str().unwrap(), "\"w\"", "Q4_K", "`lazy`", "`tensor_quant::load`"];
    assert_fails(gguf.load::<f32>("w", &device), ErrorKind::DType, &parts);
    assert_fails(gguf.convert::<f32>("w", &device), ErrorKind::DType, &parts);
    assert_fails(gguf.load_any("w", &device), ErrorKind::DType, &parts);
    Ok(())
}

#[test]
fn metadata_keeps_its_types() -> Result<()> {
    macro_rules! check {
        ($($variant:ident $x:expr),*) => {$(
            let file = file_of(&GgufFile::new().set("one", $x).set("two", vec![$x; 2]).to_bytes());
            let gguf = Gguf::open(&file)?;
            assert_eq!(gguf.metadata()["one"], GgufValue::$variant($x));
            assert_eq!(gguf.metadata()["two"], GgufValue::Array(GgufArray::$variant(vec![$x; 2])));
        )*};
    }
    check!(U8 200u8, I8 -3i8, U16 60_000u16, I16 -300i16, U32 u32::MAX, I32 i32::MIN, Bool true);
    check!(U64 u64::MAX, I64 i64::MIN, F32 0.1f32, F64 0.1f64);

    let mut gguf = Gguf::open(file_of(&sample().to_bytes()))?;
    assert_eq!(gguf.get::<&str>("name")?, "tïny");
    assert_eq!(gguf.get::<&[f32]>("scores")?, [0.5, -1.0]);
    let tokens: &GgufStrings = gguf.get("tokens")?;
    assert_eq!(Vec::from_iter(tokens.iter()), ["a", "", "é▁"]);
    assert_eq!((tokens.len(), tokens.get(2), tokens.get(3)), (3, Some("é▁"), None));
    let nested = GgufArray::Array(vec![GgufArray::I16(vec![1]), GgufArray::I16(vec![])]);
    assert_eq!(gguf.remove_metadata("nested"), Some(GgufValue::Array(nested)));
    assert_eq!(gguf.remove_metadata("nested"), None);
    Ok(())
}

#[test]
fn a_number_is_given_as_any_type_that_holds_it() -> Result<()> {
    let contents = sample().set("minus", -1i8).set("wide", 1u64 << 40).set("huge", 1e300);
    let file = file_of(&contents.set("half", 0.5).to_bytes());
    let gguf = Gguf::open(&file)?;
    assert_eq!((gguf.get("layers")?, gguf.get("minus")?), (2usize, -1i64));
    assert_eq!((gguf.get("half")?, gguf.get("huge")?), (0.5f32, 1e300f64));
    assert_eq!(gguf.get_optional::<u32>("absent")?, None);
    let check = |result: Result<()>, end: &str| {
        fails(result, ErrorKind::Format, &format!("gguf: {}: key {end}", file.path().display()));
    };
    check(gguf.get::<u32>("absent").map(drop), r#""absent": the metadata lacks it"#);
    let negative = r#""minus": it holds the i8 -1, not an integer that fits usize"#;
    check(gguf.get_optional::<usize>("minus").map(drop), negative);
    let wide = r#""wide": it holds the u64 1099511627776, not an integer that fits u32"#;
    check(gguf.get::<u32>("wide").map(drop), wide);
    let huge = r#""huge": it holds the f64 1e300, not a float that fits f32"#;
    check(gguf.get::<f32>("huge").map(drop), huge);
    check(gguf.get::<bool>("name").map(drop), r#""name": it holds a string, not a bool"#);
    let array = r#""scores": it holds an array of f32, not an array of i32"#;
    check(gguf.get::<&[i32]>("scores").map(drop), array);
    Ok(())
}

#[test]
fn a_vocabulary_takes_about_its_size_in_the_file() -> Result<()> {
    let tokens = Vec::from_iter((0..150_000).map(|id| format!("t{id}")));
    let bytes = GgufFile::new().set("tokens", tokens).to_bytes();
    let file = file_of(&bytes);
    let (gguf, heap) = CountingHeap::measure(|| Gguf::open(&file));
    assert_eq!(gguf?.get::<&GgufStrings>("tokens")?.get(149_999), Some("t149999"));
    assert!(heap.allocations < 100 && heap.peak_bytes < 2 * bytes.len(), "{heap:?}");
    Ok(())
}

/// One of three parts. The first has only metadata, and each other has one tensor.
fn part(index: u16) -> GgufFile {
    let file = GgufFile::new().set("split.no", index).set("split.count", 3u16);
    let file = file.set("split.tensors.count", 2i32);
    match index {
        0 => file.set("name", "first"),
        _ => file.tensor_f32(&format!("t{index}"), &[1], &[index.into()]),
    }
}

fn part_path(folder: &Path, index: u16) -> std::path::PathBuf {
    folder.join(format!("m-0000{}-of-00003.gguf", index + 1))
}

#[test]
fn any_part_opens_the_whole_model() -> Result<()> {
    let folder = tempdir().unwrap();
    (0..3).for_each(|index| part(index).save(part_path(folder.path(), index)));
    for index in 0..3 {
        let gguf = Gguf::open(part_path(folder.path(), index))?;
        assert_eq!(Vec::from_iter(gguf.entries().map(|entry| entry.name())), ["t1", "t2"]);
        assert_eq!(gguf.get::<&str>("name")?, "first");
        assert_eq!(gguf.load::<f32>("t2", &cpu())?.to_vec()?, [2.0]);
        assert!(gguf.lazy("t1")?.to_string().contains("m-00002-of-00003.gguf"));
    }
    for count in [0u16, 1] {
        Gguf::open(file_of(&part(1).set("split.count", count).to_bytes()))?;
    }
    Ok(())
}

#[test]
fn a_part_that_is_missing_or_disagrees_is_named() {
    let folder = tempdir().unwrap();
    let [first, second, third] = [0, 1, 2].map(|index| part_path(folder.path(), index));
    part(0).save(&first);
    part(1).save(&second);
    let name = "part \"m-00003-of-00003.gguf\"";
    assert_fails(Gguf::open(&first), ErrorKind::Io, &[first.to_str().unwrap(), name]);
    let cases: [(_, &[&str]); 8] = [
        (part(1), &[name, "it is part 2 of 3 of a model of 2 tensors, not part 3 of 3"]),
        (part(2).set("split.count", 4u16), &[name, "it is part 3 of 4"]),
        (part(2).set("split.tensors.count", 5i32), &[name, "of a model of 5 tensors, not"]),
        (part(2).set("split.no", 3u16), &[name, "`split.no` is 3"]),
        (part(2).without("split.no"), &[name, "split.no", "lacks"]),
        (sample(), &[name, "it is a whole model"]),
        (part(2).without("t2"), &["hold 1 tensors", "`split.tensors.count` is 2"]),
        (part(1).set("split.no", 2u16), &["two tensors are named \"t1\""]),
    ];
    for (contents, parts) in cases {
        contents.save(&third);
        assert_fails(Gguf::open(&second), ErrorKind::Format, parts);
    }
    let renamed = folder.path().join("model.gguf");
    fs::rename(&first, &renamed).unwrap();
    assert_fails(Gguf::open(renamed), ErrorKind::Format, &["ends in -00001-of-00003.gguf"]);
}
