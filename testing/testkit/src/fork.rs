//! Running part of a test in a forked child.

use std::io::{Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use tensor_core::Result;

/// Runs `work` in a forked child, and waits for it. This process's memory stays as it was.
///
/// Panics if `work` fails or panics, or if the child crashes or is still running after two minutes.
#[track_caller]
pub fn in_forked_child(work: impl FnOnce() -> Result<()>) {
    const PASSED: &str = "passed";
    let (mut from_child, mut to_parent) = std::io::pipe().expect("a pipe");
    // SAFETY: the child ends without returning to the caller, or running the parent's exit handlers.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "cannot fork");
    if child == 0 {
        // SAFETY: it takes no pointer, and the signal's default action ends the child.
        unsafe { libc::alarm(120) };
        let verdict = match catch_unwind(AssertUnwindSafe(work)) {
            Ok(Ok(())) => PASSED.into(),
            Ok(Err(error)) => format!("failed: {error}"),
            Err(panic) => format!("panicked: {}", panic.downcast::<String>().unwrap_or_default()),
        };
        _ = to_parent.write_all(verdict.as_bytes());
        // SAFETY: it takes no pointer.
        unsafe { libc::_exit(0) };
    }
    drop(to_parent);
    let (mut verdict, mut status) = (String::new(), 0);
    from_child.read_to_string(&mut verdict).expect("the child's verdict");
    // SAFETY: `status` is writable.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert!(!verdict.is_empty(), "the child hung or crashed, with the status {status}");
    assert!(verdict == PASSED, "the child {verdict}");
}
