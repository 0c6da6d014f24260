//! The 64-256-256-10 network, and how it is trained.

use std::path::Path;

use anyhow::{Context, Result};
use tensor_core::Device;
use tensor_graph::{
    AdamW, Compiler, Dim, Function, Module, Offload, Parameters, Traced, Trainer, Training, Value,
};
use tensor_rand::Uniform;

use crate::cache;
use crate::data::{CLASSES, PIXELS};

pub const BATCH: usize = 64;
const WIDTHS: [usize; 4] = [PIXELS, 256, 256, CLASSES];
const LEARNING_RATE: f64 = 1e-3;

/// The function that needs only `pixels`, and its output.
pub const PREDICT: &str = "predict";
pub const LOGITS: &str = "logits";

pub struct Network {
    pub trainer: Trainer,
    /// The placeholders: f32 `[rows, 64]` and u32 `[rows]`, with up to [`BATCH`] rows.
    pub pixels: Value,
    pub labels: Value,
    /// A state that no function uses: it is how a checkpoint keeps two numbers of the caller's.
    pub origin: Value,
    /// The arena, and the room for what it offloads.
    pub bytes: [usize; 2],
}

impl Network {
    pub fn new(
        device: &Device,
        seed: u64,
        budget: Option<usize>,
        offload: Option<&Path>,
    ) -> Result<Network> {
        let (store, mut module) = (parameters(device, seed)?, Module::new());
        let rows = Dim::symbol("rows", BATCH)?;
        let pixels = module.placeholder::<f32>("pixels", (rows, PIXELS))?;
        let labels = module.placeholder::<u32>("labels", [rows])?;
        let origin = module.state::<i64>("seed_and_data_checksum", [2])?;

        let f = module.function(PREDICT)?;
        f.output(LOGITS, logits(&f, &store, pixels)?)?;
        let f = module.function("train")?;
        let loss = logits(&f, &store, pixels)?.cross_entropy(labels)?.value();

        let adam = AdamW::new(LEARNING_RATE).weight_decay(0.0);
        let compiler = budget.into_iter().fold(Compiler::new(), Compiler::budget);
        let training = Training::new("train", loss, adam).compiler(compiler);
        let program = training.compile(&module, &store, device)?;
        let plan = program.program().memory_plan();
        let trainer = match plan.offload_bytes() {
            0 => program.start(store)?,
            _ => program.start_with_offload(store, offload_folder(offload)?)?,
        };
        Ok(Network { trainer, pixels, labels, origin, bytes: [plan.bytes(), plan.offload_bytes()] })
    }
}

/// The default is the cache folder, since the temporary folder is often kept in memory.
fn offload_folder(chosen: Option<&Path>) -> Result<Offload> {
    Ok(Offload::Folder(match chosen {
        Some(folder) => folder.into(),
        None => cache::folder().context("--offload must name a folder on a disk")?,
    }))
}

/// Drawn from the distribution that PyTorch's `Linear` uses.
fn parameters(device: &Device, seed: u64) -> Result<Parameters> {
    let mut store = Parameters::new(device, seed);
    for (number, sizes) in WIDTHS.windows(2).enumerate() {
        let (inputs, outputs) = (sizes[0], sizes[1]);
        let bound = 1.0 / (inputs as f64).sqrt();
        let mut layer = store.scope(&format!("layer{number}"));
        layer.random::<f32>("weight", [outputs, inputs], Uniform::new(-bound, bound)?)?;
        layer.random::<f32>("bias", [outputs], Uniform::new(-bound, bound)?)?;
    }
    Ok(store)
}

fn logits<'f, 'm>(
    f: &'f Function<'m>,
    store: &Parameters,
    pixels: Value,
) -> Result<Traced<'f, 'm>> {
    let layer = |x: Traced<'f, 'm>, number: usize| {
        let parameter = |name: &str| f.parameter(store, &format!("layer{number}.{name}"));
        x.linear(parameter("weight")?, parameter("bias")?)
    };
    let hidden = layer(layer(f.trace(pixels), 0)?.relu()?, 1)?.relu()?;
    Ok(layer(hidden, 2)?)
}
