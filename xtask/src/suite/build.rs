//! Compiling test programs for a tool to run.

use std::env;
use std::process::Command;

use anyhow::Result;

use super::{CANARY, skips};
use crate::toolchain::Toolchain;
use crate::workspace::{Package, Workspace, all_features};

/// `cargo xtask test` has the assertions. Without them, the programs build and run far sooner, and
/// a tool sees the accesses that a release build makes. One unit is the least work in all.
const PROFILE: [(&str, &str); 4] = [
    ("CARGO_INCREMENTAL", "0"),
    ("CARGO_PROFILE_DEV_CODEGEN_UNITS", "1"),
    ("CARGO_PROFILE_DEV_DEBUG_ASSERTIONS", "false"),
    ("CARGO_PROFILE_DEV_OVERFLOW_CHECKS", "false"),
];

pub struct Build<'a> {
    pub workspace: &'a Workspace,
    toolchain: Toolchain,
    target: String,
    packages: Vec<&'a Package>,
    /// The name of its own target folder.
    folder: &'static str,
    has_features: bool,
    options: Vec<&'static str>,
    flags: Vec<String>,
    variables: Vec<(&'static str, &'static str)>,
}

impl<'a> Build<'a> {
    /// With every feature, and without the tests' own guards, which would hide a fault from a tool.
    pub fn for_host(
        workspace: &'a Workspace,
        toolchain: Toolchain,
        packages: &[&'a Package],
    ) -> Result<Self> {
        Ok(Build {
            workspace,
            // Naming the target keeps the flags from build scripts and macros.
            target: toolchain.host()?,
            toolchain,
            packages: packages.to_vec(),
            folder: "plain",
            has_features: true,
            options: Vec::new(),
            flags: Vec::new(),
            variables: vec![("TENSOR_TEST_UNGUARDED", "1")],
        })
    }

    /// With the default features, which have every CPU kernel.
    pub fn for_target(
        workspace: &'a Workspace,
        toolchain: Toolchain,
        target: &'static str,
        linker: &str,
        packages: &[&'a Package],
    ) -> Self {
        Build {
            workspace,
            toolchain,
            target: target.into(),
            packages: packages.to_vec(),
            folder: target,
            has_features: false,
            options: Vec::new(),
            flags: vec![format!("-Clinker={linker}")],
            variables: Vec::new(),
        }
    }

    pub fn sanitized(mut self, sanitizer: &'static str) -> Self {
        self.folder = sanitizer;
        self.flags.push(format!("-Zsanitizer={sanitizer}"));
        // A call for each check compiles much faster than inline code in the unrolled kernels.
        self.flags.push("-Cllvm-args=-asan-instrumentation-with-call-threshold=0".into());
        // A stable Rust ships the sanitizers, and takes their flags with this.
        self.variables.push(("RUSTC_BOOTSTRAP", "1"));
        self
    }

    /// Compiles the standard library too, with the same flags.
    pub fn with_std(mut self) -> Self {
        self.options.push("-Zbuild-std");
        self
    }

    pub fn command(&self) -> Command {
        let args = format!("test --no-run --tests --target {}", self.target);
        let mut cargo = self.toolchain.cargo(&self.workspace.root, &args);
        cargo.args(&self.options);
        let built = || self.packages.iter().copied().filter(|x| skips::package(&x.name).is_none());
        cargo.args(self.has_features.then(|| all_features(built())));
        for name in built().map(|package| package.name.as_str()).chain([CANARY]) {
            cargo.args(["-p", name]);
        }
        cargo.envs(PROFILE).envs(self.variables.iter().copied());
        // Reports name functions all the same.
        let debug = "CARGO_PROFILE_DEV_DEBUG";
        cargo.env(debug, env::var_os(debug).unwrap_or("false".into()));
        // This outranks RUSTFLAGS, whose instructions the tool may lack.
        cargo.env("CARGO_ENCODED_RUSTFLAGS", self.flags.join("\x1f"));
        cargo.env("CARGO_TARGET_DIR", self.workspace.target.join("hardening").join(self.folder));
        cargo
    }
}
