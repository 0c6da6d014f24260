//! The forward pass of BERT. `finetune` trains this same code.

use anyhow::Result;
use tensor_graph::{Attention, Function, Value};

use crate::config::{Activation, Config};

/// Where a model's weights come from: constants for inference, or parameters for training. Names are a checkpoint's.
pub trait Weights {
    /// The weight of this name, which must have this shape.
    fn get(&self, f: &Function<'_>, name: &str, shape: &[usize]) -> Result<Value>;

    /// The result for `x` of each of these linear layers, whose weights are `[outputs, inputs]`.
    fn linear(
        &self,
        f: &Function<'_>,
        x: Value,
        layers: &[String],
        shape: [usize; 2],
    ) -> Result<Vec<Value>>;

    /// What is done where BERT has dropout.
    fn dropout(&self, _: &Function<'_>, x: Value) -> Result<Value> {
        Ok(x)
    }
}

/// How several texts lie in one list of tokens. Only attention sees them padded to one length, so no product is spent on padding.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    /// `[tokens]`: each token's position in its text.
    pub positions: Value,
    /// `[texts, length]`: the place in the list of each text's tokens, and any place for the padding.
    pub places: Value,
    /// `[texts, length]`: true but for the padding.
    pub mask: Value,
    /// `[tokens]`: each token's place among all those of `places`.
    pub padded_places: Value,
}

/// Adds an encoder to a function.
pub struct Bert<'a, 'm> {
    pub f: &'a Function<'m>,
    pub weights: &'a dyn Weights,
    pub config: Config,
}

impl Bert<'_, '_> {
    /// The last layer's `[tokens, hidden]` for the ids of one text. For a batch it is `[texts, hidden]`: the first token of
    /// each, which is all that a classifier reads.
    pub fn encode(&self, ids: Value, batch: Option<Batch>) -> Result<Value> {
        let mut x = self.look_up(ids, batch)?;
        for index in 0..self.config.layers {
            let (layer, is_last) =
                (format!("encoder.layer.{index}"), index + 1 == self.config.layers);
            let (x_kept, mixed) = match batch {
                Some(batch) => self.attend_in_batch(x, &layer, batch, is_last)?,
                None => (x, self.attend(x, &layer)?),
            };
            x = self.feed_forward(
                self.add_and_norm(mixed, x_kept, &format!("{layer}.attention.output"))?,
                &layer,
            )?;
        }
        Ok(x)
    }

    fn look_up(&self, ids: Value, batch: Option<Batch>) -> Result<Value> {
        let Bert { f, weights, config } = self;
        let table = |name, rows| {
            weights.get(f, &format!("embeddings.{name}_embeddings.weight"), &[rows, config.hidden])
        };
        let words = f.gather(table("word", config.vocabulary)?, 0, ids)?;
        let positions = f.slice(table("position", config.positions)?, 0, 0, config.max_tokens())?;
        // For inference this sum is folded, and the rows that no text reaches are freed.
        let all = f.add(positions, f.select(table("token_type", config.token_types)?, 0, 0)?)?;
        let own = match batch {
            Some(batch) => f.gather(all, 0, batch.positions)?,
            None => f.slice(all, 0, 0, f.shape(ids)?[0])?,
        };
        weights.dropout(f, self.norm(f.add(words, own)?, "embeddings")?)
    }

    /// Some of the queries, keys and values, each as `[rows, heads, width]`.
    fn project<const N: usize>(
        &self,
        x: Value,
        layer: &str,
        parts: [&str; N],
    ) -> Result<[Value; N]> {
        let (f, Config { hidden, heads, .. }) = (self.f, self.config);
        let flat = self.weights.linear(
            f,
            x,
            &parts.map(|part| format!("{layer}.attention.self.{part}")),
            [hidden; 2],
        )?;
        let split = flat
            .iter()
            .map(|&x| f.reshape(x, (-1, heads, hidden / heads)))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(std::array::from_fn(|part| split[part]))
    }

    fn attend(&self, x: Value, layer: &str) -> Result<Value> {
        let [q, k, v] = self
            .project(x, layer, ["query", "key", "value"])?
            .map(|x| self.f.trace(x).permute([1, 0, 2]));
        Ok(q?
            .attention(k?, v?, Attention::new())?
            .permute([1, 0, 2])?
            .reshape((-1, self.config.hidden))?
            .value())
    }

    /// The rows of `x` that go on, which are all or else the first of each text, and what attention gives for those.
    fn attend_in_batch(
        &self,
        x: Value,
        layer: &str,
        batch: Batch,
        firsts: bool,
    ) -> Result<(Value, Value)> {
        let f = self.f;
        let kept = if firsts { f.gather(x, 0, f.select(batch.places, 1, 0)?)? } else { x };
        let padded = |x: Value| f.trace(x).gather(0, batch.places)?.permute([0, 2, 1, 3]);
        let ([q], [k, v]) =
            (self.project(kept, layer, ["query"])?, self.project(x, layer, ["key", "value"])?);
        let q = if firsts { f.trace(q).unsqueeze(2)? } else { padded(q)? };
        let options =
            Attention::new().mask(f.trace(batch.mask).unsqueeze(1)?.unsqueeze(1)?.value());
        let mixed = q
            .attention(padded(k)?, padded(v)?, options)?
            .permute([0, 2, 1, 3])?
            .reshape((-1, self.config.hidden))?;
        Ok((kept, if firsts { mixed } else { mixed.gather(0, batch.padded_places)? }.value()))
    }

    fn feed_forward(&self, x: Value, layer: &str) -> Result<Value> {
        let (f, wide) =
            (self.f, self.dense(x, &format!("{layer}.intermediate"), self.config.intermediate)?);
        let wide = match self.config.activation {
            Activation::Gelu => f.gelu(wide),
            Activation::GeluTanh => f.gelu_tanh(wide),
            Activation::Relu => f.relu(wide),
            Activation::Silu => f.silu(wide),
        }?;
        self.add_and_norm(wide, x, &format!("{layer}.output"))
    }

    fn add_and_norm(&self, x: Value, residual: Value, part: &str) -> Result<Value> {
        let narrow = self.weights.dropout(self.f, self.dense(x, part, self.config.hidden)?)?;
        self.norm(self.f.add(narrow, residual)?, part)
    }

    /// The linear layer `PART.dense`, of rows of any width.
    pub fn dense(&self, x: Value, part: &str, outputs: usize) -> Result<Value> {
        let shape = [outputs, self.f.shape(x)?[1].bound()];
        Ok(self
            .f
            .name(self.weights.linear(self.f, x, &[format!("{part}.dense")], shape)?[0], part)?)
    }

    fn norm(&self, x: Value, part: &str) -> Result<Value> {
        let vector = |field| {
            self.weights.get(self.f, &format!("{part}.LayerNorm.{field}"), &[self.config.hidden])
        };
        Ok(self.f.layer_norm(x, vector("weight")?, vector("bias")?, self.config.epsilon)?)
    }
}
