//! A BERT-like encoder with seeded weights: most ops, working together.

use tensor_blas::{Activation, Matmul};
use tensor_core::{Device, Float, Result, Tensor, View, bail};
use tensor_graph::{Module, Value};
use tensor_ops::{Attention, add, gather, layer_norm, mean};
use tensor_rand::{Generator, Normal, UniformInt};

/// What every layer norm adds to the variance.
const EPSILON: f64 = 1e-12;

/// The sizes of an [`Encoder`] and of its input.
#[derive(Clone, Copy, Debug)]
pub struct EncoderSizes {
    /// The rows of the table of tokens.
    pub vocabulary: usize,
    /// The blocks of attention and feed-forward.
    pub layers: usize,
    /// The width of a token, which the heads share out.
    pub hidden: usize,
    /// The heads of attention.
    pub heads: usize,
    /// The width inside the feed-forward.
    pub intermediate: usize,
    /// The number of sequences.
    pub batch: usize,
    /// The length of each, padding included.
    pub tokens: usize,
}

/// Weights and a padded batch of tokens on one device, from [`encoder`].
#[derive(Debug)]
pub struct Encoder<T: Float> {
    sizes: EncoderSizes,
    ids: Tensor<u32>,
    mask: Tensor<bool>,
    words: Tensor<T>,
    positions: Tensor<T>,
    norm: Affine<T>,
    layers: Vec<Layer<T>>,
}

/// The parameters of a layer norm, or of a linear layer with `[out, in]` weights.
#[derive(Debug)]
struct Affine<T: Float> {
    weight: Tensor<T>,
    bias: Tensor<T>,
}

#[derive(Debug)]
struct Layer<T: Float> {
    qkv: Affine<T>,
    mix: Affine<T>,
    up: Affine<T>,
    down: Affine<T>,
    norms: [Affine<T>; 2],
}

/// Draws in f32, so that every type has the same weights but for rounding.
struct Draws<'a>(Generator, &'a Device);

impl Draws<'_> {
    fn normal<T: Float>(&mut self, shape: &[usize], mean: f64, spread: f64) -> Result<Tensor<T>> {
        self.0.tensor::<f32>(self.1, shape, Normal::new(mean, spread)?)?.convert()
    }

    fn linear<T: Float>(&mut self, from: usize, to: usize) -> Result<Affine<T>> {
        let weight = self.normal(&[to, from], 0.0, (from as f64).sqrt().recip())?;
        Ok(Affine { weight, bias: self.normal(&[to], 0.0, 0.1)? })
    }

    fn norm<T: Float>(&mut self, width: usize) -> Result<Affine<T>> {
        let weight = self.normal(&[width], 1.0, 0.1)?;
        Ok(Affine { weight, bias: self.normal(&[width], 0.0, 0.1)? })
    }
}

/// Makes the same encoder and input on any device. Fails if the sizes do not fit each other, or if
/// an op does.
pub fn encoder<T: Float>(device: &Device, sizes: EncoderSizes) -> Result<Encoder<T>> {
    let EncoderSizes { vocabulary, layers, hidden, heads, intermediate, batch, tokens } = sizes;
    if heads == 0 || !hidden.is_multiple_of(heads) {
        bail!(Shape, "encoder: {heads} heads cannot share a width of {hidden}");
    }
    let mut draws = Draws(Generator::new(2018), device);
    let layer = |_| {
        Ok(Layer {
            qkv: draws.linear(hidden, 3 * hidden)?,
            mix: draws.linear(hidden, hidden)?,
            up: draws.linear(hidden, intermediate)?,
            down: draws.linear(intermediate, hidden)?,
            norms: [draws.norm(hidden)?, draws.norm(hidden)?],
        })
    };
    let is_token = |i: &[usize]| i[3] < tokens - i[0] % 4 * tokens / 8;
    Ok(Encoder {
        sizes,
        layers: (0..layers).map(layer).collect::<Result<_>>()?,
        ids: draws.0.tensor(device, [batch, tokens], UniformInt::new(0, vocabulary as i64)?)?,
        mask: Tensor::from_fn(device, [batch, 1, 1, tokens], is_token)?,
        words: draws.normal(&[vocabulary, hidden], 0.0, 1.0)?,
        positions: draws.normal(&[tokens, hidden], 0.0, 0.5)?,
        norm: draws.norm(hidden)?,
    })
}

impl<T: Float> Affine<T> {
    fn times<'a>(&'a self, x: &'a Tensor<T>) -> Matmul<'a, &'a Tensor<T>, View<'a, T>> {
        Matmul::new(x, self.weight.t()).bias(&self.bias)
    }

    fn normalize(&self, x: Tensor<T>) -> Result<Tensor<T>> {
        layer_norm(x, &self.weight, &self.bias, EPSILON)
    }
}

impl<T: Float> Encoder<T> {
    /// The one function of [`Encoder::module`].
    pub const FUNCTION: &str = "encode";
    /// That function's output.
    pub const OUTPUT: &str = "pooled";

    /// The tokens that [`Encoder::run`] encodes, `[batch, tokens]`.
    pub fn ids(&self) -> &Tensor<u32> {
        &self.ids
    }

    /// What [`Encoder::run`] computes, with a copy of the weights and of the mask, and the placeholder
    /// for its tokens. Fails if the device is out of memory.
    pub fn module(&self) -> Result<(Module, Value)> {
        let EncoderSizes { hidden, heads, batch, tokens, .. } = self.sizes;
        let mut module = Module::new();
        let f = module.function(Self::FUNCTION)?;
        let constants = |name: &str, Affine { weight, bias }: &Affine<T>| {
            let weight = f.constant(&format!("{name}.weight"), weight.try_clone()?)?;
            Result::<_>::Ok((weight, f.constant(&format!("{name}.bias"), bias.try_clone()?)?))
        };
        let ids = f.placeholder::<u32>("ids", [batch, tokens])?;
        let mask = tensor_graph::Attention::new().mask(f.constant("mask", self.mask.try_clone()?)?);
        let words = f.gather(f.constant("words", self.words.try_clone()?)?, 0, ids)?;
        let placed = f.add(words, f.constant("positions", self.positions.try_clone()?)?)?;
        let (weight, bias) = constants("norm", &self.norm)?;
        let mut x = f.layer_norm(placed, weight, bias, EPSILON)?;
        for (number, layer) in self.layers.iter().enumerate() {
            let linear = |x, name: &str, affine| {
                let (weight, bias) = constants(&format!("{number}.{name}"), affine)?;
                f.name(f.linear(x, weight, bias)?, &format!("{number}.{name} product"))
            };
            let normalize = |x, which: usize| {
                let (weight, bias) =
                    constants(&format!("{number}.norm{which}"), &layer.norms[which])?;
                f.layer_norm(x, weight, bias, EPSILON)
            };
            let qkv = f.reshape(
                linear(x, "qkv", &layer.qkv)?,
                [batch, tokens, 3, heads, hidden / heads],
            )?;
            let part = |which| f.permute(f.select(qkv, 2, which)?, [0, 2, 1, 3]);
            let by_head = f.attention(part(0)?, part(1)?, part(2)?, mask)?;
            let attended = f.reshape(f.permute(by_head, [0, 2, 1, 3])?, [batch, tokens, hidden])?;
            x = normalize(f.add(linear(attended, "mix", &layer.mix)?, x)?, 0)?;
            let inner = f.gelu(linear(x, "up", &layer.up)?)?;
            x = normalize(f.add(linear(inner, "down", &layer.down)?, x)?, 1)?;
        }
        f.output(Self::OUTPUT, f.mean(x, 1)?)?;
        Ok((module, ids))
    }

    /// The mean of each sequence's last states, `[batch, hidden]`, on the device. Fails if an op does.
    pub fn run(&self) -> Result<Tensor<T>> {
        let EncoderSizes { hidden, heads, batch, tokens, .. } = self.sizes;
        let mut x =
            self.norm.normalize(add(gather(&self.words, 0, &self.ids)?, &self.positions)?)?;
        let mut attended = tensor_fill::zeros_like(&x)?;
        for layer in &self.layers {
            let qkv = layer.qkv.times(&x).run()?;
            let qkv = qkv.reshape([batch, tokens, 3, heads, hidden / heads])?;
            let part = |which| qkv.select(2, which)?.permute([0, 2, 1, 3]);
            let by_head = attended.view_mut().reshape([batch, tokens, heads, hidden / heads])?;
            let attention = Attention::new(part(0)?, part(1)?, part(2)?).mask(&self.mask);
            attention.run_into(by_head.permute([0, 2, 1, 3])?)?;
            x = layer.norms[0].normalize(layer.mix.times(&attended).residual(&x).run()?)?;
            let inner = layer.up.times(&x).activation(Activation::Gelu).run()?;
            x = layer.norms[1].normalize(layer.down.times(&inner).residual(&x).run()?)?;
        }
        mean(&x, 1)
    }
}
