//! What saving does to whatever is at the path.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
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
fn links_stay_links_whether_or_not_their_target_exists() {
    let folder = tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::create_dir(at("sub")).unwrap();
    symlink("sub/second", at("first")).unwrap();
    symlink("real.npy", at("sub/second")).unwrap();
    for _ in 0..2 {
        save(at("first")).unwrap();
        assert!(at("first").is_symlink() && at("sub/second").is_symlink());
        assert_eq!(fs::read(at("sub/real.npy")).unwrap(), expected());
        fs::write(at("sub/real.npy"), "old").unwrap();
    }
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
fn a_file_named_by_its_descriptor_is_appended_to() {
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

#[cfg(target_os = "linux")]
#[test]
fn the_name_that_a_kill_left_is_removed_unless_a_save_is_using_it() {
    let folder = tempdir().unwrap();
    let (path, passing) = (folder.path().join("out"), folder.path().join("out.tensor-io-new"));
    fs::write(&path, "old").unwrap();
    let other_save = File::create(&passing).unwrap();
    other_save.lock().unwrap();
    save(&path).unwrap();
    assert_eq!((passing.exists(), fs::read(&path).unwrap()), (true, expected()));
    other_save.unlock().unwrap();
    save(&path).unwrap();
    assert_eq!(names_in(&folder), ["out"]);
}
