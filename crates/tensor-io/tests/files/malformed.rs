//! Headers that no serializer here would write.

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tensor_core::{ErrorKind, Result};
use tensor_io::Safetensors;

use crate::forge::safetensors as with_header;
use crate::{assert_fails, cpu, file_of};

fn entry(dtype: &str, shape: &[u64], offsets: [u64; 2]) -> Value {
    json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets })
}

fn open(bytes: &[u8]) -> (NamedTempFile, Result<Safetensors>) {
    let path = file_of(bytes);
    let opened = Safetensors::open(&path);
    (path, opened)
}

#[track_caller]
fn assert_rejected(bytes: &[u8], parts: &[&str]) {
    let (path, opened) = open(bytes);
    assert_fails(opened, ErrorKind::Format, &[parts, &[path.path().to_str().unwrap()]].concat());
}

#[test]
fn data_may_start_at_any_byte() {
    let header = json!({ "odd": entry("U8", &[1], [0, 1]), "x": entry("F64", &[2], [1, 17]) });
    let data = [&[7][..], &0.5f64.to_le_bytes(), &3f64.to_le_bytes()].concat();
    for padding in 0..8 {
        let (_path, file) = open(&with_header(header.to_string() + &" ".repeat(padding), &data));
        let file = file.unwrap();
        assert_eq!(file.load::<f64>("x", &cpu()).unwrap().to_vec().unwrap(), [0.5, 3.0]);
        assert_eq!(file.convert::<f32>("x", &cpu()).unwrap().to_vec().unwrap(), [0.5, 3.0]);
    }
}

#[test]
fn a_type_from_the_future_does_not_stop_the_others() {
    let header = json!({ "new": entry("F3", &[1 << 60], [0, 3]), "x": entry("U8", &[1], [3, 4]) });
    let (_path, file) = open(&with_header(header, &[0, 0, 0, 9]));
    let file = file.unwrap();
    assert_eq!(file.load::<u8>("x", &cpu()).unwrap().to_vec().unwrap(), [9]);
    assert_fails(file.convert::<f32>("new", &cpu()), ErrorKind::DType, &["\"new\"", "F3"]);
}

#[test]
fn a_false_header_length_is_rejected() {
    assert_rejected(&[0xff; 16], &["18446744073709551615 bytes"]);
    assert_rejected(&99_000_000u64.to_le_bytes(), &["truncated", "99000000 bytes"]);
    assert_rejected(b"\0\0\0\x10\0\0\0\0{}", &["268435456 bytes, and the most is 100000000"]);
    for header in ["", "[]", "{", "{} x", &"{\"a\":".repeat(10_000)] {
        assert_rejected(&with_header(header, &[]), &["not a JSON object"]);
    }
}

#[test]
fn a_false_entry_is_rejected_by_name() {
    let cases = [
        (entry("F32", &[3], [0, 8]), "needs 12 bytes, and its offsets span 8"),
        (entry("F32", &[2], [8, 0]), "before its start"),
        (entry("F32", &[u64::MAX; 3], [0, 8]), "more bytes than can be addressed"),
        (entry("U8", &[1 << 60], [0, 1 << 60]), "truncated"),
        (entry("U8", &[4], [4, 8]), "0..4, belongs to no tensor"),
        (json!({ "dtype": "U8", "shape": [-8], "data_offsets": [0, 8] }), "-8"),
        (json!({ "dtype": "U8", "shape": [8] }), "data_offsets"),
        (entry("U8", &[1; 65], [0, 1]), "more than 64"),
        (json!(7), "no dtype"),
    ];
    for (entry, message) in cases {
        assert_rejected(&with_header(json!({ "x": entry }), &[0; 8]), &["\"x\"", message]);
    }
    assert_rejected(&with_header(json!({ "__metadata__": { "a": 1 } }), &[]), &["__metadata__"]);
    let twice = format!(r#"{{"x": {0}, "x": {0}}}"#, entry("U8", &[0], [0, 0]));
    assert_rejected(&with_header(twice, &[]), &["two tensors are named \"x\""]);
}

#[test]
fn overlapping_and_unclaimed_data_is_rejected() {
    let header = json!({ "a": entry("U8", &[6], [0, 6]), "b": entry("U8", &[4], [4, 8]) });
    assert_rejected(&with_header(header, &[0; 8]), &["\"b\"", "4..8 overlaps", "\"a\""]);
    let header = json!({ "a": entry("U8", &[6], [0, 6]) });
    assert_rejected(&with_header(header, &[0; 8]), &["6..8 belongs to no tensor"]);
}

#[test]
fn every_truncation_is_rejected_and_names_the_first_tensor_that_is_cut() {
    let header = json!({ "a": entry("U8", &[4], [0, 4]), "b": entry("U8", &[4], [4, 8]) });
    let bytes = with_header(header, &[0; 8]);
    for missing in 1..bytes.len() {
        let name = ["\"b\"", "\"a\""].get((missing - 1) / 4).unwrap_or(&"header");
        assert_rejected(&bytes[..bytes.len() - missing], &["truncated", name]);
    }
}

#[test]
fn with_any_header_byte_changed_it_agrees_with_the_safetensors_crate() {
    let header = json!({ "a": entry("F32", &[2, 1], [0, 8]), "b": entry("U8", &[3], [8, 11]) });
    let good = with_header(header, &[1; 11]);
    let mut accepted = 0;
    for at in 0..good.len() - 11 {
        for byte in *b"\0 \",-0129:]}\xff" {
            let mut bytes = good.clone();
            bytes[at] = byte;
            let load_all = |file: Safetensors| {
                file.entries().try_for_each(|entry| file.load_any(entry.name(), &cpu()).map(drop))
            };
            let (_path, opened) = open(&bytes);
            let ours = opened.and_then(load_all);
            let theirs = safetensors::SafeTensors::deserialize(&bytes);
            assert_eq!(ours.is_ok(), theirs.is_ok(), "{ours:?} for {}", bytes.escape_ascii());
            accepted += usize::from(ours.is_ok());
        }
    }
    assert!(accepted > 20);
}

#[test]
fn a_header_whose_length_spells_another_format_is_read() {
    for start in [b"\x80\x02", b"\x1f\x8b", b"\xff\xfe", b"PK"] {
        let length: usize = u16::from_le_bytes(*start).into();
        for header in [format!("{:<length$}", "{}"), format!("{:>length$}", "{}")] {
            assert_eq!(open(&with_header(header, &[])).1.unwrap().entries().len(), 0);
        }
    }
}
