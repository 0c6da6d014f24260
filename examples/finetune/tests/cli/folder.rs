//! A folder with a tiny model and its tables, and running the program there.

#[path = "../../../embed/tests/cli/tiny.rs"]
#[allow(dead_code, reason = "`embed` uses the rest")]
pub mod tiny;

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;
use tensor_core::Device;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_finetune");

/// The working and cache folder of a run. It has the model, and `a.csv`, whose label is the animal that a text names.
pub struct Folder(pub TempDir);

pub fn table() -> String {
    let words = ["sat", "ran on", "on the mat", "the cafe", "sat on mats.", "ran", "mat"];
    let row = |i: usize| {
        let animal = ["cat", "dog"][i % 2];
        format!("{} {animal} {},is {animal}\n", words[i % 7], words[i % 5])
    };
    format!("text,category\n{}", String::from_iter((0..44).map(row)))
}

impl Folder {
    pub fn new() -> Folder {
        let folder = Folder(tiny::Model::new().save());
        folder.write("a.csv", table());
        folder.write("b.csv", table());
        folder
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// Reads a file, and removes it.
    pub fn take(&self, name: &str) -> Vec<u8> {
        let bytes = self.read(name);
        fs::remove_file(self.0.path().join(name)).unwrap();
        bytes
    }

    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.current_dir(&self.0).env("XDG_CACHE_HOME", self.0.path())
    }

    pub fn run(&self, options: &str) -> Output {
        self.enter(&mut Command::new(PROGRAM)).args(arguments(options)).output().unwrap()
    }

    /// Returns what it prints, on both streams.
    #[track_caller]
    pub fn succeeds(&self, options: &str) -> String {
        let output = self.run(options);
        let printed = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        assert!(output.status.success(), "{options}: {printed}");
        printed
    }

    #[track_caller]
    pub fn refuses(&self, options: &str, expected: &str) -> String {
        let output = self.run(options);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && message.contains(expected),
            "{options}: {message}"
        );
        message
    }

    pub fn checkpoint(&self, options: &str) -> Vec<u8> {
        self.succeeds(&format!("{options} --checkpoint new"));
        self.take("new")
    }

    pub fn logits(&self, options: &str) -> Vec<f32> {
        self.succeeds(&format!("{options} --logits logits.npy"));
        tensor_io::load_npy(self.0.path().join("logits.npy"), &Device::cpu())
            .unwrap()
            .to_vec()
            .unwrap()
    }

    pub fn least_budget(&self, options: &str) -> usize {
        least_budget_in(&self.refuses(&format!("{options} --budget 1000"), "least"))
    }
}

/// The `options`, after the folder's model and tables unless they name others.
pub fn arguments(options: &str) -> Vec<&str> {
    let defaults = [["--model", "."], ["--train", "a.csv"], ["--test", "b.csv"]];
    let defaults = defaults.into_iter().filter(|[option, _]| !options.contains(option)).flatten();
    defaults.chain(options.split_whitespace()).collect()
}

/// The least budget, as the refusal of a smaller one gives it.
pub fn least_budget_in(message: &str) -> usize {
    let after = message.split_once("least").unwrap().1;
    after.split_whitespace().find_map(|word| word.trim_end_matches(':').parse().ok()).unwrap()
}
