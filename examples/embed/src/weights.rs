//! A BERT encoder's weights, loaded once and read by every worker.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use tensor_blas::PackedWeights;
use tensor_core::{DType, Device, Tensor};
use tensor_fill::zeros;
use tensor_io::Safetensors;

use crate::config::Config;

pub struct Weights {
    pub config: Config,
    pub words: Tensor<f32>,
    pub positions: Tensor<f32>,
    pub token_types: Tensor<f32>,
    pub norm: Norm,
    pub layers: Vec<Layer>,
}

pub struct Layer {
    /// Queries, keys and values side by side, so that one product gives all three.
    pub qkv: Linear,
    pub attention_out: Linear,
    pub attention_norm: Norm,
    pub up: Linear,
    pub down: Linear,
    pub out_norm: Norm,
}

pub struct Linear {
    pub weight: PackedWeights,
    pub bias: Tensor<f32>,
}

pub struct Norm {
    pub weight: Tensor<f32>,
    pub bias: Tensor<f32>,
}

impl Weights {
    /// Fails, naming the path and the tensor, if one is missing or is not what `config` describes.
    pub fn read(path: &Path, config: Config, device: &Device) -> Result<Self> {
        let file = Safetensors::open(path)?;
        // A checkpoint with a task's head keeps the encoder under this name.
        let nested = file.entries().any(|entry| entry.name().starts_with("bert."));
        let reader = Reader { file, prefix: if nested { "bert." } else { "" }, config, device };
        let table = |name, rows| {
            reader.tensor(&format!("embeddings.{name}_embeddings.weight"), &[rows, config.hidden])
        };
        // The layers come first, so that no unpacked matrix is in memory beside all the weights.
        let layers = (0..config.layers).map(|index| reader.layer(index)).collect::<Result<_>>()?;
        let next = format!("{}encoder.layer.{}.", reader.prefix, config.layers);
        if let Some(extra) = reader.file.entries().find(|entry| entry.name().starts_with(&next)) {
            let (path, name, layers) = (path.display(), extra.name(), config.layers);
            bail!("{path}: it has tensor {name:?}, but config.json has num_hidden_layers {layers}");
        }
        Ok(Self {
            config,
            layers,
            words: table("word", config.vocabulary)?,
            positions: table("position", config.positions)?,
            token_types: table("token_type", config.token_types)?,
            norm: reader.norm("embeddings.LayerNorm")?,
        })
    }
}

struct Reader<'a> {
    file: Safetensors,
    prefix: &'a str,
    config: Config,
    device: &'a Device,
}

impl Reader<'_> {
    fn layer(&self, index: usize) -> Result<Layer> {
        let Config { hidden, intermediate, .. } = self.config;
        let at = |name: &str| format!("encoder.layer.{index}.{name}");
        let qkv = ["query", "key", "value"].map(|part| at(&format!("attention.self.{part}")));
        Ok(Layer {
            qkv: self.linear(&qkv, hidden, hidden)?,
            attention_out: self.linear(&[at("attention.output.dense")], hidden, hidden)?,
            attention_norm: self.norm(&at("attention.output.LayerNorm"))?,
            up: self.linear(&[at("intermediate.dense")], hidden, intermediate)?,
            down: self.linear(&[at("output.dense")], intermediate, hidden)?,
            out_norm: self.norm(&at("output.LayerNorm"))?,
        })
    }

    /// One layer whose outputs are those of all the `parts`, each of which has `outputs`.
    fn linear(&self, parts: &[String], inputs: usize, outputs: usize) -> Result<Linear> {
        let weight = self.stack(parts, "weight", &[outputs, inputs])?;
        let bias = self.stack(parts, "bias", &[outputs])?;
        Ok(Linear { weight: PackedWeights::new(weight.t())?, bias })
    }

    /// Joins a field of each part along the first axis.
    fn stack(&self, parts: &[String], field: &str, shape: &[usize]) -> Result<Tensor<f32>> {
        let names = parts.iter().map(|part| self.find(&format!("{part}.{field}"), shape));
        let names = names.collect::<Result<Vec<_>>>()?;
        let mut all = zeros(self.device, [&[parts.len() * shape[0]], &shape[1..]].concat())?;
        for (name, rows) in names.iter().zip(all.view_mut().chunks(0, shape[0])?) {
            self.file.convert_into(name, rows)?;
        }
        Ok(all)
    }

    fn norm(&self, name: &str) -> Result<Norm> {
        // Checkpoints that came from TensorFlow, such as the first BERT's, have the older names.
        let old = self.file.entry(&format!("{}{name}.gamma", self.prefix)).is_ok();
        let [weight, bias] = if old { ["gamma", "beta"] } else { ["weight", "bias"] }
            .map(|field| self.tensor(&format!("{name}.{field}"), &[self.config.hidden]));
        Ok(Norm { weight: weight?, bias: bias? })
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor<f32>> {
        Ok(self.file.convert(&self.find(name, shape)?, self.device)?)
    }

    /// The tensor's name in the file. It is checked before any memory is sized from the config.
    fn find(&self, name: &str, shape: &[usize]) -> Result<String> {
        let name = format!("{}{name}", self.prefix);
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
}
