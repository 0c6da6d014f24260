//! The swap file, which has no name and so is reached through this process's list of open files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tensor_core::{ErrorKind::Io, Result};
use tensor_fill::fill;
use tensor_pool::{Lifespan::Transient, Offload, Pool};
use tensor_testkit::fails;

use crate::{cpu, crowded};

const LEN: usize = 1 << 16;

fn open_file_in(folder: &Path) -> Option<PathBuf> {
    let folder = folder.canonicalize().unwrap();
    let mut links = fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.path());
    links.find(|link| fs::read_link(link).is_ok_and(|file| file.parent() == Some(&folder)))
}

#[test]
fn it_is_private_and_goes_with_the_pool() -> Result<()> {
    let (folder, (plan, a, _)) = (tempfile::tempdir().unwrap(), crowded(LEN, Transient)?);
    let mut pool = Pool::with_offload(&cpu(), &plan, Offload::Folder(folder.path().into()))?;
    let mut iteration = pool.iteration()?;
    fill(iteration.step(0)?.write(a)?, 7)?;
    iteration.step(2)?;
    let file = fs::metadata(open_file_in(folder.path()).unwrap()).unwrap();
    assert_eq!((file.len(), file.nlink(), file.mode() & 0o777), (LEN as u64, 0, 0o600));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    // The pool is dropped with a fetch under way.
    iteration.step(3)?;
    drop(pool);
    assert_eq!(open_file_in(folder.path()), None);
    Ok(())
}

#[test]
fn a_read_that_comes_up_short_is_an_error_and_is_tried_again() -> Result<()> {
    let (folder, (plan, a, b)) = (tempfile::tempdir().unwrap(), crowded(LEN, Transient)?);
    let mut pool = Pool::with_offload(&cpu(), &plan, Offload::Folder(folder.path().into()))?;
    let mut iteration = pool.iteration()?;
    fill(iteration.step(0)?.write(a)?, 7)?;
    fill(iteration.step(2)?.write(b)?, 9)?;
    let file = open_file_in(folder.path()).unwrap();
    let saved = fs::read(&file).unwrap();
    fs::write(&file, &saved[..LEN / 2]).unwrap();
    let message = format!(
        r#"read: "a" could not be brought back: the swap file in {}: failed to fill whole buffer"#,
        folder.path().display()
    );
    fails(iteration.step(4)?.read(a), Io, &message);
    fs::write(&file, saved).unwrap();
    assert!(iteration.step(4)?.read(a)?.to_vec()? == [7; LEN]);
    Ok(())
}

/// Returns the limit that there was.
fn limit_files_to(bytes: libc::rlim_t) -> libc::rlim_t {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are to a live `rlimit`, and ignoring a signal installs no handler.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        assert_eq!(libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit), 0);
        assert_eq!(
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: bytes, ..limit }),
            0
        );
    }
    limit.rlim_cur
}

#[test]
fn a_file_that_cannot_grow_loses_nothing() -> Result<()> {
    // The limit holds for a whole process, so the test runs in one of its own.
    const CHILD: &str = "TENSOR_POOL_TEST_CHILD";
    if std::env::var_os(CHILD).is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "swap_file::a_file_that_cannot_grow_loses_nothing"]).env(CHILD, "1");
        let said = String::from_utf8(child.output().unwrap().stdout).unwrap();
        assert!(said.contains("ok. 1 passed"), "{said}");
        return Ok(());
    }
    let (folder, (plan, a, b)) = (tempfile::tempdir().unwrap(), crowded(LEN, Transient)?);
    let mut pool = Pool::with_offload(&cpu(), &plan, Offload::Folder(folder.path().into()))?;
    let mut iteration = pool.iteration()?;
    fill(iteration.step(0)?.write(a)?, 7)?;
    let usual = limit_files_to(1000);
    let message = format!(
        r#"pool: cannot offload "a", which is still in the arena: the swap file in {}: {}"#,
        folder.path().display(),
        std::io::Error::from_raw_os_error(libc::EFBIG)
    );
    fails(iteration.step(2), Io, &message);
    fails(iteration.step(2), Io, &message);
    limit_files_to(usual);
    fill(iteration.step(2)?.write(b)?, 9)?;
    assert!(iteration.step(4)?.read(a)?.to_vec()? == [7; LEN]);
    Ok(())
}
