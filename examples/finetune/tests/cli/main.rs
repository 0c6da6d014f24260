//! Runs the program as a user would, on a tiny model.

mod bad_input;
mod cuda;
mod results;
#[path = "../../../embed/tests/cli/tiny.rs"]
#[allow(dead_code, reason = "`embed` uses the rest")]
mod tiny;

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;
use tensor_core::Device;

/// The working and cache folder of a run. It has the model, and `a.csv`, whose label is the animal that a text names.
struct Folder(TempDir);

fn table() -> String {
    let words = ["sat", "ran on", "on the mat", "the cafe", "sat on mats.", "ran", "mat"];
    let row = |i: usize| {
        let animal = ["cat", "dog"][i % 2];
        format!("{} {animal} {},is {animal}\n", words[i % 7], words[i % 5])
    };
    format!("text,category\n{}", String::from_iter((0..44).map(row)))
}

impl Folder {
    fn new() -> Folder {
        let folder = Folder(tiny::Model::new().save());
        folder.write("a.csv", table());
        folder.write("b.csv", table());
        folder
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn run(&self, options: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_finetune"));
        command.current_dir(&self.0).env("XDG_CACHE_HOME", self.0.path());
        command
            .args("--model . --train a.csv --test b.csv".split(' '))
            .args(options.split_whitespace());
        command.output().unwrap()
    }

    /// Returns what it prints, on both streams.
    #[track_caller]
    fn succeeds(&self, options: &str) -> String {
        let output = self.run(options);
        let printed = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        assert!(output.status.success(), "{options}: {printed}");
        printed
    }

    #[track_caller]
    fn refuses(&self, options: &str, expected: &str) -> String {
        let output = self.run(options);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && message.contains(expected),
            "{options}: {message}"
        );
        message
    }

    fn checkpoint(&self, options: &str) -> Vec<u8> {
        self.succeeds(&format!("{options} --checkpoint new"));
        let bytes = self.read("new");
        fs::remove_file(self.0.path().join("new")).unwrap();
        bytes
    }

    fn logits(&self, options: &str) -> Vec<f32> {
        self.succeeds(&format!("{options} --logits logits.npy"));
        tensor_io::load_npy(self.0.path().join("logits.npy"), &Device::cpu())
            .unwrap()
            .to_vec()
            .unwrap()
    }

    /// The least budget, as the refusal of a smaller one gives it.
    fn least_budget(&self, options: &str) -> usize {
        let message = self.refuses(&format!("{options} --budget 1000"), "least");
        let after = message.split_once("least").unwrap().1;
        after.split_whitespace().find_map(|word| word.trim_end_matches(':').parse().ok()).unwrap()
    }
}

#[track_caller]
fn assert_close(a: &[f32], b: &[f32], slack: f32) {
    assert!(
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).abs() <= slack),
        "{a:?}\n{b:?}"
    );
}
