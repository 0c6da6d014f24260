//! Running a test on several ranks, with the MPI that `cargo xtask test --mpi` names.

use std::process::Command;
use std::{env, thread};

use tensor_core::Result;
use tensor_dist::World;

const IS_A_RANK: &str = "TENSOR_TEST_IS_A_RANK";

/// Whether the tests were built with MPICH, and not with Open MPI.
pub fn is_mpich() -> bool {
    env::var("TENSOR_TEST_MPI").expect("run this test with `cargo xtask test --mpi`") == "mpich"
}

/// Debian's launcher, which keeps to this machine and its loopback. It lacks only `-n N PROGRAM`. A job that hangs is ended,
/// with the status 124.
pub fn mpirun() -> Command {
    let options = match is_mpich() {
        true => "mpirun.mpich -hosts 127.0.0.1 -launcher fork -genv UCX_TLS self,sm",
        false => {
            "mpirun.openmpi --allow-run-as-root --oversubscribe --quiet --mca btl self,vader --mca oob_tcp_if_include lo"
        }
    };
    let mut command = Command::new("timeout");
    command.args(["--kill-after=10", "300"]).args(options.split(' '));
    command
}

/// Starts the calling test again on each of these numbers of ranks, and runs `work` there. Panics unless it passes on all.
#[track_caller]
pub fn on_ranks(counts: &[usize], work: impl FnOnce(World) -> Result<()>) -> Result<()> {
    if env::var_os(IS_A_RANK).is_some() {
        return work(World::init()?);
    }
    let name = thread::current().name().expect("the harness names a test's thread").to_string();
    for &count in counts {
        let mut command = mpirun();
        command.args(["-n", &count.to_string()]).env(IS_A_RANK, "1");
        command.arg(env::current_exe().expect("the test program has a path"));
        let output = command.args([&name, "--exact", "--ignored", "--nocapture"]).output();
        let output = output.expect("the launcher starts");
        let [report, errors] = [&output.stdout, &output.stderr].map(|x| String::from_utf8_lossy(x));
        let passed = output.status.success() && report.matches(" 1 passed;").count() == count;
        assert!(passed, "on {count} ranks, {}:\n{report}{errors}", output.status);
    }
    Ok(())
}
