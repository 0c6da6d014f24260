//! Running a test with no other test beside it.

use std::env;
use std::process::Command;

const IS_ALONE: &str = "TENSOR_TEST_ALONE";

/// Starts the test program again for the one test `name`, which is the caller's path as the harness
/// lists it, and runs `work` there. A count over all threads then sees no other test.
///
/// Panics if that test fails, or if no test has that name.
#[track_caller]
pub fn in_own_process<E>(name: &str, work: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
    if env::var_os(IS_ALONE).is_some() {
        return work();
    }
    let mut command = Command::new(env::current_exe().expect("the test program has a path"));
    command.args([name, "--exact", "--test-threads=1", "--color=never"]).env(IS_ALONE, "1");
    let output = command.output().expect("the test program starts");
    let [report, errors] = [&output.stdout, &output.stderr].map(|x| String::from_utf8_lossy(x));
    assert!(output.status.success() && report.contains(" 1 passed;"), "{report}{errors}");
    Ok(())
}
