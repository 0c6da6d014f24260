//! The JSON that costs the most memory for its size, in headers and in indexes.

use std::fs;

use tensor_io::Safetensors;
use tensor_testkit::CountingHeap;

use crate::forge;

/// Just past a power of two, where a list that doubles has the most room to spare.
const COUNT: usize = (1 << 14) + 1;

fn repeated(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(",")
}

/// The bound allows for a list in the moment of growing, which `heap` counts at three times its size.
#[track_caller]
fn assert_in_proportion(name: &str, bytes: &[u8], opens: bool) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    let (opened, heap) = CountingHeap::measure(|| Safetensors::open(&path).map(drop));
    let peak = heap.peak_bytes;
    let start = bytes[..60].escape_ascii();
    assert_eq!(opened.is_ok(), opens, "{opened:?} for {start}");
    assert!(peak < 7 * bytes.len(), "{peak} bytes for {}: {start}", bytes.len());
}

#[test]
fn a_header_takes_a_few_times_its_size() {
    let entry = |shape: &str, more: &str| {
        format!(r#"{{"dtype":"U8","shape":[{shape}],"data_offsets":[0,0]{more}}}"#)
    };
    let objects = format!("[{}]", repeated(COUNT, |_| r#"{"":[]}"#.into()));
    let (zeros, unprintable) = (|count| repeated(count, |_| "0".into()), "\x7f".repeat(10 * COUNT));
    for (fields, opens) in [
        (format!(r#""a":{objects}"#), false),
        (format!(r#""a":{}"#, entry("0", &format!(r#","unknown":{objects}"#))), true),
        (format!(r#""a":{}"#, entry(&zeros(COUNT), "")), false),
        (format!(r#""{unprintable}":{}"#, entry("1", "")), false),
        (format!(r#""a":{}"#, entry(&format!("\"{unprintable}\""), "")), false),
        (repeated(COUNT, |i| format!(r#""{i:x}":{}"#, entry("0", ""))), true),
        (repeated(1025, |i| format!(r#""{i:x}":{}"#, entry(&zeros(64), ""))), true),
        (
            format!(r#""__metadata__":{{{}}}"#, repeated(8 * COUNT, |i| format!(r#""{i:x}":"""#))),
            false,
        ),
    ] {
        assert_in_proportion(
            "x.safetensors",
            &forge::safetensors(format!("{{{fields}}}"), &[]),
            opens,
        );
    }
}

#[test]
fn an_index_takes_a_few_times_its_size() {
    let map = |item: fn(usize) -> String| repeated(COUNT, item);
    for (text, opens) in [
        (format!(r#"{{"weight_map":{{}},"metadata":[{}]}}"#, map(|_| r#"{"":0}"#.into())), true),
        (
            format!(
                r#"{{"weight_map":{{}},"shard_ids":{{{}}}}}"#,
                map(|i| format!(r#""{i:x}":"""#))
            ),
            true,
        ),
        (format!(r#"{{"weight_map":{{{}}}}}"#, map(|i| format!(r#""{i:x}":"s""#))), false),
        (format!(r#"{{"weight_map":{{{}}}}}"#, map(|i| format!(r#""{i:x}":"{i:x}""#))), false),
        (format!(r#"{{"weight_map":{{"a":"{}"}}}}"#, "a/".repeat(COUNT)), false),
    ] {
        assert_in_proportion("x.json", text.as_bytes(), opens);
    }
}
