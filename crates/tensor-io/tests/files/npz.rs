//! Archives that were put together field by field, and our own read back.

use std::fs;

use tempfile::{NamedTempFile, tempdir};
use tensor_core::{Cpu, ErrorKind, Result, Tensor, View, bf16};
use tensor_io::{Npz, NpzWriter};
use tensor_testkit::{Call, TestDevice};

use crate::forge::{Member, npy, npy_with, zip};
use crate::{assert_fails, cpu, file_of, in_small_blocks, names_in};

fn bytes(name: &'static str, deflated: bool, elements: &[u8]) -> Member {
    Member::new(name, deflated, &npy("'|u1'", &format!("({},)", elements.len()), elements))
}

#[test]
fn arrays_are_listed_in_order_and_other_files_are_passed_over() -> Result<()> {
    let turned = "{'descr': '>u4', 'fortran_order': True, 'shape': (2, 2)}";
    let turned = npy_with(2, turned, [1, 2, 3, 4].map(u32::to_be_bytes).as_flattened());
    for deflated in [false, true] {
        let file = file_of(&zip(&[
            bytes("twice.npy", deflated, &[1]),
            Member::new("z.npy", deflated, &turned),
            Member::new("notes.txt", deflated, b"hello"),
            Member::new("__MACOSX/._z.npy", deflated, b"\0\x05\x16\x07"),
            Member::new("é/complex.npy", deflated, &npy("'<c8'", "()", &[0; 8])),
            bytes("empty.npy", deflated, &[]),
            bytes("twice.npy", deflated, &[2]),
        ]));
        let archive = Npz::open(&file)?;
        let names = Vec::from_iter(archive.entries().map(|entry| entry.name()));
        assert_eq!(names, ["z", "é/complex", "empty", "twice"]);
        assert_eq!(archive.load::<u32>("z", &cpu())?.to_vec()?, [1, 3, 2, 4]);
        assert_eq!(archive.convert::<f32>("twice", &TestDevice::new())?.to_vec()?, [2.0]);
        assert_eq!(archive.load_any("empty", &cpu())?.shape(), [0]);
        let path = file.path().to_str().unwrap();
        let complex = archive.load_any("é/complex", &cpu());
        assert_fails(complex, ErrorKind::DType, &[path, "é/complex", "complex64"]);
        assert_fails(archive.entry("notes.txt"), ErrorKind::InvalidArgument, &[path, "notes"]);
    }
    Ok(())
}

#[test]
fn what_is_saved_is_read_back_by_several_threads_straight_into_place() -> Result<()> {
    let x = Tensor::from_iter(&TestDevice::new(), [300, 301], (0..300 * 301).map(|i| i % 97))?;
    let (any, file) = (x.convert::<bool>()?.into(), NamedTempFile::new().unwrap());
    let mut writer = NpzWriter::new();
    writer.add("z", &x)?.add("a/b:0", x.t())?.add_any("", &any)?;
    let mut sizes = Vec::new();
    for compressed in [false, true] {
        writer.compressed(compressed).save(&file)?;
        sizes.push(fs::metadata(&file).unwrap().len());
        let archive = Npz::open(&file)?;
        assert!(archive.entries().map(|entry| entry.name()).eq(["z", "a/b:0", ""]));
        assert!(archive.load::<bool>("", &cpu())? == any.view::<bool>()?);
        std::thread::scope(|scope| {
            for (name, want) in [("z", x.view()), ("a/b:0", x.t())] {
                let (archive, device) = (&archive, cpu());
                scope.spawn(move || {
                    assert!(archive.load::<i32>(name, &device).unwrap() == want);
                    assert_eq!(device.stats().peak_bytes, 4 * want.len());
                });
            }
        });
    }
    assert!(sizes[1] < sizes[0] / 10, "{sizes:?}");
    NpzWriter::new().save(&file)?;
    assert_eq!(Npz::open(&file)?.entries().len(), 0);
    Ok(())
}

#[test]
fn a_save_that_cannot_be_done_leaves_the_old_file() -> Result<()> {
    let (folder, device) = (tempdir().unwrap(), TestDevice::new());
    let (path, x) = (folder.path().join("out.npz"), Tensor::from_iter(&device, [4], 0..4)?);
    let mut writer = NpzWriter::new();
    writer.add("x", &x)?;
    for name in ["x", "../x", "/x", "a//b", "a\\b", "a\0b", "é:0", &"n".repeat(70_000)] {
        assert_fails(writer.add(name, &x), ErrorKind::InvalidArgument, &[&format!("{name:?}")]);
    }
    let half = View::from_slice([], &[bf16::ONE])?;
    assert_fails(writer.add("half", half), ErrorKind::DType, &["\"half\"", "bf16"]);
    fs::write(&path, "old").unwrap();
    device.probe().fail_next(Call::Download);
    assert_fails(writer.save(&path), ErrorKind::Backend, &["out.npz", "\"x\""]);
    assert_eq!((fs::read(&path).unwrap(), names_in(&folder).len()), (b"old".into(), 1));
    Ok(())
}

#[test]
fn a_member_that_is_not_as_it_declares_is_refused_in_little_memory() {
    let (stored, deflated) = (bytes("x.npy", false, &[7; 99]), bytes("x.npy", true, &[7; 99]));
    let honest = npy("'|u1'", "(99,)", &[7; 99]);
    let bomb = Member::new("x.npy", true, &[&honest[..], &[0; 1 << 20]].concat());
    let huge = npy("'|u1'", "(1000000000,)", &[]);
    let claim = |deflated| Member {
        bytes: huge.len() as u64 + 1_000_000_000,
        ..Member::new("x.npy", deflated, &huge)
    };
    let cut = Member::new("x.npy", true, &honest[..honest.len() - 1]);
    for (member, cause) in [
        (Member::new("x.npy", true, &huge), "needs 1000000000 bytes, and 0 follow"),
        (claim(false), "cannot hold"),
        (claim(true), "cannot hold"),
        (Member { packed_bytes: 1 << 40, ..claim(true) }, "truncated"),
        (Member { bytes: deflated.bytes, ..bomb.clone() }, "unpacks past"),
        (bomb, "1048576 bytes more than uint8 [99]"),
        (Member { bytes: deflated.bytes, ..cut }, "truncated"),
        (Member { checksum: 1, ..stored.clone() }, "checksum"),
        (Member { checksum: 1, ..deflated.clone() }, "checksum"),
        (Member { method: 8, ..stored.clone() }, ""),
        (Member { method: 12, ..stored.clone() }, "only deflate"),
        (Member { flags: 1, ..stored.clone() }, "encrypted"),
        (Member { offset: Some(u64::MAX), ..stored.clone() }, "damaged"),
        (Member::new("x.npy", true, b"<html></html>"), "HTML"),
    ] {
        let file = file_of(&zip(&[member]));
        let loaded = in_small_blocks(|| Npz::open(&file)?.load_any("x", &cpu()));
        assert_fails(loaded, ErrorKind::Format, &[file.path().to_str().unwrap(), "\"x\"", cause]);
    }
    let twin = Member { name: "y.npy", offset: Some(0), ..deflated.clone() };
    assert_fails(Npz::open(file_of(&zip(&[deflated, twin]))), ErrorKind::Format, &["overlap"]);
}

#[test]
fn an_array_that_unpacks_past_the_limit_is_refused_before_it_is_unpacked() -> Result<()> {
    let file = file_of(&zip(&[bytes("x.npy", true, &vec![0; 2 << 20])]));
    let host = Cpu::builder().threads(1).memory_limit(1 << 20).build()?;
    for device in [&host, &TestDevice::builder().memory_limit(1 << 20).build()] {
        let loaded = in_small_blocks(|| Npz::open(&file)?.load_any("x", device));
        let parts = [file.path().to_str().unwrap(), "\"x\"", "2.0 MiB"];
        assert_fails(loaded, ErrorKind::OutOfMemory, &parts);
        assert_eq!(device.stats().peak_bytes, 0);
    }
    assert_eq!(Npz::open(&file)?.load_any("x", &cpu())?.shape(), [2 << 20]);
    Ok(())
}

#[test]
fn every_truncation_is_called_one() {
    let whole = zip(&[bytes("x.npy", true, &[7; 99])]);
    for kept in 4..whole.len() {
        assert_fails(Npz::open(file_of(&whole[..kept])), ErrorKind::Format, &["truncated"]);
    }
}
