//! What saving does to whatever is at the path.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;

use tempfile::tempdir;
use tensor_core::{ErrorKind, Result, Tensor, View};
use tensor_io::{save_npy, write_npy};
use tensor_testkit::TestDevice;

use crate::{assert_fails, names_in};

fn sample() -> View<'static, i32> {
    View::from_slice([3], &[1, 2, 3]).unwrap()
}

fn save(path: impl AsRef<Path>) -> Result<()> {
    save_npy(path, sample())
}

fn expected() -> Vec<u8> {
    let mut bytes = Vec::new();
    write_npy(&mut bytes, sample()).unwrap();
    bytes
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn a_failure_midway_leaves_the_old_file_and_nothing_else() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.npy");
    fs::write(&path, "old").unwrap();
    // The device has no room to pack the transpose, which it finds after the header is written.
    let full = TestDevice::builder().memory_limit(16).build();
    let tensor = Tensor::from_iter(&full, [2, 2], 0..4).unwrap();
    assert_fails(save_npy(&path, tensor.t()), ErrorKind::OutOfMemory, &["out.npy"]);
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_new_file_gets_the_usual_permissions_and_an_old_one_keeps_its_own() {
    let folder = tempdir().unwrap();
    let (path, usual) = (folder.path().join("out.npy"), folder.path().join("usual"));
    fs::write(&usual, "").unwrap();
    save(&path).unwrap();
    assert_eq!(mode(&path), mode(&usual));
    fs::write(&path, [0; 1000]).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o660)).unwrap();
    save(&path).unwrap();
    assert_eq!((mode(&path), fs::read(&path).unwrap()), (0o660, expected()));
}

#[test]
fn a_read_only_file_is_replaced_only_by_a_user_who_could_write_it() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.npy");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o444)).unwrap();
    let privileged = File::options().write(true).open(&path).is_ok();
    assert_eq!(save(&path).is_ok(), privileged);
    assert_eq!(fs::read(&path).unwrap(), if privileged { expected() } else { b"old".into() });
}

#[test]
fn a_link_is_replaced_and_its_target_is_left_alone() {
    let folder = tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::write(at("blob"), "shared").unwrap();
    fs::set_permissions(at("blob"), Permissions::from_mode(0o640)).unwrap();
    for (link, target) in [("linked", "blob"), ("broken", "gone")] {
        symlink(target, at(link)).unwrap();
        save(at(link)).unwrap();
        assert!(!at(link).is_symlink());
        assert_eq!(fs::read(at(link)).unwrap(), expected());
    }
    assert_eq!((fs::read(at("blob")).unwrap(), mode(&at("linked"))), (b"shared".into(), 0o640));
    assert_eq!(names_in(&folder), ["blob", "broken", "linked"]);
}

#[test]
fn a_pipe_is_written_directly() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    save(format!("/dev/fd/{}", writer.as_raw_fd())).unwrap();
    drop(writer);
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    assert_eq!(bytes, expected());
}

#[test]
fn a_second_save_to_a_descriptor_takes_the_place_of_the_first() {
    let file = tempfile::tempfile().unwrap();
    let path = format!("/dev/fd/{}", file.as_raw_fd());
    save_npy(&path, View::from_slice([100], &[0u8; 100]).unwrap()).unwrap();
    save(&path).unwrap();
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    assert_eq!(bytes, expected());
}

#[test]
fn a_descriptor_that_was_opened_for_appending_is_appended_to() {
    let folder = tempdir().unwrap();
    let (path, link) = (folder.path().join("log"), folder.path().join("stdout"));
    fs::write(&path, "old").unwrap();
    let file = File::options().append(true).open(&path).unwrap();
    symlink(format!("/dev/fd/{}", file.as_raw_fd()), &link).unwrap();
    save(link).unwrap();
    assert_eq!(fs::read(&path).unwrap(), [b"old".into(), expected()].concat());
}

#[test]
fn a_place_that_cannot_hold_a_file_is_named() {
    let folder = tempdir().unwrap();
    symlink("loop", folder.path().join("loop")).unwrap();
    for name in ["", "loop", "gone/out.npy", "gone/"] {
        let path = folder.path().join(name);
        assert_fails(save(&path), ErrorKind::Io, &[path.to_str().unwrap()]);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn saves_that_race_all_succeed_and_leave_one_whole_file() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("out.npy");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..10 {
                    save(&path).unwrap();
                    assert_eq!(fs::read(&path).unwrap(), expected());
                }
            });
        }
    });
    assert_eq!(names_in(&folder), ["out.npy"]);
}

#[test]
fn the_longest_name_can_be_replaced() {
    let (folder, name) = (tempdir().unwrap(), "n".repeat(255));
    fs::write(folder.path().join(&name), "old").unwrap();
    save(folder.path().join(&name)).unwrap();
    assert_eq!(fs::read(folder.path().join(&name)).unwrap(), expected());
    assert_eq!(names_in(&folder), [name]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_has_no_name_for_a_kill_to_leave_until_it_is_whole() -> Result<()> {
    let folder = tempdir().unwrap();
    let mut writer = tensor_io::SafetensorsWriter::new();
    writer.declare("x", tensor_core::DType::I32, [3])?;
    for before in [&[][..], &["out"]] {
        writer.save_with(folder.path().join("out"), |_, slot| {
            assert_eq!(names_in(&folder), before);
            slot.write(sample())
        })?;
    }
    Ok(())
}

#[test]
fn the_drafts_of_killed_saves_are_removed_and_that_of_a_running_one_stays() {
    let folder = tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let [running, ..] = [1, 2, 5].map(|id| {
        fs::write(at(&format!(".out.tensor-io-{id}.new")), "half").unwrap();
        File::create(at(&format!(".out.tensor-io-{id}.lock"))).unwrap()
    });
    running.lock().unwrap();
    save(at("out")).unwrap();
    assert_eq!(names_in(&folder), [".out.tensor-io-1.lock", ".out.tensor-io-1.new", "out"]);
    running.unlock().unwrap();
    save(at("out")).unwrap();
    assert_eq!(names_in(&folder), ["out"]);
}
