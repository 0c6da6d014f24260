//! The compiled model, and what each worker holds to run it.

use std::path::Path;

use anyhow::{Result, ensure};
use tensor_core::{Device, View, ViewMut};
use tensor_graph::{Context, Program, Value};

use crate::config::Config;
use crate::graph::{self, FUNCTION, IDS, POOLED};

/// One program for texts of every length, with the one copy of the weights.
#[derive(Debug)]
pub struct Model {
    program: Program,
    ids: Value,
    width: usize,
    normalise: bool,
}

impl Model {
    /// Compiles the encoder whose weights are in the safetensors file at `path`.
    ///
    /// Fails, naming the path and the tensor, if one is missing or is not what `config` describes.
    pub fn read(path: &Path, config: Config, device: &Device) -> Result<Self> {
        let module = graph::build(path, config, device)?;
        let ids = module.find(IDS)?;
        let (width, normalise) =
            (config.hidden * config.recipe.pooling().count(), config.recipe.normalise);
        // Consuming the module frees each matrix as soon as it is packed.
        Ok(Self { program: module.into_program(device)?, ids, width, normalise })
    }

    /// The number of elements in an embedding.
    pub fn width(&self) -> usize {
        self.width
    }

    /// All that an [`Encoder`] allocates on its device.
    pub fn context_bytes(&self) -> usize {
        self.program.context_bytes()
    }

    /// Allocates a context on `device`. On any CPU device, it shares the model's weights.
    pub fn encoder(&self, device: &Device) -> Result<Encoder> {
        let context = if device == self.program.device() {
            self.program.context()?
        } else {
            self.program.to_device(device)?.context()?
        };
        Ok(Encoder { context, ids: self.ids, normalise: self.normalise })
    }
}

/// One worker's activations and scratch, which are enough for the longest text.
#[derive(Debug)]
pub struct Encoder {
    context: Context,
    ids: Value,
    normalise: bool,
}

impl Encoder {
    /// Writes the embedding of one text. Fails if the device does, or if the result is not finite.
    pub fn embed(&mut self, ids: &[u32], embedding: &mut [f32]) -> Result<()> {
        self.context.bind(self.ids, View::from_slice([ids.len()], ids)?)?;
        let pooled = self.context.run(FUNCTION)?.get::<f32>(POOLED)?;
        pooled.transfer_into(ViewMut::from_slice([embedding.len()], embedding)?)?;
        let finite = embedding.iter().all(|x| x.is_finite());
        ensure!(finite, "the embedding is not finite: the model's weights are damaged");
        if self.normalise {
            normalise(embedding);
        }
        Ok(())
    }
}

/// Scales a vector to length 1.
pub fn normalise(vector: &mut [f32]) {
    let length = vector.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
    // A vector of zeros stays one.
    let length = length.max(f64::MIN_POSITIVE);
    vector.iter_mut().for_each(|x| *x = (f64::from(*x) / length) as f32);
}
