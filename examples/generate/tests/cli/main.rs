//! Runs the program as a user would, on tiny models that the tests write, and counts its library's allocations.

mod bad_input;
mod chat;
mod cuda;
mod logits;
mod real_model;
mod reference;
mod sampler;
mod serving;
mod tiny;
mod tokenizer;

use std::fs;
use std::io::{Seek, Write};
use std::process::{Command, Output};

use tensor_core::{Device, Tensor, View};
use tensor_testkit::CountingHeap;
use tensor_testkit::gguf::GgufFile;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

fn program() -> Command {
    Command::new(env!("CARGO_BIN_EXE_generate"))
}

/// Runs the program on `tiny.gguf`, in a folder that also has `ids.npy`. Gives any `out.npy` that it leaves.
fn run_on(model: &[u8], ids: &[i64], args: &[&str], input: &str) -> (Output, Option<Tensor<f32>>) {
    let (folder, mut stdin) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
    fs::write(folder.path().join("tiny.gguf"), model).unwrap();
    tensor_io::save_npy(folder.path().join("ids.npy"), View::from_slice([ids.len()], ids).unwrap())
        .unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let output = program()
        .current_dir(&folder)
        .args(["--model", "tiny.gguf"])
        .args(args)
        .stdin(stdin)
        .output();
    (output.unwrap(), tensor_io::load_npy(folder.path().join("out.npy"), &Device::cpu()).ok())
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

/// What a successful run prints.
#[track_caller]
fn printed(model: &GgufFile, args: &[&str], input: &str) -> String {
    let (output, _) = run_on(&model.to_bytes(), &[], args, input);
    assert!(output.status.success(), "{}", stderr(&output));
    String::from_utf8(output.stdout).unwrap()
}

/// The logits at each of these tokens.
#[track_caller]
fn logits(model: &GgufFile, ids: &[i64], args: &[&str]) -> Vec<f32> {
    let (output, logits) =
        run_on(&model.to_bytes(), ids, &[&["--logits", "ids.npy", "out.npy"], args].concat(), "");
    assert!(output.status.success(), "{}", stderr(&output));
    let logits = logits.unwrap();
    assert_eq!(logits.shape(), [ids.len(), tiny::WORDS]);
    logits.to_vec().unwrap()
}
