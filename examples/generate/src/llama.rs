//! The `llama`, `qwen2` and `qwen3` architectures, as one graph. They differ in which tensors they have.
//!
//! A step takes a flat list of tokens, each with its slot in the cache and its position there. So one function reads a
//! prompt, decodes for many sequences, or does both at once.

use anyhow::Result;
use tensor_core::{DType, Device, Tensor, f16};
use tensor_graph::{Attention, Dim, Function, Module, Value};

use crate::checkpoint::{Matrix, Weights};
use crate::config::{Config, Rope};

/// The most that a compiled model takes at once.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The sequences that the cache holds.
    pub slots: usize,
    /// The tokens of one sequence.
    pub context: usize,
    /// The tokens of one step, over all sequences.
    pub tokens: usize,
    /// Those among them whose logits are wanted.
    pub logits: usize,
}

/// The function `step`, from `tokens`, `slots` and `positions` to the `logits` of the tokens that are `wanted`.
pub fn build(
    config: Config,
    weights: &Weights,
    capacity: Capacity,
    device: &Device,
) -> Result<Module> {
    let mut module = Module::new();
    let f = module.function("step")?;
    let count = Dim::symbol("tokens", capacity.tokens)?;
    let [tokens, slots, positions] =
        ["tokens", "slots", "positions"].map(|name| f.placeholder::<u32>(name, [count]));
    let wanted = f.placeholder::<u32>("wanted", [Dim::symbol("wanted", capacity.logits)?])?;
    let llama =
        Llama { f, config, weights, capacity, device, count, slots: slots?, positions: positions? };
    let (f, words) = (&llama.f, [weights.vocabulary, config.width]);

    let embedding = llama.matrix("token_embd", words)?;
    let mut x = f.cast(f.gather(embedding, 0, tokens?)?, DType::F32)?;
    let angles = llama.angles()?;
    for layer in 0..config.layers {
        let block = format!("blk.{layer}");
        x =
            f.add(x, llama.attend(llama.norm(x, &format!("{block}.attn_norm"))?, &block, angles)?)?;
        x = f.add(x, llama.feed_forward(llama.norm(x, &format!("{block}.ffn_norm"))?, &block)?)?;
    }
    let x = llama.norm(f.gather(x, 0, wanted)?, "output_norm")?;
    let logits = match weights.has("output.weight") {
        true => llama.linear(x, "output", words)?,
        false => f.linear(x, embedding, None)?,
    };
    f.output("logits", logits)?;
    weights.check_all_taken()?;
    Ok(module)
}

struct Llama<'a> {
    f: Function<'a>,
    config: Config,
    weights: &'a Weights,
    capacity: Capacity,
    device: &'a Device,
    /// The number of tokens in a step, and where each one is.
    count: Dim,
    slots: Value,
    positions: Value,
}

impl Llama<'_> {
    fn attend(&self, x: Value, block: &str, [cos, sin]: [Value; 2]) -> Result<Value> {
        let (f, Config { width, heads, key_heads, key_size, value_size, rope, .. }) =
            (&self.f, self.config);
        // Each token is a sequence with one query.
        let project = |name: &str, heads: usize, size: usize| {
            let y = self.linear(x, &format!("{block}.attn_{name}"), [heads * size, width])?;
            anyhow::Ok(f.reshape(y, (self.count, heads, 1, size))?)
        };
        let turned = |name: &str, heads: usize| {
            let (y, norm) = (project(name, heads, key_size)?, format!("{block}.attn_{name}_norm"));
            let y = if self.config.head_norms { self.norm(y, &norm)? } else { y };
            anyhow::Ok(f.rotary(y, cos, sin, rope.pairing)?)
        };
        let (q, k) = (turned("q", heads)?, turned("k", key_heads)?);
        let keys = self.remember(k, &format!("{block}.keys"), key_size)?;
        let values = self.remember(
            project("v", key_heads, value_size)?,
            &format!("{block}.values"),
            value_size,
        )?;

        let options = Attention::new().cached(self.slots, f.add(self.positions, 1)?);
        let y =
            f.reshape(f.attention(q, keys, values, options)?, (self.count, heads * value_size))?;
        self.linear(y, &format!("{block}.attn_output"), [width, heads * value_size])
    }

    /// Adds a cache, and writes this step's keys or values to it.
    fn remember(&self, new: Value, name: &str, size: usize) -> Result<Value> {
        let (f, Capacity { slots, context, .. }) = (&self.f, self.capacity);
        let cache = f.state::<f16>(name, [slots, self.config.key_heads, context, size])?;
        let written = f.write_cache(cache, self.slots, self.positions, new)?;
        f.assign(cache, written)?;
        Ok(written)
    }

    fn feed_forward(&self, x: Value, block: &str) -> Result<Value> {
        let (f, Config { width, hidden, .. }) = (&self.f, self.config);
        let gate = f.silu(self.linear(x, &format!("{block}.ffn_gate"), [hidden, width])?)?;
        let up = self.linear(x, &format!("{block}.ffn_up"), [hidden, width])?;
        self.linear(f.mul(gate, up)?, &format!("{block}.ffn_down"), [width, hidden])
    }

    /// The cosines and the sines of each token's angles, which are worked out in f64.
    fn angles(&self) -> Result<[Value; 2]> {
        let (f, Rope { pairs, base, factor, .. }) = (&self.f, self.config.rope);
        let frequency = |pair: &[usize]| base.powf(-(pair[0] as f64) / pairs as f64) / factor;
        let mut frequencies =
            f.constant("frequencies", Tensor::from_fn(self.device, [pairs], frequency)?)?;
        // Llama 3.1 stretches its context by slowing some of the pairs down.
        if self.weights.has("rope_freqs.weight") {
            frequencies =
                f.div(frequencies, f.cast(self.vector("rope_freqs.weight", pairs)?, DType::F64)?)?;
        }
        let positions = f.trace(self.positions).cast(DType::F64)?.reshape((self.count, 1, 1, 1))?;
        let angles = (positions * frequencies)?;
        Ok([angles.cos()?.cast(DType::F32)?.value(), angles.sin()?.cast(DType::F32)?.value()])
    }

    fn norm(&self, x: Value, name: &str) -> Result<Value> {
        let size = self.f.shape(x)?.last().map_or(0, |size| size.bound());
        Ok(self.f.rms_norm(
            x,
            self.vector(&format!("{name}.weight"), size)?,
            self.config.epsilon,
        )?)
    }

    fn linear(&self, x: Value, name: &str, shape: [usize; 2]) -> Result<Value> {
        let bias = format!("{name}.bias");
        let bias = self.weights.has(&bias).then(|| self.vector(&bias, shape[0])).transpose()?;
        Ok(self.f.linear(x, self.matrix(name, shape)?, bias)?)
    }

    fn matrix(&self, name: &str, shape: [usize; 2]) -> Result<Value> {
        let name = format!("{name}.weight");
        let Matrix { data, is_transposed } = self.weights.matrix(&name, shape, self.device)?;
        let matrix = self.f.constant(&name, data)?;
        Ok(if is_transposed { self.f.t(matrix)? } else { matrix })
    }

    fn vector(&self, name: &str, len: usize) -> Result<Value> {
        Ok(self.f.constant(name, self.weights.vector(name, len, self.device)?)?)
    }
}
