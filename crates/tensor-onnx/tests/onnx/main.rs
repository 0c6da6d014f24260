//! Importing files that the tests write. `examples/infer` runs ONNX's own cases for each operator.

mod bad_input;
mod files;
mod manual;
mod sizes;

use std::fs;

use tempfile::TempDir;
use tensor_core::{Cpu, Device, Result, Tensor};
use tensor_graph::{Context, Module};
use tensor_onnx::Model;
use tensor_testkit::CountingHeap;
use tensor_testkit::onnx::Message;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

fn cpu() -> Device {
    Cpu::builder().threads(1).memory_limit(16 << 20).build().unwrap()
}

/// A folder that holds `model.onnx`.
struct Saved(TempDir);

impl Saved {
    fn new(file: impl AsRef<[u8]>) -> Saved {
        let saved = Saved(tempfile::tempdir().unwrap());
        saved.write("model.onnx", file);
        saved
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// Each axis has the bound 8.
    fn open(&self) -> Result<Model> {
        let mut model = Model::open(self.0.path().join("model.onnx"))?;
        for axis in Vec::from_iter(model.axes().into_iter().map(String::from)) {
            model.bound(&axis, 8)?;
        }
        Ok(model)
    }

    fn start(&self) -> Result<Running> {
        Running::of(&self.open()?)
    }

    /// The error that refuses it, after the path that it must start with.
    #[track_caller]
    fn error(&self) -> String {
        let Err(error) = self.start() else { panic!("it was imported") };
        let path = format!("onnx: {}: ", self.0.path().join("model.onnx").display());
        error
            .to_string()
            .strip_prefix(&path)
            .unwrap_or_else(|| panic!("no path in: {error}"))
            .into()
    }
}

struct Running {
    module: Module,
    context: Context,
}

impl Running {
    fn of(model: &Model) -> Result<Running> {
        let module = model.import()?;
        Ok(Running { context: module.compile(&cpu())?.context()?, module })
    }

    /// Binds 0, 1, 2 and so on to an input.
    fn bind(&mut self, name: &str, shape: &[usize]) -> Result<&mut Running> {
        let counting =
            Tensor::from_iter(&cpu(), shape, (0..shape.iter().product()).map(|i: usize| i as f32))?;
        self.context.bind(self.module.find(name)?, &counting).map(|()| self)
    }

    fn y(&mut self) -> Result<Vec<f32>> {
        self.context.run("forward")?.get("y")?.to_vec()
    }

    /// The op of each step.
    fn steps(&mut self) -> Result<String> {
        let profile = self.context.profile("forward")?;
        Ok(Vec::from_iter(profile.steps().filter_map(|step| step.0.split(['(', ')', ' ']).nth(3)))
            .join(" "))
    }
}

/// The output `y`, where `x` counts from zero.
fn run(file: Message, shape: &[usize]) -> Result<Vec<f32>> {
    Saved::new(file).start()?.bind("x", shape)?.y()
}
