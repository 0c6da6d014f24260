//! Files that are not what they should be, given to every reader.

use std::path::Path;

use serde_json::json;
use tensor_core::{ErrorKind, Result};
use tensor_io::{Gguf, Npy, Safetensors};

use crate::{assert_fails, cpu, file_of, forge, in_small_blocks};

type Open = fn(&Path) -> Result<()>;

/// Each with what the others call its files.
const READERS: &[(&str, Open)] = &[
    ("`Gguf`", |path| Gguf::open(path).map(drop)),
    ("`Npy`", |path| Npy::open(path).map(drop)),
    #[cfg(feature = "npz")]
    ("`Npz`", |path| tensor_io::Npz::open(path).map(drop)),
    ("`Safetensors`", |path| Safetensors::open(path).map(drop)),
];

#[test]
fn another_format_is_named_with_the_path() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
    #[cfg(feature = "npz")]
    let zip_of = |name| forge::zip(&[forge::Member::new(name, false, b"\x80\x02")]);
    let files = [
        (Vec::new(), "empty"),
        (pointer.into(), "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html>\n<title>404</title>".into(), "HTML"),
        (b"<html><body>Sign in</body></html>".into(), "HTML"),
        (b"{\"error\": \"not found\"}".into(), "JSON"),
        (b"1.0,2.0\n3.0,4.0\n".into(), "plain text"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19".into(), "pickle"),
        (b"\x80\x04\x95\x8a\0\0\0\0\0\0\0\x8c".into(), "pickle"),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03".into(), "gzip"),
        (b"GGUF\x03\0\0\0".into(), "`Gguf`"),
        (b"tjgg\x03\0\0\0".into(), "GGJT"),
        (b"\x89HDF\r\n\x1a\n".into(), "HDF5"),
        (vec![0xfa; 9].into_iter().chain([0]).collect(), "not a"),
        (forge::npy("'|u1'", "()", &[1]), "`Npy`"),
        (forge::safetensors("{}", &[]), "`Safetensors`"),
        #[cfg(feature = "npz")]
        (zip_of("x.npy"), "`Npz`"),
        #[cfg(feature = "npz")]
        (zip_of("model/data.pkl"), "PyTorch"),
        #[cfg(feature = "npz")]
        (zip_of("notes.txt"), "a zip archive"),
    ];
    for (bytes, cause) in files {
        let file = file_of(&bytes);
        for (_, open) in READERS.iter().filter(|reader| reader.0 != cause) {
            let parts = [cause, file.path().to_str().unwrap()];
            assert_fails(open(file.path()), ErrorKind::Format, &parts);
        }
    }
}

#[test]
fn a_missing_file_or_a_folder_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let name = folder.path().to_str().unwrap();
    for (_, open) in READERS {
        assert_fails(open(&folder.path().join("gone")), ErrorKind::Io, &[name, "gone"]);
        assert_fails(open(folder.path()), ErrorKind::Io, &[name, "is a folder"]);
        let reason = open(&folder.path().join("gone")).unwrap_err().io_kind();
        assert_eq!(reason, Some(std::io::ErrorKind::NotFound));
    }
}

#[test]
fn a_header_that_claims_more_than_there_is_costs_no_memory() {
    let data = vec![0; 600_000];
    for (bytes, cause) in [
        (forge::npy("'<f8'", "(1000, 1000, 1000)", &data), "truncated"),
        (forge::npy("'<f8'", &format!("({0}, {0}, {0})", u64::MAX), &[]), "can be addressed"),
        (b"\x93NUMPY\x02\0\xff\xff\xff\xff{".into(), "4294967295 bytes, and the most is 1048576"),
        (b"\x93NUMPY\x02\0\0\0\x10\0{".into(), "truncated"),
    ] {
        let (file, device) = (file_of(&bytes), cpu());
        assert_fails(in_small_blocks(|| Npy::open(&file)), ErrorKind::Format, &[cause]);
        let stream = || Npy::from_reader(&bytes[..])?.load_any(&device);
        assert_fails(in_small_blocks(stream), ErrorKind::Format, &[cause]);
        assert!(device.stats().peak_bytes <= bytes.len() + (256 << 10));
    }
    let huge = json!({"x": {"dtype": "U8", "shape": [1 << 30], "data_offsets": [0, 1 << 30]}});
    for bytes in
        [forge::safetensors(huge, &data), [&99_000_000u64.to_le_bytes(), &data[..]].concat()]
    {
        let file = file_of(&bytes);
        let opened = in_small_blocks(|| Safetensors::open(&file));
        assert_fails(opened, ErrorKind::Format, &["truncated"]);
    }
}
