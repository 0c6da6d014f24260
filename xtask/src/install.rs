//! Installing a library into a folder of its own, or a program with the system's package manager.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use support::pip;

use crate::process::{capture, run, works};

#[derive(Clone, Copy)]
pub enum Source {
    /// PyPI, for a wheel whose libraries are inside its Python package.
    Target,
    /// PyPI, for a wheel whose libraries are data files, which `pip --target` drops.
    Prefix,
    /// PyPI, for Python packages with all that they depend on, to be put on `PYTHONPATH`.
    Python,
    /// As `Python`, but the package of this name is compiled here, for this processor.
    Compiled(&'static str),
    CondaForge,
    /// conda-forge, for a package of data that is offered only to Windows.
    CondaForgeWindows,
}

/// As [`ensure()`], but a failure to install is an error.
pub fn require(folder: &Path, source: Source, packages: &[&str]) -> Result<()> {
    ensure(folder, source, packages)?;
    if let Ok(reason) = fs::read_to_string(folder.join("missing.txt")) {
        bail!("cannot install {}: {reason}", packages.join(" "));
    }
    Ok(())
}

/// Installs `packages` in `folder` unless they are there. If that fails, the reason is left in
/// `missing.txt` there, for the benchmark to show.
pub fn ensure(folder: &Path, source: Source, packages: &[&str]) -> Result<()> {
    // Written last, so that an interrupted or outdated installation is done again.
    let (stamp, requirement) = (folder.join("requirement.txt"), packages.join(" "));
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == requirement) {
        return Ok(());
    }
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("cannot empty {}", folder.display()))?;
    }
    let installed = installer(source).and_then(|mut command| {
        eprintln!("Installing {requirement} in {}", folder.display());
        capture(command.arg(folder).args(packages))
    });
    let (path, text) = match installed {
        Ok(_) => (stamp, requirement),
        Err(error) => (folder.join("missing.txt"), format!("{error:#}")),
    };
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(&path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// A command that lacks only the folder and the packages.
fn installer(source: Source) -> Result<Command> {
    match source {
        Source::Target => pip(&["--no-deps", "--target"]),
        Source::Prefix => pip(&["--no-deps", "--prefix"]),
        Source::Python => pip(&["--target"]),
        Source::Compiled(name) => pip(&["--no-cache-dir", "--no-binary", name, "--target"]),
        Source::CondaForge | Source::CondaForgeWindows => {
            let exists = |program: &&str| works(Command::new(program).arg("--version"));
            let program = ["micromamba", "mamba", "conda"].into_iter().find(exists);
            let mut conda = Command::new(
                program.context("it is on conda-forge: put micromamba, mamba or conda on PATH")?,
            );
            conda.args(["create", "--yes", "--quiet", "--override-channels"]);
            if let Source::CondaForgeWindows = source {
                conda.args(["--platform", "win-64"]).env("CONDA_OVERRIDE_WIN", "10");
            }
            conda.args(["--channel", "conda-forge", "--prefix"]);
            Ok(conda)
        }
    }
}

fn pip(options: &[&str]) -> Result<Command> {
    let python = pip::python().context("it is on PyPI: put a Python with pip on PATH")?;
    let mut pip = pip::command(python);
    pip.args(["install", "--quiet", "--disable-pip-version-check"]);
    // Otherwise pip would skip, or uninstall, a copy that the user's Python has.
    pip.args(["--ignore-installed", "--only-binary=:all:"]).args(options);
    Ok(pip)
}

/// Installs Debian's `package` unless the program `name` is on `PATH`.
pub fn program(name: &str, package: &str) -> Result<()> {
    from_apt(name, package, || works(Command::new(name).arg("--version")))
}

/// Installs Debian's `package` unless `path` exists.
pub fn file(path: &str, package: &str) -> Result<()> {
    from_apt(path, package, || Path::new(path).exists())
}

/// Installs Debian's `package` unless it is installed.
pub fn package(package: &str) -> Result<()> {
    from_apt(package, package, || {
        let status = capture(Command::new("dpkg-query").args(["--status", package]));
        status.is_ok_and(|text| String::from_utf8_lossy(&text).contains("ok installed"))
    })
}

fn from_apt(what: &str, package: &str, is_there: impl Fn() -> bool) -> Result<()> {
    if is_there() {
        return Ok(());
    }
    let missing = format!("{what} is missing: get it with `sudo apt-get install {package}`");
    ensure!(works(Command::new("apt-get").arg("--version")), "{missing}, or as your system does");
    let is_root = capture(Command::new("id").arg("-u"))? == b"0\n";
    let apt = |args: &str| {
        // It never asks for a password, since nobody may be there to give one.
        let sudo = if is_root { "" } else { "sudo -n" };
        let line = format!("{sudo} env DEBIAN_FRONTEND=noninteractive apt-get --yes -qq {args}");
        let words = Vec::from_iter(line.split_whitespace());
        run(Command::new(words[0]).args(&words[1..]))
    };
    eprintln!("Installing {package}");
    // One source that cannot be reached fails the update, and the package may be in another.
    let _ = apt("update");
    apt(&format!("install --no-install-recommends {package}")).context(missing)?;
    ensure!(is_there(), "{what} is missing, although {package} is installed");
    Ok(())
}
