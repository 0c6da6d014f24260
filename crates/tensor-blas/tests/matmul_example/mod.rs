//! The example `matmul`, from its arguments to its exit status.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tempfile::tempdir;
use tensor_core::{Device, View, f16};
use tensor_io::{load_npy, save_npy};

/// The status, and what was said on stderr.
fn run(folder: &Path, names: &[&str]) -> (u8, String) {
    let arguments = Vec::from_iter(names.iter().map(|name| OsString::from(folder.join(name))));
    let (mut out, mut errors) = (Vec::new(), Vec::new());
    let status = super::run(&arguments, &mut out, &mut errors);
    assert!(out.is_empty(), "the product may be going there");
    (status, String::from_utf8(errors).unwrap())
}

#[test]
fn mixed_types_give_the_wider_one_and_the_result_may_replace_an_operand() {
    let folder = tempdir().unwrap();
    let (a, b) = (folder.path().join("a"), folder.path().join("b"));
    let halves = [1.0, 2.0, 3.0, 4.0].map(f16::from_f32);
    save_npy(&a, View::from_slice([2, 2], &halves).unwrap()).unwrap();
    save_npy(&b, View::from_slice([2], &[1e9, 0.5f64]).unwrap()).unwrap();
    assert_eq!(run(folder.path(), &["a", "b", "a"]), (0, String::new()));
    let product = load_npy::<f64>(&a, &Device::cpu()).unwrap();
    assert_eq!(product, View::from_slice([2], &[1e9 + 1.0, 3e9 + 2.0]).unwrap());
}

#[test]
fn a_failure_says_why_and_leaves_the_old_result() {
    let folder = tempdir().unwrap();
    let at = |name| folder.path().join(name);
    save_npy(at("wide"), View::from_slice([2, 3], &[0f32; 6]).unwrap()).unwrap();
    save_npy(at("ints"), View::from_slice([3], &[0i64; 3]).unwrap()).unwrap();
    fs::write(at("cut"), &fs::read(at("wide")).unwrap()[..140]).unwrap();
    fs::write(at("out"), "old").unwrap();
    for (b, cause) in [("wide", "[2, 3]"), ("ints", "int64"), ("cut", "truncated"), ("gone", "")] {
        let (status, said) = run(folder.path(), &["wide", b, "out"]);
        assert!(status == 1 && said.contains(at(b).to_str().unwrap()), "{said}");
        assert!(said.contains(cause), "{said}");
    }
    let (status, said) = run(folder.path(), &["wide", "out"]);
    assert!(status == 2 && said.contains("usage:"), "{said}");
    assert_eq!(fs::read(at("out")).unwrap(), b"old");

    let mut help = Vec::new();
    assert_eq!(super::run(&["--help".into()], &mut help, &mut Vec::new()), 0);
    assert!(help.starts_with(b"usage:"));
}

#[test]
#[ignore = "needs Python: cargo xtask test --python"]
fn shapes_types_and_values_agree_with_numpy_in_python() {
    let folder = tempdir().unwrap();
    let python = |step| {
        let program = env::var_os("TENSOR_TEST_PYTHON").expect("TENSOR_TEST_PYTHON is not set");
        let mut command = Command::new(program);
        command.args(["-c", include_str!("cases.py"), step]).arg(folder.path());
        assert!(command.status().unwrap().success(), "{step}");
    };
    python("make");
    for case in fs::read_dir(&folder).unwrap() {
        let case = case.unwrap().path();
        let (status, said) = run(&case, &["a.npy", "b.npy", "out.npy"]);
        assert_eq!(status, u8::from(!case.join("out.npy").exists()), "{said}");
    }
    python("check");
}
