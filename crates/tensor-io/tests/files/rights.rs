//! What protected the old files protects the new ones.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;

use tempfile::tempdir;
use tensor_core::Result;

use crate::shards::{contents, save, save_as, standard_names};
use crate::{assert_passes, child, child_folder, names_in};

/// A user and a group that own nothing.
const NOBODY: u32 = 65534;

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn modes(folder: &Path) -> Vec<u32> {
    let mode = |name| fs::metadata(folder.join(name)).unwrap().mode() & 0o777;
    names_in(folder).into_iter().map(mode).collect()
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[test]
fn every_new_file_is_as_private_as_the_most_private_old_one() -> Result<()> {
    for private in standard_names(3) {
        let folder = tempdir().unwrap();
        let folder = folder.path();
        save(folder, 10, 0, |_| Ok(()))?;
        set_mode(folder.join(private), 0o600);
        for (most, files) in [(30, 3), (41, 1), (10, 4)] {
            save(folder, most, 1, |_| Ok(()))?;
            assert_eq!(modes(folder), vec![0o600; files]);
        }
        // So are the shards that are still being written.
        save(folder, 10, 2, |_| {
            assert!(modes(folder).iter().all(|&mode| mode == 0o600));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_file_that_is_made_private_during_a_save_stays_so() -> Result<()> {
    let whole = "model.safetensors";
    for (name, most, files) in [("model", None, 1), (whole, None, 1), (whole, Some(10), 4)] {
        let folder = tempdir().unwrap();
        let path = folder.path().join(name);
        save_as(&path, None, 0, |_| Ok(()))?;
        set_mode(&path, 0o644);
        save_as(&path, most, 1, |_| {
            set_mode(&path, 0o600);
            Ok(())
        })?;
        assert_eq!(modes(folder.path()), vec![0o600; files]);
    }
    Ok(())
}

#[test]
fn what_is_read_only_opens_and_is_not_replaced() -> Result<()> {
    let Some(folder) = child_folder() else {
        let folder = tempdir().unwrap();
        let mut command = child(folder.path());
        // Nothing is read-only to root.
        if is_root() {
            set_mode(&folder, 0o777);
            command.uid(NOBODY).gid(NOBODY);
        }
        assert_passes(&mut command);
        return Ok(());
    };
    let folder = &folder.join("own");
    fs::create_dir(folder).unwrap();
    for (most, count) in [(41, 1), (10, 3)] {
        save(folder, most, 1, |_| Ok(()))?;
        let protected = standard_names(count).into_iter().map(|name| (folder.join(name), 0o444));
        for (path, mode) in protected.chain([(folder.clone(), 0o555)]) {
            set_mode(&path, mode);
            for most in [41, 30, 10] {
                let error = save(folder, most, 2, |_| Ok(())).unwrap_err();
                assert_eq!(error.io_kind(), Some(std::io::ErrorKind::PermissionDenied));
            }
            assert_eq!((contents(folder), names_in(folder)), (vec![1; 41], standard_names(count)));
            set_mode(&path, mode | 0o200);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs root, to give a file to a group that its owner is not in"]
fn the_rights_of_a_group_do_not_pass_to_another() -> Result<()> {
    if let Some(folder) = child_folder() {
        return save(&folder, 41, 1, |_| Ok(()));
    }
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    save(folder.path(), 41, 0, |_| Ok(()))?;
    set_mode(&folder, 0o777);
    set_mode(&path, 0o664);
    std::os::unix::fs::chown(&path, Some(NOBODY), Some(77)).unwrap();
    assert_passes(child(folder.path()).arg("--ignored").uid(NOBODY).gid(NOBODY));
    assert_eq!((fs::metadata(&path).unwrap().gid(), modes(folder.path())), (NOBODY, vec![0o644]));
    Ok(())
}
