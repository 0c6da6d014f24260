//! Derives from `tests/first_use.rs` the same program with only its device changed.

use std::path::Path;
use std::{env, fs};

const PROGRAM: &str = "tests/first_use.rs";
const DEVICE: &str = "let cpu = Device::cpu();";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed={PROGRAM}");
    let program = fs::read_to_string(PROGRAM)?;
    assert_eq!(program.matches(DEVICE).count(), 1, "{PROGRAM} must have `{DEVICE}` once");
    let program = program
        .replace(DEVICE, "let cpu = DEVICE.take().expect(\"the case sets it\");")
        // `include!` takes no inner doc comment.
        .replace("//!", "//");
    let folder = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&folder).join("first_use.rs"), program)
}
