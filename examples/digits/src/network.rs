//! A network, compiled for training.

use std::path::Path;

use anyhow::{Context, Result};
use tensor_core::Device;
use tensor_graph::{AdamW, Compiler, Dim, Module, Offload, Trainer, Training, Value};

use crate::data::PIXELS;
use crate::model::Model;

pub const BATCH: usize = 64;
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
        model: Model,
        device: &Device,
        seed: u64,
        budget: Option<usize>,
        offload: Option<&Path>,
    ) -> Result<Network> {
        let mut module = Module::new();
        let (store, running) = model.parameters(&mut module, device, seed)?;
        let rows = Dim::symbol("rows", BATCH)?;
        let pixels = module.placeholder::<f32>("pixels", (rows, PIXELS))?;
        let labels = module.placeholder::<u32>("labels", [rows])?;
        let origin = module.state::<i64>("seed_and_data_checksum", [2])?;

        let f = module.function(PREDICT)?;
        f.output(LOGITS, model.logits(&f, &store, &running, pixels, false)?)?;
        let f = module.function("train")?;
        let loss = model.logits(&f, &store, &running, pixels, true)?.cross_entropy(labels)?.value();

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
        None => support::cache::folder().context("--offload must name a folder on a disk")?,
    }))
}
