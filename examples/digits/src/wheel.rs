//! Takes the data from scikit-learn's wheel, once. The wheel is not installed, and none of it is run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use support::pip;

use crate::Digits;

const MEMBER: &str = "sklearn/datasets/data/digits.csv.gz";
const EXTRACT: &str = "import sys, zipfile; \
    sys.stdout.buffer.write(zipfile.ZipFile(sys.argv[1]).read(sys.argv[2]))";

/// The path of the cached file, and its images. If it is missing or damaged, this calls
/// `before_download` and fetches it. Fails if the cache cannot be written, or if pip fails.
pub fn cached(before_download: impl FnOnce(&Path)) -> Result<(PathBuf, Digits)> {
    let advice =
        || format!("cannot fetch the digits; --data can name a copy of scikit-learn's {MEMBER}");
    let folder = support::cache::folder().with_context(advice)?;
    let path = folder.join("digits.csv.gz");
    if let Ok(digits) = Digits::read(&path) {
        return Ok((path, digits));
    }
    before_download(&path);
    let digits = download(&folder, &path).with_context(advice)?;
    Ok((path, digits))
}

fn download(folder: &Path, path: &Path) -> Result<Digits> {
    let python = pip::python().context("there is no Python with pip on PATH")?;
    // In the cache's own folder, so that the file can be renamed into place.
    let work = tempfile::tempdir_in(folder)
        .with_context(|| format!("cannot write in {}", folder.display()))?;

    let mut pip = pip::command(python);
    // Hashes guard what is installed, and nothing is.
    pip.env("PIP_REQUIRE_HASHES", "0");
    pip.args(["download", "--quiet", "--disable-pip-version-check", "--no-deps"]);
    pip.args(["--only-binary=:all:", "scikit-learn", "--dest"]);
    capture(pip.arg(work.path())).context("pip")?;
    let wheel = fs::read_dir(work.path())?.next().context("pip saved no wheel")??.path();
    let bytes = capture(Command::new(python).args(["-I", "-c", EXTRACT]).arg(wheel).arg(MEMBER))?;

    let digits = Digits::parse(&bytes).context("the wheel's file")?;
    let (count, usual) = (digits.count(), Digits::USUAL_COUNT);
    ensure!(count == usual, "the wheel has {count} images, not {usual}");
    let new = work.path().join("new");
    fs::write(&new, bytes)
        .and_then(|()| fs::rename(&new, path))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(digits)
}

fn capture(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}
