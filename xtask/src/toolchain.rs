//! Finding or installing a Rust that has a part which is not there by default.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::{self, Source};
use crate::process::{self, capture, works};
use crate::workspace::Workspace;

/// The version that is taken from conda-forge: the oldest that the crates support.
const OLDEST: &str = concat!(env!("CARGO_PKG_RUST_VERSION"), ".0");

#[derive(Clone, Copy)]
pub enum Part {
    /// The standard library, compiled for this target.
    Target(&'static str),
    /// The standard library's source.
    Source,
}

impl Part {
    /// Where a Rust keeps it.
    fn folder(self) -> PathBuf {
        Path::new("lib/rustlib").join(if let Part::Target(target) = self { target } else { "src" })
    }
}

pub struct Toolchain {
    /// The folder of its programs, unless it is the Rust that started this one.
    bin: Option<PathBuf>,
}

impl Toolchain {
    pub const CURRENT: Toolchain = Toolchain { bin: None };

    /// The current Rust if it has `part` or rustup can add it, and otherwise one from conda-forge.
    pub fn with(workspace: &Workspace, part: Part) -> Result<Toolchain> {
        let (add, package) = match part {
            Part::Target(target) => (["target", "add", target], format!("rust-std-{target}")),
            Part::Source => (["component", "add", "rust-src"], "rust-src".into()),
        };
        let current = Toolchain::CURRENT;
        if current.has(part)? || works(Command::new("rustup").args(add)) && current.has(part)? {
            return Ok(current);
        }
        Toolchain::from_conda(&workspace.target.join("toolchain"), part, &package)
            .with_context(|| format!("`rustup {}` did not work, nor did conda", add.join(" ")))
    }

    /// One Rust serves all parts. Each is installed beside it, and then moved in.
    fn from_conda(folder: &Path, part: Part, package: &str) -> Result<Toolchain> {
        let rust = folder.join("rust");
        install::require(&rust, Source::CondaForge, &[&format!("rust=={OLDEST}")])?;
        let toolchain = Toolchain { bin: Some(rust.join("bin")) };
        if toolchain.has(part)? {
            return Ok(toolchain);
        }
        let source = if package.contains("windows") {
            Source::CondaForgeWindows
        } else {
            Source::CondaForge
        };
        let apart = folder.join(package);
        install::require(&apart, source, &[&format!("{package}=={OLDEST}")])?;
        let prefixes = [apart.join("Library"), apart.clone()];
        let from =
            prefixes.iter().map(|prefix| prefix.join(part.folder())).find(|path| path.exists());
        let (from, to) = (from.context("its package is empty")?, rust.join(part.folder()));
        fs::rename(&from, &to)
            .and_then(|()| fs::remove_dir_all(&apart))
            .with_context(|| format!("cannot move {} to {}", from.display(), to.display()))?;
        Ok(toolchain)
    }

    /// As [`process::cargo`], with this Rust.
    pub fn cargo(&self, directory: &Path, args: &str) -> Command {
        let mut command = process::cargo(directory, args);
        if let Some(bin) = &self.bin {
            // A cargo can build only the standard library of its own version.
            let mut own = Command::new(bin.join("cargo"));
            own.current_dir(directory).args(command.get_args()).env("RUSTC", bin.join("rustc"));
            for (name, _) in command.get_envs() {
                own.env_remove(name);
            }
            command = own;
        }
        command
    }

    /// The target that it runs on.
    pub fn host(&self) -> Result<String> {
        self.print("host-tuple")
    }

    fn has(&self, part: Part) -> Result<bool> {
        Ok(Path::new(&self.print("sysroot")?).join(part.folder()).exists())
    }

    fn print(&self, what: &str) -> Result<String> {
        let rustc = self.bin.as_ref().map_or("rustc".into(), |bin| bin.join("rustc"));
        Ok(String::from_utf8(capture(Command::new(rustc).args(["--print", what]))?)?.trim().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rust_has_its_own_target_and_not_a_made_up_one() {
        let rust = Toolchain::CURRENT;
        assert!(rust.has(Part::Target(rust.host().unwrap().leak())).unwrap());
        assert!(!rust.has(Part::Target("vax-dec-vms")).unwrap());
    }
}
