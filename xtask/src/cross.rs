//! `cargo xtask cross`: the kernels on other processors, and the libraries for other systems.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};

use crate::steps::Steps;
use crate::suite::{Build, Suite, Tool};
use crate::toolchain::{Part, Toolchain};
use crate::workspace::{Package, Workspace, all_features};
use crate::{install, sanitize};

const PARTS: [&str; 3] = ["aarch64", "x86-64", "check"];

/// The packages whose results depend on the instruction set.
const KERNELS: [&str; 9] = [
    "tensor-simd",
    "tensor-core",
    "tensor-fill",
    "tensor-rand",
    "tensor-blas",
    "tensor-ops",
    "tensor-quant",
    "tensor-conv",
    "tensor-conformance",
];

const ARM: &str = "aarch64-unknown-linux-gnu";
const ARM_LINKER: &str = "aarch64-linux-gnu-gcc";
/// A core with NEON and no later extension, so that the use of one would fail.
const ARM_QEMU: &str = "qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu";
/// A core with the dot product of bytes, which only the quantised kernels use.
const ARM_DOT_QEMU: &str = "qemu-aarch64 -cpu cortex-a76 -L /usr/aarch64-linux-gnu";
/// The last of Intel's designs before AVX. The C library of some systems runs on nothing older.
const NO_AVX_QEMU: &str = "qemu-x86_64 -cpu Nehalem";

const SYSTEMS: [&str; 2] = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"];

pub fn run(workspace: &Workspace, args: &[OsString]) -> Result<()> {
    if let Some(arg) = args.iter().find(|&arg| !PARTS.iter().any(|part| arg == part)) {
        bail!("`cross` takes aarch64, x86-64 and check, not `{}`", arg.display());
    }
    let [arm, no_avx, check] = PARTS.map(|part| args.is_empty() || args.contains(&part.into()));
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64")) || !(arm || no_avx),
        "the emulated tests need x86-64 Linux; `cargo xtask cross check` runs anywhere"
    );
    let is_kernel = |package: &&Package| KERNELS.contains(&package.name.as_str());
    let kernels = Vec::from_iter(workspace.packages.iter().filter(is_kernel));
    ensure!(kernels.len() == KERNELS.len(), "the workspace lacks one of {KERNELS:?}");

    // All is installed first, so that nothing turns out to be missing after a long wait.
    let mut suites = Vec::new();
    suites.extend(arm.then(|| on_arm(workspace, &kernels)).transpose()?.into_iter().flatten());
    suites.extend(no_avx.then(|| without_avx(workspace, &kernels)).transpose()?);
    let mut steps = Steps::new(&workspace.root);
    suites.iter().for_each(|suite| suite.run(&mut steps));

    let mut skipped = 0;
    for target in SYSTEMS.into_iter().filter(|_| check) {
        match Toolchain::with(workspace, Part::Target(target)) {
            Ok(toolchain) => type_check(&mut steps, workspace, &toolchain, target),
            Err(error) => {
                eprintln!("\nskipped: the check for {target}: {error:#}");
                skipped += 1;
            }
        }
    }
    ensure!(skipped < SYSTEMS.len() || !suites.is_empty(), "no target could be installed");
    steps.finish()
}

fn on_arm<'a>(workspace: &'a Workspace, kernels: &[&'a Package]) -> Result<[Suite<'a>; 2]> {
    install::program("qemu-aarch64", "qemu-user")?;
    install::file("/usr/aarch64-linux-gnu/lib/libc.so", "libc6-dev-arm64-cross")?;
    install::program(ARM_LINKER, "gcc-aarch64-linux-gnu")?;
    let suite = |tested: &[&'a Package], qemu| -> Result<Suite<'a>> {
        let toolchain = Toolchain::with(workspace, Part::Target(ARM))?;
        let build = Build::for_target(workspace, toolchain, ARM, ARM_LINKER, kernels);
        let suite = Suite::new(Tool::Arm, build, tested).runner(qemu);
        Ok(suite.canary("fails_and_names_the_processor", "this is aarch64"))
    };
    let quant = Vec::from_iter(kernels.iter().copied().filter(|p| p.name == "tensor-quant"));
    Ok([suite(kernels, ARM_QEMU)?, suite(&quant, ARM_DOT_QEMU)?])
}

fn without_avx<'a>(workspace: &'a Workspace, kernels: &[&'a Package]) -> Result<Suite<'a>> {
    install::program("qemu-x86_64", "qemu-user")?;
    // Valgrind's build. Fewer packages would get other features, and so be compiled again.
    let build = Build::for_host(workspace, Toolchain::CURRENT, &sanitize::with_unsafe(workspace)?)?;
    let suite = Suite::new(Tool::NoAvx, build, kernels).runner(NO_AVX_QEMU);
    Ok(suite.canary("uses_avx_unasked", "SIGILL"))
}

fn type_check(steps: &mut Steps<'_>, workspace: &Workspace, toolchain: &Toolchain, target: &str) {
    let args = format!("check {} --target {target}", all_features(workspace.libraries()));
    let mut check = toolchain.cargo(&workspace.root, &args);
    for package in workspace.libraries() {
        check.args(["--package", &package.name]);
    }
    check.env("CARGO_TARGET_DIR", workspace.target.join("hardening/check"));
    // Code that only one system compiles is linted nowhere else. Cargo silences dependencies.
    steps.run(check.env("CARGO_ENCODED_RUSTFLAGS", "-Dwarnings").env("CARGO_INCREMENTAL", "0"));
}
