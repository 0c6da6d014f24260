//! The crate's folders are floors, each of which imports only from those below it.

use std::fs;
use std::path::Path;

const FLOORS: [&str; 7] = ["ir", "build", "passes", "compile", "runtime", "inspect", "train"];

/// The first name of each `crate::` path in the code under `path`, with its file.
fn paths(path: &Path) -> Vec<(String, String)> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flat_map(|entry| paths(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric()).collect();
    let rests = code.flat_map(|line| line.split("crate::").skip(1));
    rests.map(|rest| (name(rest), path.display().to_string())).collect()
}

#[test]
fn no_floor_imports_from_one_above() {
    for (height, floor) in FLOORS.iter().enumerate() {
        let used = paths(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(floor));
        assert!(!used.is_empty(), "{floor} has no imports");
        for (name, file) in used {
            assert!(FLOORS[..=height].contains(&&*name), "{file} uses crate::{name}");
        }
    }
}
