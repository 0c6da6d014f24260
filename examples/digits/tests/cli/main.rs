//! Tests the program and its library on made-up images, with no network.

mod checkpoints;
mod cuda;
mod curve;
#[cfg(unix)]
mod download;
mod memory;
mod synthetic;
mod table;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_digits");

/// The working and cache folder of a run. `data.csv` makes two whole batches and a short one.
struct Folder(TempDir);

struct Printed {
    accuracy: f64,
    steps_per_s: f64,
    notes: String,
}

impl Folder {
    fn new() -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        folder.write("data.csv", synthetic::csv(200));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The names in a folder within this one, in order.
    fn names(&self, within: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(within)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|x| x.unwrap().file_name().display().to_string()));
        names.sort();
        names
    }

    fn command(&self, options: &str) -> Command {
        let mut command = Command::new(PROGRAM);
        command.current_dir(self.0.path());
        command.env("XDG_CACHE_HOME", self.0.path()).env("LOCALAPPDATA", self.0.path());
        command.args(options.split_whitespace());
        if !options.contains("--data") {
            command.args(["--data", "data.csv"]);
        }
        command
    }

    /// The checkpoint at the end of a run that starts with none.
    fn trained(&self, options: &str) -> Vec<u8> {
        succeed(&mut self.command(&format!("--checkpoint fresh {options}")));
        let bytes = self.read("fresh");
        fs::remove_file(self.path("fresh")).unwrap();
        bytes
    }

    #[track_caller]
    fn refuses(&self, options: &str, expected: &str) {
        let error = fail(&mut self.command(options));
        assert!(error.contains(expected), "{options}: {error}");
    }
}

fn succeed(command: &mut Command) -> Printed {
    let output = command.output().unwrap();
    let [line, notes] = [output.stdout, output.stderr].map(|x| String::from_utf8(x).unwrap());
    assert!(output.status.success(), "{notes}");
    let figures = line.strip_prefix("accuracy=").and_then(|x| x.split_once(" steps_per_s="));
    let (accuracy, rate) = figures.expect(&line);
    assert_eq!(accuracy.len(), "0.123".len());
    Printed {
        accuracy: accuracy.parse().unwrap(),
        steps_per_s: rate.trim().parse().unwrap(),
        notes,
    }
}

/// Standard error from the word `error` on.
fn fail(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{notes}");
    notes[notes.find("error: ").expect(&notes)..].into()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn it_learns_and_shows_the_credit_the_progress_and_the_curve() {
    let folder = Folder::new();
    folder.write("all.gz", gzip(&synthetic::csv(1797)));
    let untrained = succeed(&mut folder.command("--data all.gz --epochs 0"));
    assert!(untrained.accuracy < 0.3 && untrained.steps_per_s == 0.0);
    let run = succeed(&mut folder.command("--data all.gz --epochs 3"));
    assert!(run.accuracy > 0.95 && run.steps_per_s > 0.0);
    for part in ["Alpaydin", "first 1437, testing on the last 360", "epoch 3/3  loss 0.", "|*"] {
        assert!(run.notes.contains(part), "{part}: {}", run.notes);
    }
}

#[test]
fn the_last_fifth_is_tested_and_never_trained_on() {
    let (folder, text) = (Folder::new(), synthetic::csv(200));
    let relabelled = text.lines().enumerate().map(|(n, line)| {
        let (pixels, label) = line.rsplit_once(',').unwrap();
        format!("{pixels},{}\n", (label.parse::<usize>().unwrap() + usize::from(n >= 160)) % 10)
    });
    folder.write("wrong.csv", String::from_iter(relabelled));
    assert!(folder.trained("--epochs 2") == folder.trained("--epochs 2 --data wrong.csv"));
    assert!(succeed(&mut folder.command("--epochs 15")).accuracy > 0.9);
    assert!(succeed(&mut folder.command("--epochs 15 --data wrong.csv")).accuracy < 0.1);
}

#[test]
fn a_budget_that_is_too_small_names_the_least_that_works() {
    let folder = Folder::new();
    let error = fail(&mut folder.command("--budget 1KiB"));
    let numbers = error.split(|c: char| !c.is_ascii_digit()).filter_map(|x| x.parse().ok());
    let least: usize = numbers.max().unwrap();
    let notes = succeed(&mut folder.command(&format!("--epochs 1 --budget {least}"))).notes;
    assert!(notes.contains(&format!("memory: {least} bytes")), "{notes}");
    folder.refuses(&format!("--budget {}", least - 1), &least.to_string());
}

#[test]
fn offloading_goes_to_the_cache_or_the_named_folder_and_never_to_the_temporary_one() {
    let folder = Folder::new();
    let offloading = |options: &str| {
        let mut command = folder.command(&format!("--epochs 1 --budget 1200000 {options}"));
        command.envs(["TMPDIR", "TMP"].map(|name| (name, folder.path("absent"))));
        command
    };
    succeed(&mut offloading(""));
    assert!(folder.names("tensor").is_empty());

    // A file in the cache folder's place stops only a run that has to write there.
    fs::remove_dir(folder.path("tensor")).unwrap();
    folder.write("tensor", "");
    assert!(fail(&mut offloading("")).contains("--offload"));
    assert!(fail(&mut offloading("--offload nowhere")).contains("nowhere"));
    succeed(&mut offloading("--offload ."));
    succeed(&mut folder.command("--epochs 1 --budget 1GiB"));
}

#[test]
fn bad_options_and_bad_data_are_explained() {
    let (folder, text) = (Folder::new(), synthetic::csv(20));
    folder.write("empty", "");
    folder.write("words", "not,a,table\n");
    folder.write("one", synthetic::csv(1));
    folder.write("cut.csv", &text[..text.len() - 3]);
    folder.write("cut.gz", &gzip(&text)[..100]);
    folder.write("book.xlsx", "PK\x03\x04\x14\0");
    folder.write("wide.csv", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    folder.write("old.csv", [b"Chiffres \xe9crits\n", text.as_bytes()].concat());
    for (options, expected) in [
        ("--data nowhere", "nowhere: "),
        ("--data empty", "empty: the file is empty"),
        ("--data words", "words: there are no images"),
        ("--data one", "one: there is one image"),
        ("--data cut.csv", "cut.csv: line 20, column 65: the row has 64 of 65 cells"),
        ("--data cut.gz", "cut.gz: cannot unpack the gzip"),
        ("--data book.xlsx", "save the sheet as CSV"),
        ("--data wide.csv", "wide.csv: line 1 is not plain text"),
        ("--data old.csv", "old.csv: line 1 is not valid UTF-8: save the file as UTF-8"),
        ("--threads 0", "--threads"),
        ("--epochs many", "--epochs"),
        ("--budget 1X", "the units are"),
        ("--offload .", "--budget"),
        ("--device gpu", "is not a device"),
        ("--device cuda:0 --threads 2", "--threads is for the CPU"),
        ("--checkpoint .", "is not a file"),
        ("--checkpoint new/", "is not a file"),
        ("--checkpoint nowhere/file", "a folder that does not exist"),
    ] {
        folder.refuses(options, expected);
    }
}
