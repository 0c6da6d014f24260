//! What a package's sources use, so that no list of packages has to be kept up to date.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::workspace::Package;

pub fn has_unsafe(package: &Package) -> Result<bool> {
    any_file(&package.folder, is_unsafe)
}

/// Whether it or its tests start threads, or give work to a device's.
pub fn has_threads(package: &Package) -> Result<bool> {
    any_file(&package.folder, is_threaded)
}

fn is_unsafe(source: &str) -> bool {
    any_word(source, |word| word == "unsafe")
}

fn is_threaded(source: &str) -> bool {
    any_word(source, |word| word.contains("thread::") || word.starts_with("parallel_"))
}

/// Tests the keywords and paths outside comments and strings, as far as each line shows by itself.
fn any_word(source: &str, test: fn(&str) -> bool) -> bool {
    let source = source.replace("\\\"", "");
    let code = source.lines().filter_map(|line| line.split("//").next());
    let unquoted = code.flat_map(|line| line.split('"').step_by(2));
    // A word in backticks is prose, in a string of several lines.
    let separates = |c: char| !c.is_alphanumeric() && !"_:`".contains(c);
    unquoted.flat_map(|text| text.split(separates)).any(test)
}

fn any_file(path: &Path, test: fn(&str) -> bool) -> Result<bool> {
    let unreadable = || format!("cannot read {}", path.display());
    if !path.is_dir() {
        let is_rust = path.extension().is_some_and(|extension| extension == "rs");
        return Ok(is_rust && test(&fs::read_to_string(path).with_context(unreadable)?));
    }
    for entry in fs::read_dir(path).with_context(unreadable)? {
        if any_file(&entry.with_context(unreadable)?.path(), test)? {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::Workspace;

    #[test]
    fn only_code_counts() {
        assert!(is_unsafe("fn f() {\n    g(\"x\", unsafe{ h() });\n}"));
        assert!(!is_unsafe("#![forbid(unsafe_code)]\n// unsafe\nconst X: &str = \"unsafe\";"));
        assert!(is_threaded("std::thread::scope(f)") && is_threaded("cpu.parallel_for(n, f)"));
        assert!(!is_threaded("thread_local!(static X: u8 = 0); // thread::spawn"));
    }

    #[test]
    fn packages_are_told_apart() {
        let packages = Workspace::load().unwrap().packages;
        let uses = |name| {
            let package = packages.iter().find(|package| package.name == name).unwrap();
            [has_unsafe(package).unwrap(), has_threads(package).unwrap()]
        };
        let found = ["tensor-core", "tensor-simd", "xtask"].map(uses);
        assert_eq!(found, [[true, true], [true, false], [false, true]]);
    }
}
