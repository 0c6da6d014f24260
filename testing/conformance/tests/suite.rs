//! The suite on each instruction set and the test device, and the checks of its program.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use tensor_conformance::{Target, sources, trials};
use tensor_core::{Device, ErrorKind};

/// A CPU kernel that reads unwritten scratch gets NaN, and one that writes past it aborts the suite.
#[global_allocator]
static HEAP: tensor_testkit::HostHeap = tensor_testkit::HostHeap;

fn main() -> ExitCode {
    let mut all = Vec::from_iter(
        Target::CPUS.into_iter().chain([Target::SystemBlas, Target::Test]).flat_map(trials),
    );
    all.extend([
        Trial::test("the_suite_passes", on_cuda).with_kind("cuda:0").with_ignored_flag(true),
        Trial::ignorable_test("with_no_driver_cuda_is_an_error_and_the_cpu_works", no_driver),
        Trial::test("the_program_fails_without_the_device_that_it_was_asked_for", wrong_device),
        Trial::test("every_cu_file_is_a_listed_source", listed_sources),
    ]);
    libtest_mimic::run(&Arguments::from_args(), all).exit_code()
}

fn program(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_conformance"));
    command.args(args.split(' '));
    command
}

fn on_cuda() -> Result<(), Failed> {
    let status = program("--device cuda:0").status()?;
    if status.success() { Ok(()) } else { Err(status.into()) }
}

fn no_driver() -> Result<Completion, Failed> {
    if tensor_cuda::device_count().is_ok() {
        return Ok(Completion::ignored_with("the machine has a driver"));
    }
    let error = tensor_cuda::device(0).expect_err("there is no driver");
    assert!(error.kind() == ErrorKind::Backend && error.to_string().contains("driver"), "{error}");
    let a = tensor_fill::full(&Device::cpu(), [2, 2], 3.0f32)?;
    assert_eq!(tensor_ops::add(tensor_blas::matmul(&a, &a)?, &a)?.to_vec()?, [21.0; 4]);
    Ok(Completion::Completed)
}

fn wrong_device() -> Result<(), Failed> {
    let refusals = [
        ("--device cuda:9999", "cuda:9999: "),
        ("--device cpu --require-gpu", "is not a GPU"),
        ("--device gpu", "a device is cpu, cblas, test, cuda:N or one of cpu:portable, "),
        (
            if cfg!(target_arch = "aarch64") { "--device cpu:avx2" } else { "--device cpu:neon" },
            "lacks",
        ),
    ];
    for (args, message) in refusals {
        let output = program(args).output()?;
        let said = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && said.contains(message), "{args}: {said}");
    }
    Ok(())
}

fn cu_files(folder: &Path, found: &mut dyn FnMut(String)) -> std::io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            cu_files(&entry.path(), found)?;
        } else if name.ends_with(".cu") {
            found(name);
        }
    }
    Ok(())
}

fn listed_sources() -> Result<(), Failed> {
    let mut files = BTreeSet::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates").read_dir()? {
        let entry = entry?;
        let package = entry.file_name().to_string_lossy().into_owned();
        if package.starts_with("tensor-") {
            let add =
                &mut |name| assert!(files.insert(format!("{package}/{name}")), "{name} twice");
            cu_files(&entry.path().join("src"), add)?;
        }
    }
    let listed = sources().into_iter().filter(|(_, x)| x.name().ends_with(".cu"));
    let listed = listed.map(|(package, x)| format!("{package}/{}", x.name()));
    assert_eq!(BTreeSet::from_iter(listed), files);
    Ok(())
}
