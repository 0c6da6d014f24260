//! The cache, with a shell script in Python's place, and the real pip with a folder as its index.

use std::fs;
use std::process::Command;

use crate::{Folder, PROGRAM, fail, gzip, succeed, synthetic};

/// Its "wheel" is the file `served`, and extracting from it gives all of it.
const PYTHON: &str = r#"#!/bin/sh
PATH=$TOOLS
for last; do :; done
case "$*" in
  "-I -c "*" download "*--no-deps*scikit-learn*) cp served "$last/some.whl" ;;
  "-I -c "*sklearn/datasets/data/digits.csv.gz) cat "$4" ;;
esac
"#;

fn command(folder: &Folder) -> Command {
    let mut command = Command::new(PROGRAM);
    command.current_dir(folder.path(".")).args(["--epochs", "0"]);
    command.env("XDG_CACHE_HOME", folder.path("cache")).env("PATH", folder.path("."));
    command.env("TOOLS", std::env::var_os("PATH").unwrap());
    command
}

#[test]
fn the_file_is_fetched_once_and_again_only_if_it_is_damaged() {
    let folder = Folder::new();
    let error = fail(&mut command(&folder));
    assert!(error.contains("no Python with pip") && error.contains("--data"), "{error}");

    // Another process writes the script, so that no fork of this one holds it open when it is run.
    folder.write("script", PYTHON);
    let mut install = Command::new("install");
    assert!(
        install
            .args(["script", "python3"])
            .current_dir(folder.path("."))
            .status()
            .unwrap()
            .success()
    );
    assert!(fail(&mut command(&folder)).contains("pip: cp: "));
    folder.write("served", gzip(&synthetic::csv(5)));
    assert!(fail(&mut command(&folder)).contains("has 5 images, not 1797"));
    assert!(folder.names("cache/tensor").is_empty());

    let whole = gzip(&synthetic::csv(1797));
    folder.write("served", &whole);
    assert!(succeed(&mut command(&folder)).notes.contains("fetching"));
    folder.write("cache/tensor/digits.csv.gz", &whole[..1000]);
    assert!(succeed(&mut command(&folder)).notes.contains("fetching"));
    assert_eq!(folder.names("cache/tensor"), ["digits.csv.gz"]);

    fs::remove_file(folder.path("served")).unwrap();
    assert!(!succeed(&mut command(&folder)).notes.contains("fetching"));
}

/// Packs `served` as the one data file of a wheel.
const MAKE_WHEEL: &str = r#"
import zipfile
with zipfile.ZipFile("index/scikit_learn-1.0-py3-none-any.whl", "w") as wheel:
    wheel.write("served", "sklearn/datasets/data/digits.csv.gz")
    info = "scikit_learn-1.0.dist-info/"
    wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\nName: scikit-learn\nVersion: 1.0\n")
    wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\n")
"#;

#[test]
#[ignore = "needs Python with pip: cargo xtask test --python"]
fn python_runs_no_stray_module_and_pip_follows_only_the_way_to_the_index() {
    let (folder, whole) = (Folder::new(), gzip(&synthetic::csv(1797)));
    folder.write("served", &whole);
    fs::create_dir(folder.path("index")).unwrap();
    let mut python = Command::new(std::env::var_os("TENSOR_TEST_PYTHON").unwrap());
    assert!(
        python.args(["-c", MAKE_WHEEL]).current_dir(folder.path(".")).status().unwrap().success()
    );

    for module in ["pip", "runpy", "zipfile", "optparse", "sitecustomize"] {
        folder.write(&format!("{module}.py"), "open('ran', 'w')");
    }
    folder.write("pins.txt", "scikit-learn==2\nabsent==1\n");
    let settings = [
        ("require-virtualenv", "true"),
        ("require-hashes", "true"),
        ("constraint", "pins.txt"),
        ("requirement", "pins.txt"),
    ];
    let lines = settings.map(|(name, value)| format!("{name} = {value}\n")).concat();
    folder.write("pip.conf", format!("[global]\n{lines}"));
    let variables = settings
        .map(|(name, value)| (format!("PIP_{}", name.replace('-', "_").to_uppercase()), value));

    let mut command = command(&folder);
    command.env("PATH", std::env::var_os("PATH").unwrap()).env("PYTHONPATH", folder.path("."));
    command.envs([("PIP_NO_INDEX", "1"), ("PIP_FIND_LINKS", "index"), ("PIP_PYTHON", "absent")]);
    succeed(command.env("PIP_CONFIG_FILE", "pip.conf").envs(variables));
    assert!(folder.read("cache/tensor/digits.csv.gz") == whole);
    assert!(!folder.path("ran").exists());
}
