//! The sizes and options of a BERT encoder, from `config.json`.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use support::text;

use crate::Recipe;

/// A checked configuration: no size is zero, and the heads divide the hidden size.
#[derive(Debug, Clone, Copy)]
pub struct Config {
    /// The number of token ids.
    pub vocabulary: usize,
    /// What is done around the encoder. [`Config::read`] gives the default.
    pub recipe: Recipe,
    pub hidden: usize,
    /// The share of the hidden values that training drops.
    pub dropout: f64,
    pub(crate) heads: usize,
    pub(crate) intermediate: usize,
    pub layers: usize,
    pub(crate) positions: usize,
    pub(crate) token_types: usize,
    pub(crate) epsilon: f64,
    pub(crate) activation: Activation,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Activation {
    Gelu,
    GeluTanh,
    Relu,
    Silu,
}

#[derive(Deserialize)]
#[serde(expecting = "an object of the encoder's sizes and options")]
struct Kind {
    model_type: Option<String>,
}

/// The fields as the file spells them. Absent options take the defaults of `transformers`.
#[derive(Deserialize)]
struct Fields {
    vocab_size: usize,
    hidden_size: usize,
    num_attention_heads: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    max_position_embeddings: usize,
    type_vocab_size: Option<usize>,
    layer_norm_eps: Option<f64>,
    hidden_act: Option<String>,
    hidden_dropout_prob: Option<f64>,
    position_embedding_type: Option<String>,
    is_decoder: Option<bool>,
}

impl Config {
    /// Fails, naming the path, unless the file describes an encoder that this program can run.
    pub fn read(path: &Path) -> Result<Self> {
        text::read(path, Self::parse)
    }

    /// The most tokens that one text may have.
    pub fn max_tokens(&self) -> usize {
        self.positions.min(self.recipe.max_tokens)
    }

    fn parse(json: &str) -> Result<Self> {
        // Other architectures name their sizes differently, so the type is the first thing to say.
        if let Kind { model_type: Some(kind) } = serde_json::from_str(json)? {
            ensure!(kind == "bert", "model_type is {kind:?}, and only \"bert\" is supported");
        }
        let fields: Fields = serde_json::from_str(json)?;
        if let Some(kind) = fields.position_embedding_type.filter(|kind| kind != "absolute") {
            bail!("position_embedding_type is {kind:?}, and only \"absolute\" is supported");
        }
        ensure!(fields.is_decoder != Some(true), "is_decoder is true: only encoders are supported");

        let config = Self {
            vocabulary: size("vocab_size", fields.vocab_size)?,
            recipe: Recipe::default(),
            hidden: size("hidden_size", fields.hidden_size)?,
            heads: size("num_attention_heads", fields.num_attention_heads)?,
            intermediate: size("intermediate_size", fields.intermediate_size)?,
            layers: size("num_hidden_layers", fields.num_hidden_layers)?,
            positions: size("max_position_embeddings", fields.max_position_embeddings)?,
            token_types: size("type_vocab_size", fields.type_vocab_size.unwrap_or(2))?,
            dropout: fields.hidden_dropout_prob.unwrap_or(0.1),
            epsilon: fields.layer_norm_eps.unwrap_or(1e-12),
            activation: activation(fields.hidden_act.as_deref().unwrap_or("gelu"))?,
        };
        let Self { hidden, heads, epsilon, .. } = config;
        ensure!(
            hidden.is_multiple_of(heads),
            "hidden_size {hidden} is not a multiple of num_attention_heads {heads}"
        );
        ensure!(epsilon >= 0.0, "layer_norm_eps is {epsilon}, and must not be negative");
        Ok(config)
    }
}

fn size(name: &str, value: usize) -> Result<usize> {
    ensure!(value > 0, "{name} is 0, and must be at least 1");
    Ok(value)
}

fn activation(name: &str) -> Result<Activation> {
    Ok(match name {
        "gelu" | "gelu_python" => Activation::Gelu,
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Activation::GeluTanh,
        "relu" => Activation::Relu,
        "silu" | "swish" => Activation::Silu,
        _ => bail!("hidden_act is {name:?}, and only gelu, gelu_new, relu and silu are supported"),
    })
}
