//! The forward pass of BERT, and its pooling.

use std::path::Path;

use anyhow::Result;
use tensor_core::{Device, Tensor};
use tensor_graph::{Attention, Dim, Function, Module, Value};

use crate::config::{Activation, Config};
use crate::recipe::Pooling;
use crate::weights::Weights;

/// The placeholder: the u32 tokens of one text.
pub const IDS: &str = "ids";
pub const FUNCTION: &str = "encode";
/// The output: the last layer, pooled over the tokens.
pub const POOLED: &str = "pooled";

/// Describes the encoder, with the weights in the file at `path` as its constants on `device`.
pub fn build(path: &Path, config: Config, device: &Device) -> Result<Module> {
    let weights = Weights::open(path, device)?;
    let tokens = Dim::symbol("tokens", config.max_tokens())?;
    let mut module = Module::new();
    let bert = Bert { f: module.function(FUNCTION)?, weights, config, tokens };
    let mut x = bert.look_up(bert.f.placeholder::<u32>(IDS, [tokens])?)?;
    for index in 0..config.layers {
        let layer = format!("encoder.layer.{index}");
        x = bert.feed_forward(bert.attend(x, &layer)?, &layer)?;
    }
    bert.weights.check_no_more_layers(config.layers)?;
    let parts =
        config.recipe.pooling().enumerate().map(|(index, mode)| bert.pool(x, mode, index, device));
    let pooled = match &parts.collect::<Result<Vec<_>>>()?[..] {
        &[only] => only,
        parts => bert.f.concat(parts, 0)?,
    };
    bert.f.output(POOLED, pooled)?;
    Ok(module)
}

struct Bert<'m> {
    f: Function<'m>,
    weights: Weights,
    config: Config,
    tokens: Dim,
}

impl Bert<'_> {
    fn look_up(&self, ids: Value) -> Result<Value> {
        let Bert { f, config, tokens, .. } = self;
        let table = |name, rows| {
            self.constant(&format!("embeddings.{name}_embeddings.weight"), &[rows, config.hidden])
        };
        let words = f.gather(table("word", config.vocabulary)?, 0, ids)?;
        let positions = f.slice(table("position", config.positions)?, 0, 0, tokens.bound())?;
        let first_type = f.select(table("token_type", config.token_types)?, 0, 0)?;
        // This sum has a fixed shape, so it is folded, and the rows that no text reaches are freed.
        let places = f.add(positions, first_type)?;
        self.norm(f.add(words, f.slice(places, 0, 0, *tokens)?)?, "embeddings")
    }

    fn attend(&self, x: Value, layer: &str) -> Result<Value> {
        let (f, tokens, Config { hidden, heads, .. }) = (&self.f, self.tokens, self.config);
        // Side by side, so that one product gives all three.
        let joined = |field: &str, shape: &[usize]| {
            let parts = ["query", "key", "value"].iter().map(|part| {
                self.constant(&format!("{layer}.attention.self.{part}.{field}"), shape)
            });
            anyhow::Ok(f.concat(&parts.collect::<Result<Vec<_>>>()?, 0)?)
        };
        let qkv = f.linear(x, joined("weight", &[hidden, hidden])?, joined("bias", &[hidden])?)?;
        let qkv = f.trace(qkv).name(&format!("{layer}.attention.self"))?;
        let qkv = qkv.reshape((tokens, 3, heads, -1))?.permute([1, 2, 0, 3])?;
        let [q, k, v] = [0, 1, 2].map(|part| qkv.select(0, part));
        let by_head = q?.attention(k?, v?, Attention::new())?;
        let merged = by_head.permute([1, 0, 2])?.reshape((tokens, -1))?.value();

        let output = format!("{layer}.attention.output");
        self.norm(f.add(self.dense(merged, &output, hidden, hidden)?, x)?, &output)
    }

    fn feed_forward(&self, x: Value, layer: &str) -> Result<Value> {
        let (f, Config { hidden, intermediate, activation, .. }) = (&self.f, self.config);
        let wide = self.dense(x, &format!("{layer}.intermediate"), hidden, intermediate)?;
        let wide = match activation {
            Activation::Gelu => f.gelu(wide),
            Activation::GeluTanh => f.gelu_tanh(wide),
            Activation::Relu => f.relu(wide),
            Activation::Silu => f.silu(wide),
        }?;
        let output = format!("{layer}.output");
        self.norm(f.add(self.dense(wide, &output, intermediate, hidden)?, x)?, &output)
    }

    /// One row made of the tokens' rows. `index` is the mode's place among those that are joined.
    fn pool(&self, x: Value, mode: Pooling, index: usize, device: &Device) -> Result<Value> {
        let (f, x, tokens) = (&self.f, self.f.trace(x), self.tokens);
        // A column of 1, 2, 3 and so on, whose last element is the number of tokens.
        let ranks = || {
            let most = tokens.bound();
            let all = Vec::from_iter((1..=most).map(|rank| rank as f32));
            let all = Tensor::from_slice(device, [most, 1], &all)?;
            f.trace(f.constant(&format!("pooling.{index}.ranks"), all)?).slice(0, 0, tokens)
        };
        let pooled = match mode {
            Pooling::Cls => x.select(0, 0),
            Pooling::Max => x.max(0),
            Pooling::Mean => x.mean(0),
            Pooling::MeanSqrtLen => x.sum(0)? / ranks()?.select(0, tokens - 1)?.sqrt()?,
            Pooling::WeightedMean => {
                let ranks = ranks()?;
                (x * ranks)?.sum(0)? / ranks.sum(0)?
            }
            Pooling::LastToken => x.select(0, tokens - 1),
        };
        Ok(pooled?.value())
    }

    fn dense(&self, x: Value, part: &str, inputs: usize, outputs: usize) -> Result<Value> {
        let weight = self.constant(&format!("{part}.dense.weight"), &[outputs, inputs])?;
        let bias = self.constant(&format!("{part}.dense.bias"), &[outputs])?;
        Ok(self.f.name(self.f.linear(x, weight, bias)?, part)?)
    }

    fn norm(&self, x: Value, part: &str) -> Result<Value> {
        // Checkpoints that came from TensorFlow, such as the first BERT's, have the older names.
        let old = self.weights.has(&format!("{part}.LayerNorm.gamma"));
        let [weight, bias] =
            if old { ["gamma", "beta"] } else { ["weight", "bias"] }.map(|field| {
                self.constant(&format!("{part}.LayerNorm.{field}"), &[self.config.hidden])
            });
        Ok(self.f.layer_norm(x, weight?, bias?, self.config.epsilon)?)
    }

    fn constant(&self, name: &str, shape: &[usize]) -> Result<Value> {
        Ok(self.f.constant(name, self.weights.read(name, shape)?)?)
    }
}
