//! The encoder with constant weights, and its pooling.

use std::path::Path;

use anyhow::Result;
use tensor_core::{Device, Tensor};
use tensor_graph::{Dim, Function, Module, Value};

use crate::bert::{Bert, Weights};
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::recipe::Pooling;

/// The placeholder: the u32 tokens of one text.
pub const IDS: &str = "ids";
pub const FUNCTION: &str = "encode";
/// The output: the last layer, pooled over the tokens.
pub const POOLED: &str = "pooled";

/// Describes the encoder, with the weights in the file at `path` as its constants on `device`.
pub fn build(path: &Path, config: Config, device: &Device) -> Result<Module> {
    let (weights, mut module) =
        (Constants { file: Checkpoint::open(path)?, device }, Module::new());
    let f = module.function(FUNCTION)?;
    let ids = f.placeholder::<u32>(IDS, [Dim::symbol("tokens", config.max_tokens())?])?;
    let x = Bert { f: &f, weights: &weights, config }.encode(ids, None)?;
    weights.file.check_no_more_layers(config.layers)?;
    let parts =
        config.recipe.pooling().enumerate().map(|(index, mode)| pool(&f, x, mode, index, device));
    let pooled = match &parts.collect::<Result<Vec<_>>>()?[..] {
        &[only] => only,
        parts => f.concat(parts, 0)?,
    };
    f.output(POOLED, pooled)?;
    Ok(module)
}

struct Constants<'a> {
    file: Checkpoint,
    device: &'a Device,
}

impl Weights for Constants<'_> {
    fn get(&self, f: &Function<'_>, name: &str, shape: &[usize]) -> Result<Value> {
        Ok(f.constant(name, self.file.read(name, shape, self.device)?)?)
    }

    /// The layers lie side by side, so that one product gives all their results.
    fn linear(
        &self,
        f: &Function<'_>,
        x: Value,
        layers: &[String],
        shape: [usize; 2],
    ) -> Result<Vec<Value>> {
        let joined = |field: &str, shape: &[usize]| {
            let parts = layers.iter().map(|layer| self.get(f, &format!("{layer}.{field}"), shape));
            match &parts.collect::<Result<Vec<_>>>()?[..] {
                &[only] => anyhow::Ok(only),
                parts => Ok(f.concat(parts, 0)?),
            }
        };
        let all = f.linear(x, joined("weight", &shape)?, joined("bias", &shape[..1])?)?;
        Ok(if layers.len() == 1 {
            vec![all]
        } else {
            f.split(all, 1, &vec![shape[0]; layers.len()])?
        })
    }
}

/// One row made of the tokens' rows. `index` is the mode's place among those that are joined.
fn pool(f: &Function<'_>, x: Value, mode: Pooling, index: usize, device: &Device) -> Result<Value> {
    let (x, tokens) = (f.trace(x), f.shape(x)?[0]);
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
