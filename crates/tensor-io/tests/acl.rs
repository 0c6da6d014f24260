//! A save keeps the old files' POSIX ACLs.
//!
//! These tests have a program of their own, so that they show as ignored if the temporary folder has no ACLs.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    use libtest_mimic::{Arguments, Trial};

    let has_acls = linux::has_acls();
    let trials = linux::TESTS.map(|(name, test)| {
        Trial::test(name, move || Ok(test(tempfile::tempdir()?.path())?))
            .with_ignored_flag(!has_acls)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit_code()
}

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::path::{Path, PathBuf};

    use rustix::fs::{XattrFlags, getxattr, setxattr};
    use rustix::io::Errno;
    use tensor_core::{Result, View};
    use tensor_io::SafetensorsWriter;

    type Test = fn(&Path) -> Result<()>;

    pub const TESTS: [(&str, Test); 3] = [
        ("an_acl_goes_from_each_layout_to_the_next", an_acl_goes_from_each_layout_to_the_next),
        (
            "the_default_acl_of_the_folder_lets_nobody_new_in",
            the_default_acl_of_the_folder_lets_nobody_new_in,
        ),
        (
            "shards_that_let_different_people_in_leave_only_the_owner",
            shards_that_let_different_people_in_leave_only_the_owner,
        ),
    ];

    pub fn has_acls() -> bool {
        let file = tempfile::NamedTempFile::new().unwrap();
        let outcome = setxattr(file.path(), ACCESS, &acl_for(77), XattrFlags::empty());
        outcome != Err(Errno::NOTSUP)
    }

    /// Saves three tensors of one byte, with `most` of them in a shard.
    fn save(folder: &Path, most: u64, value: u8) -> Result<()> {
        let (byte, mut writer) = ([value], SafetensorsWriter::new());
        for name in ["a", "b", "c"] {
            writer.add(name, View::from_slice([1], &byte)?)?;
        }
        writer.max_shard_bytes(most).save(folder.join("model.safetensors"))
    }

    fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
    }

    fn modes(folder: &Path) -> Vec<u32> {
        files_in(folder).map(|path| fs::metadata(path).unwrap().mode() & 0o777).collect()
    }

    const ACCESS: &str = "system.posix_acl_access";

    /// The owner may read and write, `user` may read, and nobody else may do either.
    fn acl_for(user: u32) -> Vec<u8> {
        let entries = [(1, 6, !0), (2, 4, user), (4, 0, !0), (16, 4, !0), (32, 0, !0)];
        let words = entries.into_iter().flat_map(|(tag, rights, id)| [tag | rights << 16, id]);
        [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect()
    }

    fn set(path: &Path, attribute: &str, user: u32) {
        setxattr(path, attribute, &acl_for(user), XattrFlags::empty()).unwrap();
    }

    fn acls(folder: &Path) -> Vec<Option<Vec<u8>>> {
        let acl = |path| {
            let mut bytes = [0; 100];
            let len = getxattr(path, ACCESS, &mut bytes[..]).ok()?;
            Some(bytes[..len].to_vec())
        };
        files_in(folder).map(acl).collect()
    }

    fn an_acl_goes_from_each_layout_to_the_next(folder: &Path) -> Result<()> {
        save(folder, 3, 0)?;
        set(&folder.join("model.safetensors"), ACCESS, 77);
        for (most, files) in [(3, 1), (1, 4), (1, 4), (3, 1)] {
            save(folder, most, 1)?;
            assert_eq!(acls(folder), vec![Some(acl_for(77)); files]);
        }
        Ok(())
    }

    fn the_default_acl_of_the_folder_lets_nobody_new_in(folder: &Path) -> Result<()> {
        save(folder, 3, 0)?;
        fs::set_permissions(folder.join("model.safetensors"), Permissions::from_mode(0o640))
            .unwrap();
        set(folder, "system.posix_acl_default", 77);
        save(folder, 2, 1)?;
        assert_eq!((acls(folder), modes(folder)), (vec![None; 3], vec![0o640; 3]));
        Ok(())
    }

    fn shards_that_let_different_people_in_leave_only_the_owner(folder: &Path) -> Result<()> {
        save(folder, 2, 0)?;
        for (path, user) in files_in(folder).zip(77..) {
            set(&path, ACCESS, user);
        }
        save(folder, 3, 1)?;
        assert_eq!(modes(folder), [0o600]);
        Ok(())
    }
}
