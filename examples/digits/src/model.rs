//! The two networks: their parameters, and their logits.

use anyhow::Result;
use tensor_core::{Device, Tensor};
use tensor_graph::{ConvOptions, Function, Module, Parameters, Pooling, Scope, Traced, Value};
use tensor_rand::Uniform;

use crate::data::{CLASSES, PIXELS};

/// The sizes of the perceptron's layers, and the channels of the convolutional network's.
const WIDTHS: [usize; 4] = [PIXELS, 256, 256, CLASSES];
const CHANNELS: [usize; 3] = [1, 16, 32];
const SIDE: usize = PIXELS.isqrt();
/// What the pool leaves of an image.
const FEATURES: usize = CHANNELS[2] * PIXELS / 4;
/// Batch norm's settings, which are PyTorch's defaults.
const EPSILON: f64 = 1e-5;
const MOMENTUM: f64 = 0.1;

/// Which network learns.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Model {
    /// A perceptron of 64, 256, 256 and 10 units
    Mlp,
    /// Two 3 x 3 convolutions with batch norm, a max pool and a linear layer
    Cnn,
}

impl Model {
    /// Draws the parameters as PyTorch does, and adds the states that go with them to the module.
    pub(crate) fn parameters(
        self,
        module: &mut Module,
        device: &Device,
        seed: u64,
    ) -> Result<(Parameters, Vec<[Value; 2]>)> {
        let (mut store, mut running) = (Parameters::new(device, seed), Vec::new());
        if self == Model::Mlp {
            for (number, sizes) in WIDTHS.windows(2).enumerate() {
                draw(store.scope(&format!("layer{number}")), &[sizes[1], sizes[0]], true)?;
            }
            return Ok((store, running));
        }
        for (number, &[inputs, outputs]) in CHANNELS.array_windows().enumerate() {
            draw(store.scope(&format!("conv{number}")), &[outputs, inputs, 3, 3], false)?;
            let mut norm = store.scope(&format!("norm{number}"));
            norm.full("weight", [outputs], 1.0f32)?;
            norm.full("bias", [outputs], 0.0f32)?;
            let [mean, variance] =
                ["mean", "var"].map(|name| format!("norm{number}.running_{name}"));
            store.set_state(&variance, Tensor::from_fn(device, [outputs], |_| 1.0f32)?)?;
            running.push([
                module.state::<f32>(&mean, [outputs])?,
                module.state::<f32>(&variance, [outputs])?,
            ]);
        }
        draw(store.scope("head"), &[CLASSES, FEATURES], true)?;
        Ok((store, running))
    }

    /// `running` has each batch norm's states.
    pub(crate) fn logits<'f, 'm>(
        self,
        f: &'f Function<'m>,
        store: &Parameters,
        running: &[[Value; 2]],
        pixels: Value,
        trains: bool,
    ) -> Result<Traced<'f, 'm>> {
        let parameter = |layer: &str, name: &str| f.parameter(store, &format!("{layer}.{name}"));
        let linear = |x: Traced<'f, 'm>, layer: &str| {
            x.linear(parameter(layer, "weight")?, parameter(layer, "bias")?)
        };
        if self == Model::Mlp {
            let hidden = linear(linear(f.trace(pixels), "layer0")?.relu()?, "layer1")?.relu()?;
            return Ok(linear(hidden, "layer2")?);
        }
        let rows = f.shape(pixels)?[0];
        let mut x = f.trace(pixels).reshape((rows, 1, SIDE, SIDE))?;
        for (number, &[mean, variance]) in running.iter().enumerate() {
            x = x.conv(
                parameter(&format!("conv{number}"), "weight")?,
                None,
                ConvOptions::new().padding(1),
            )?;
            let norm = format!("norm{number}");
            let (weight, bias) = (parameter(&norm, "weight")?, parameter(&norm, "bias")?);
            x = match trains {
                true => x
                    .batch_norm_training([mean, variance], weight, bias, EPSILON, MOMENTUM)?
                    .relu()?,
                false => x.batch_norm(mean, variance, weight, bias, EPSILON)?.relu()?,
            };
        }
        Ok(linear(x.max_pool(Pooling::new(2))?.reshape((rows, FEATURES))?, "head")?)
    }
}

/// A layer's weight, whose first axis is its outputs, and perhaps its bias.
fn draw(mut layer: Scope<'_>, shape: &[usize], has_bias: bool) -> Result<()> {
    let bound = 1.0 / (shape[1..].iter().product::<usize>() as f64).sqrt();
    layer.random::<f32>("weight", shape, Uniform::new(-bound, bound)?)?;
    if has_bias {
        layer.random::<f32>("bias", &shape[..1], Uniform::new(-bound, bound)?)?;
    }
    Ok(())
}
