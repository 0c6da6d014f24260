//! A model's files: a GGUF file, or the default model's safetensors, which are quantised as they are read.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use support::hub;
use tensor_core::{DType, Device, Tensor, bf16};
use tensor_graph::ConstantData;
use tensor_io::{Entry, Gguf, Safetensors};
use tensor_quant::Format;

use crate::chat::Template;
use crate::config::Config;
use crate::tokenizer::Tokenizer;

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const DEFAULT_FILES: [&str; 4] =
    ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"];

/// Parts of GGUF's names for tensors, and what Hugging Face has in their place.
const RENAMED: [(&str, &str); 12] = [
    ("token_embd.", "model.embed_tokens."),
    ("output_norm.", "model.norm."),
    ("blk.", "model.layers."),
    (".attn_norm.", ".input_layernorm."),
    (".ffn_norm.", ".post_attention_layernorm."),
    (".attn_q.", ".self_attn.q_proj."),
    (".attn_k.", ".self_attn.k_proj."),
    (".attn_v.", ".self_attn.v_proj."),
    (".attn_output.", ".self_attn.o_proj."),
    (".ffn_gate.", ".mlp.gate_proj."),
    (".ffn_up.", ".mlp.up_proj."),
    (".ffn_down.", ".mlp.down_proj."),
];

/// All that a model's files hold. The weights are still in them.
#[derive(Debug)]
pub struct Checkpoint {
    /// The model's sizes.
    pub config: Config,
    /// Its tokenizer.
    pub tokenizer: Tokenizer,
    /// Its tensors.
    pub weights: Weights,
}

impl Checkpoint {
    /// Opens a GGUF file, or the first of its parts.
    pub fn open(path: &Path) -> Result<Checkpoint> {
        let mut file = Gguf::open(path)?;
        let (config, tokenizer) = (Config::from_gguf(&file)?, Tokenizer::from_gguf(&file)?);
        // The table of angles is made before any layer is read, so its size must be shown to be real.
        let path = path.display();
        let rows = file.entry("blk.0.attn_q.weight")?.shape().first().copied().unwrap_or(0);
        ensure!(
            config.key_size <= rows,
            "{path}: its heads of {} are wider than blk.0.attn_q.weight",
            config.key_size
        );
        for list in ["tokens", "merges", "token_type", "scores"] {
            file.remove_metadata(&format!("tokenizer.ggml.{list}"));
        }
        let weights = Weights::new(File::Gguf(file), &tokenizer);
        Ok(Checkpoint { config, tokenizer, weights })
    }

    /// Opens the default model, which is downloaded once.
    pub fn download() -> Result<Checkpoint> {
        let folder = hub::fetch(DEFAULT_MODEL, &DEFAULT_FILES).map_err(|error| {
            anyhow!("the download of {DEFAULT_MODEL} failed: {error:#}\nTo work without it, pass --model FILE.gguf.")
        })?;
        let (config, tokenizer) =
            (Config::from_json(&folder.join("config.json"))?, Tokenizer::from_folder(&folder)?);
        let weights = Weights::new(
            File::Default(Safetensors::open(folder.join("model.safetensors"))?),
            &tokenizer,
        );
        Ok(Checkpoint { config, tokenizer, weights })
    }

    /// The model's chat template, if it has one.
    pub fn template(&self) -> Result<Option<Template>> {
        match &self.weights.file {
            File::Gguf(file) => Template::from_gguf(file, &self.tokenizer),
            File::Default(file) => {
                Template::from_folder(&file.path().with_file_name(""), &self.tokenizer)
            }
        }
    }
}

#[derive(Debug)]
enum File {
    Gguf(Gguf),
    Default(Safetensors),
}

/// A model's tensors, by GGUF's names. It notes which have been asked for.
#[derive(Debug)]
pub struct Weights {
    file: File,
    /// The rows of the embedding.
    pub(crate) vocabulary: usize,
    taken: RefCell<HashSet<String>>,
}

/// A linear layer's weights, which are `[outputs, inputs]` unless they are transposed.
pub(crate) struct Matrix {
    pub data: ConstantData,
    pub is_transposed: bool,
}

impl Weights {
    fn new(file: File, tokenizer: &Tokenizer) -> Weights {
        Weights { file, vocabulary: tokenizer.len(), taken: RefCell::default() }
    }

    pub(crate) fn path(&self) -> &Path {
        match &self.file {
            File::Gguf(file) => file.path(),
            File::Default(file) => file.path(),
        }
    }

    fn entry(&self, name: &str) -> tensor_core::Result<&Entry> {
        match &self.file {
            File::Gguf(file) => file.entry(name),
            File::Default(file) => file.entry(
                &RENAMED.iter().fold(name.to_owned(), |name, (from, to)| name.replace(from, to)),
            ),
        }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.entry(name).is_ok()
    }

    /// The file's own name for a tensor. Fails unless it has this shape, and holds floats or is quantised.
    fn take(&self, name: &str, shape: &[usize]) -> Result<&str> {
        let (entry, path) = (self.entry(name)?, self.path().display());
        let (found, kind) = (entry.shape(), entry.dtype_name());
        ensure!(
            found == shape,
            "{path}: tensor {name:?} is {found:?}, and the model's sizes call for {shape:?}"
        );
        ensure!(
            entry.dtype().is_none_or(|dtype| dtype.is_float() && dtype != DType::F64),
            "{path}: tensor {name:?} holds {kind}, and must be F32, F16, BF16 or quantised"
        );
        self.taken.borrow_mut().insert(entry.name().into());
        Ok(entry.name())
    }

    pub(crate) fn vector(&self, name: &str, len: usize, device: &Device) -> Result<Tensor<f32>> {
        let name = self.take(name, &[len])?;
        Ok(match &self.file {
            File::Gguf(file) => file.convert(name, device)?,
            File::Default(file) => file.convert(name, device)?,
        })
    }

    pub(crate) fn matrix(&self, name: &str, shape: [usize; 2], device: &Device) -> Result<Matrix> {
        let name = self.take(name, &shape)?;
        Ok(match &self.file {
            File::Gguf(file) => Matrix { data: file.lazy(name)?.into(), is_transposed: false },
            File::Default(file) => {
                let weights =
                    tensor_quant::quantize(file.load::<bf16>(name, device)?.t(), Format::Q8_0)?;
                Matrix { data: weights.into(), is_transposed: true }
            }
        })
    }

    /// Fails if the file has a tensor that the model has not asked for, since that would have changed the results.
    pub(crate) fn check_all_taken(&self) -> Result<()> {
        if let File::Gguf(file) = &self.file
            && let Some(extra) =
                file.entries().find(|entry| !self.taken.borrow().contains(entry.name()))
        {
            bail!(
                "{}: tensor {:.80?} is not a part of this architecture",
                file.path().display(),
                extra.name()
            );
        }
        Ok(())
    }
}
