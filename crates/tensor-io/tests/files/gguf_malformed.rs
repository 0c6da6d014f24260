//! Damaged GGUF files, which must fail at once and in little memory.

use std::fs;

use tensor_core::ErrorKind;
use tensor_io::Gguf;
use tensor_testkit::gguf::{F32, GgufFile, Q4_K, Q8_0};
use tensor_testkit::{CountingHeap, cases, mutants};

use crate::gguf::sample;
use crate::{assert_fails, cpu, file_of, in_small_blocks};

#[track_caller]
fn assert_refused(bytes: &[u8], parts: &[&str]) {
    let file = file_of(bytes);
    let parts = [&["gguf: ", file.path().to_str().unwrap()], parts].concat();
    assert_fails(in_small_blocks(|| Gguf::open(&file)), ErrorKind::Format, &parts);
}

/// The start of an array's value.
fn array(element_type: u32, count: u64) -> Vec<u8> {
    [&element_type.to_le_bytes()[..], &count.to_le_bytes()].concat()
}

#[test]
fn another_version_or_byte_order_is_named() {
    for (version, cause) in [
        (0, "version 0"),
        (1, "version 1, which is obsolete"),
        (4, "version 4, and only 2 and 3"),
        (3u32.swap_bytes(), "big-endian"),
    ] {
        assert_refused(&sample().version(version).to_bytes(), &[cause]);
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    let bytes = sample().to_bytes();
    for len in 0..bytes.len() {
        assert_refused(&bytes[..len], &[if len < 4 { "not a GGUF file" } else { "truncated" }]);
    }
}

#[test]
fn a_bad_value_is_refused_with_its_key() {
    let deep = [array(9, 1).repeat(10_000), array(0, 0)].concat();
    for (value_type, value, cause) in [
        (13, vec![0], "its type, number 13, is unknown"),
        (9, array(13, 0), "its elements, number 13, is unknown"),
        (8, u64::MAX.to_le_bytes().into(), "claims 18446744073709551615 bytes of text"),
        (8, b"\x01\0\0\0\0\0\0\0\xff".into(), "not UTF-8"),
        (9, array(6, 1 << 62), "claims 4611686018427387904 elements"),
        (9, array(8, 10_000_000), "claims 10000000 strings"),
        (9, array(9, 10_000_000), "claims 10000000 arrays"),
        (9, deep, "nested over 8 deep"),
    ] {
        assert_refused(&sample().raw("bad", value_type, &value).to_bytes(), &["\"bad\"", cause]);
    }
    assert_refused(&sample().raw("name", 0, &[1]).to_bytes(), &["two keys are named \"name\""]);
    let key = "general.alignment";
    for contents in [sample().set(key, 0u32), sample().set(key, 12u32), sample().set(key, "32")] {
        assert_refused(&contents.to_bytes(), &[key]);
    }
}

#[test]
fn a_bad_tensor_is_refused_with_its_name() {
    let most = isize::MAX as usize;
    let cases: [(&[usize], _, _); 9] = [
        (&[1], 99, "its type, number 99, is unknown"),
        (&[32], 31, "number 31, is one that ggml has withdrawn"),
        (&[32, 16], Q8_0, "the rows of Q8_0 [32, 16] are no whole number of blocks of 32"),
        (&[], Q4_K, "no whole number of blocks of 256"),
        (&[1; 65], F32, "65 axes"),
        (&[usize::MAX, 0], F32, "longer than can be addressed"),
        (&[most; 5], F32, "more bytes than can be addressed"),
        (&[1 << 30], F32, "truncated"),
        (&[2, 256], 16, "IQ2_XXS [2, 256] ends at offset"),
    ];
    for (shape, ggml_type, cause) in cases {
        let contents = sample().tensor("bad", shape, ggml_type, [0; 131]);
        assert_refused(&contents.to_bytes(), &["tensor \"bad\"", cause]);
    }
    let twice = sample().tensor_f32("half", &[1], &[0.0]);
    assert_refused(&twice.to_bytes(), &["two tensors are named \"half\""]);
}

#[test]
fn data_lies_in_aligned_ranges_with_no_gap() {
    let contents = GgufFile::new().tensor_f32("a", &[16], &[0.0; 16]).tensor_f32("b", &[1], &[0.0]);
    let (mut bytes, end) = (contents.to_bytes(), contents.header().len());
    bytes.extend([0; 64]);
    for (offset, cause) in [
        (68, "68, is no multiple of the alignment, 32"),
        (32, "overlaps the data before it: its offset is 32, not 64"),
        (96, "leaves a gap"),
        (u64::MAX - 31, "truncated or damaged"),
    ] {
        bytes[end - 8..end].copy_from_slice(&u64::to_le_bytes(offset));
        assert_refused(&bytes, &["tensor \"b\"", cause]);
    }
}

#[test]
fn a_count_that_only_a_large_file_could_hold_costs_no_memory() {
    let counts = |tensors: u64, keys: u64| {
        [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes()].concat()
    };
    assert_refused(&counts(u64::MAX, 0), &["claims 18446744073709551615 tensors"]);
    assert_refused(&counts(0, 1 << 40), &["claims 1099511627776 keys"]);
    for (start, cause) in [
        (counts(1 << 20, 0), "1048576 tensors, and the most is 262144"),
        (counts(0, 1 << 20), "1048576 keys, and the most is 65536"),
        (GgufFile::new().raw("a", 9, &array(0, 100_000_000)).header(), "past 100000000 bytes"),
    ] {
        let file = file_of(&start);
        file.as_file().set_len(101_000_000).unwrap();
        assert_fails(in_small_blocks(|| Gguf::open(&file)), ErrorKind::Format, &[cause]);
    }
}

#[test]
fn a_mutated_header_gives_an_error_or_a_sound_file() {
    let contents = sample().alignment(8).set("split.count", 1u16).set("split.no", 0u16);
    let (whole, header) = (contents.to_bytes(), contents.header());
    let numbers = [0, 1, 8, 9, 12, 255, 1 << 20, 1 << 31, 1 << 32, 1 << 63, u64::MAX];
    let words = numbers.map(u64::to_le_bytes);
    let words = Vec::from_iter(words.iter().flat_map(|word| [&word[..1], &word[..4], word]));
    let (file, device, mut opened) = (file_of(&[]), cpu(), 0);
    for mutant in mutants(&header, &words).take(cases(5000)) {
        let bytes = [&mutant, &whole[header.len()..]].concat();
        fs::write(&file, &bytes).unwrap();
        let (result, heap) = CountingHeap::measure(|| Gguf::open(&file));
        assert!(heap.peak_bytes < 64 << 10, "{heap:?}");
        let Ok(gguf) = result.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::Format))
        else {
            continue;
        };
        opened += 1;
        for entry in gguf.entries().filter(|entry| !entry.shape().contains(&0)) {
            match (gguf.convert::<f64>(entry.name(), &device), gguf.lazy(entry.name())) {
                (Ok(tensor), _) => assert!(tensor.len() < bytes.len()),
                (_, lazy) => assert!(!crate::lazy::bytes_of(&lazy.unwrap()).unwrap().is_empty()),
            }
        }
    }
    assert!(opened > 0 || cases(5000) < 100);
}
