//! The program, as a user runs it.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;
use tensor_core::{Device, Tensor};
use tensor_io::{Npz, NpzWriter};
use tensor_testkit::onnx::small_network;

const INFER: &str = env!("CARGO_BIN_EXE_infer");
const RUN: &str = "model.onnx --inputs in.npz --out out.npz";

/// A folder with `model.onnx` and `in.npz`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("model.onnx"), small_network()).unwrap();
        let x = Tensor::from_iter(
            &Device::cpu(),
            [2, 2, 6, 6],
            (0..144).map(|i| (i % 13) as f32 / 6.0 - 1.0),
        )
        .unwrap();
        NpzWriter::new().add("x", &x).unwrap().save(folder.path().join("in.npz")).unwrap();
        NpzWriter::new().add("z", &x).unwrap().save(folder.path().join("other.npz")).unwrap();
        Folder(folder)
    }

    /// The status, standard output and standard error.
    fn infer(&self, arguments: &str) -> (i32, String, String) {
        let mut command = Command::new(INFER);
        let Output { status, stdout, stderr } =
            command.current_dir(self.0.path()).args(arguments.split_whitespace()).output().unwrap();
        (
            status.code().unwrap(),
            String::from_utf8(stdout).unwrap(),
            String::from_utf8(stderr).unwrap(),
        )
    }

    /// Checks a run with these options, and returns its standard error.
    #[track_caller]
    fn assert_right(&self, options: &str) -> String {
        // These are ONNX Runtime's.
        let expected = [0.012122f32, 0.0117474, -0.0072502, 0.0146245, 0.0033191, -0.0039676];
        let (status, _, notes) = self.infer(&format!("{RUN} {options}"));
        assert_eq!(status, 0, "{notes}");
        let y = Npz::open(self.0.path().join("out.npz"))
            .unwrap()
            .load::<f32>("y", &Device::cpu())
            .unwrap();
        assert_eq!(y.shape(), [2, 3]);
        assert!(y.iter().unwrap().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{y:?}");
        notes
    }
}

#[test]
fn the_result_is_the_same_for_any_bounds_threads_and_workers() {
    let folder = Folder::new();
    for options in
        ["", "--bound batch=7 --bound side=31", "--fix side", "--fix x", "--threads 2 --workers 3"]
    {
        assert!(folder.assert_right(options).contains("context_bytes="));
    }
    let notes = folder.assert_right("--repeat 3 --profile");
    assert!(notes.contains("ms_per_run=") && notes.contains("(attention"), "{notes}");
}

#[test]
fn with_no_inputs_it_describes_the_model() {
    let folder = Folder::new();
    let (status, text, _) = folder.infer("model.onnx --bound side=6");
    assert_eq!(status, 0);
    for part in [
        "x: f32 [batch, 2, side, side]",
        "MatMul: 2",
        "--bound side=6 --bound batch=1",
        "context_bytes=",
    ] {
        assert!(text.contains(part), "{text}");
    }
    let (status, text, _) = folder.infer("model.onnx");
    assert!(status == 0 && text.contains("give larger bounds"), "{text}");
}

#[test]
fn a_refusal_exits_with_1_and_leaves_the_output_as_it_was() {
    let folder = Folder::new();
    let out = folder.0.path().join("out.npz");
    fs::write(&out, "earlier").unwrap();
    fs::write(folder.0.path().join("cut.onnx"), &small_network().0[..500]).unwrap();
    for (arguments, words) in [
        (RUN.replace("model", "cut"), "cut.onnx: it is truncated"),
        (RUN.replace("model", "missing"), "missing.onnx: No such file"),
        (RUN.replace("in.npz", "other.npz"), "has no array among [\"z\"]"),
        (format!("{RUN} --bound side=4"), "side=6, which is more than --bound side=4"),
        (format!("{RUN} --bound size=4"), "there is no axis named \"size\""),
        (format!("{RUN} --fix z"), "--fix z: that is neither"),
    ] {
        let (status, _, notes) = folder.infer(&arguments);
        assert!(status == 1 && notes.contains(words), "{arguments}: {notes}");
        assert_eq!(fs::read(&out).unwrap(), b"earlier");
    }
}

#[test]
#[ignore = "needs Python: cargo xtask test --python"]
fn the_node_cases_of_the_python_wheel_are_right_or_refused() {
    let python = std::env::var_os("TENSOR_TEST_PYTHON").expect("TENSOR_TEST_PYTHON is not set");
    let output =
        Command::new(python).args(["-B", "tests/cli/node_cases.py", INFER]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    report.lines().filter(|line| !line.contains(" refused ")).for_each(|line| println!("{line}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

mod cuda {
    #[test]
    #[ignore = "needs a CUDA device; `cargo xtask test --cuda-sim` and `--gpu` run it"]
    fn an_imported_network_is_right() {
        super::Folder::new().assert_right("--device cuda:0 --bound batch=3 --workers 2");
    }
}
