//! The tensors of a BERT checkpoint, read one at a time.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use tensor_core::{DType, Device, LazyTensor, Tensor};
use tensor_io::Safetensors;

/// The encoder's tensors in a safetensors file.
#[derive(Debug)]
pub struct Checkpoint {
    file: Safetensors,
    prefix: &'static str,
}

impl Checkpoint {
    /// Reads the file's header.
    pub fn open(path: &Path) -> Result<Self> {
        let file = Safetensors::open(path)?;
        // A checkpoint with a task's head keeps the encoder under this name.
        let nested = file.entries().any(|entry| entry.name().starts_with("bert."));
        Ok(Self { file, prefix: if nested { "bert." } else { "" } })
    }

    /// Whether it has a tensor of this name.
    pub fn has(&self, name: &str) -> bool {
        self.file.entry(&format!("{}{name}", self.prefix)).is_ok()
    }

    /// Fails, naming the path and the tensor, if it is missing or is not floats of this shape.
    pub fn read(&self, name: &str, shape: &[usize], device: &Device) -> Result<Tensor<f32>> {
        Ok(self.file.convert(&self.find(name, shape)?, device)?)
    }

    /// As [`Checkpoint::read`], but the tensor stays in the file.
    pub fn lazy(&self, name: &str, shape: &[usize]) -> Result<LazyTensor> {
        Ok(self.file.lazy(&self.find(name, shape)?)?)
    }

    /// The file's own name for a tensor.
    fn find(&self, name: &str, shape: &[usize]) -> Result<String> {
        // Checkpoints that came from TensorFlow, such as the first BERT's, have older names.
        let old = name
            .replace("LayerNorm.weight", "LayerNorm.gamma")
            .replace("LayerNorm.bias", "LayerNorm.beta");
        let name = format!("{}{}", self.prefix, if self.has(&old) { &old } else { name });
        let (entry, path) = (self.file.entry(&name)?, self.file.path().display());
        ensure!(
            entry.shape() == shape,
            "{path}: tensor {name:?}: its shape is {:?}, and config.json calls for {shape:?}",
            entry.shape()
        );
        ensure!(
            entry.dtype().is_some_and(DType::is_float),
            "{path}: tensor {name:?}: it holds {}, and weights must be F32, F16, BF16 or F64",
            entry.dtype_name()
        );
        Ok(name)
    }

    /// Fails if the file has more layers than the configuration.
    pub fn check_no_more_layers(&self, layers: usize) -> Result<()> {
        let next = format!("{}encoder.layer.{layers}.", self.prefix);
        if let Some(extra) = self.file.entries().find(|entry| entry.name().starts_with(&next)) {
            let (path, name) = (self.file.path().display(), extra.name());
            bail!("{path}: it has tensor {name:?}, but config.json has num_hidden_layers {layers}");
        }
        Ok(())
    }
}
