//! BERT with the head of `transformers`' `BertForSequenceClassification`, to train and to evaluate.

use std::cell::RefCell;

use anyhow::Result;
use embed::{Batch, Bert, Checkpoint, Config, Weights};
use tensor_core::View;
use tensor_graph::{Dim, Function, Module, Parameters, Trainer, Value};
use tensor_rand::Normal;

use crate::data::Example;

pub const TRAIN: &str = "train";
/// Its outputs are each text's `logits`, and in `classes` the most likely one.
pub const PREDICT: &str = "predict";
pub const HEAD: &str = "classifier";

/// The encoder's tensors as parameters, each of which joins the store when the model first asks for it.
pub struct Source {
    pub file: Checkpoint,
    pub store: RefCell<Parameters>,
    pub config: Config,
    /// With a rank, the encoder is frozen, and its linear layers get adapters.
    pub lora: Option<usize>,
}

impl Source {
    /// Adds the parameter unless the store has it, and says whether it is new.
    fn add(&self, name: &str, shape: &[usize]) -> Result<bool> {
        let (mut store, full) = (self.store.borrow_mut(), format!("bert.{name}"));
        if store.contains(&full) {
            return Ok(false);
        }
        store.scope("").lazy::<f32>(&full, self.file.lazy(name, shape)?)?;
        self.lora.map_or(Ok(()), |_| store.freeze(&full))?;
        Ok(true)
    }

    /// Adds a linear layer that starts as BERT's did.
    fn add_new_layer(&self, name: &str, outputs: usize) -> Result<()> {
        let mut store = self.store.borrow_mut();
        store.scope(name).random::<f32>(
            "weight",
            [outputs, self.config.hidden],
            Normal::new(0.0, 0.02)?,
        )?;
        Ok(store.scope(name).full("bias", [outputs], 0.0f32)?)
    }
}

impl Weights for Source {
    fn get(&self, f: &Function<'_>, name: &str, shape: &[usize]) -> Result<Value> {
        self.add(name, shape)?;
        Ok(f.parameter(&self.store.borrow(), &format!("bert.{name}"))?)
    }

    fn linear(
        &self,
        f: &Function<'_>,
        x: Value,
        layers: &[String],
        shape: [usize; 2],
    ) -> Result<Vec<Value>> {
        let apply = |layer: &String| {
            self.add(&format!("{layer}.bias"), &shape[..1])?;
            if let (true, Some(rank)) = (self.add(&format!("{layer}.weight"), &shape)?, self.lora) {
                self.store.borrow_mut().add_adapter(
                    &format!("bert.{layer}.weight"),
                    rank,
                    2.0 * rank as f64,
                )?;
            }
            Ok(f.linear_layer(&self.store.borrow(), &format!("bert.{layer}"), x)?)
        };
        layers.iter().map(apply).collect()
    }

    fn dropout(&self, f: &Function<'_>, x: Value) -> Result<Value> {
        Ok(f.dropout(x, self.config.dropout)?)
    }
}

/// The placeholders.
pub struct Inputs {
    ids: Value,
    labels: Value,
    batch: Batch,
}

/// The module, its placeholders and its loss, for any `size` of these examples.
pub fn build<'a>(
    source: &Source,
    classes: usize,
    size: usize,
    examples: impl Iterator<Item = &'a Example>,
) -> Result<(Module, Inputs, Value)> {
    let mut lengths = Vec::from_iter(examples.map(|example| example.ids.len()));
    lengths.sort_unstable_by(|a, b| b.cmp(a));
    lengths.truncate(size);
    let (texts, length) =
        (Dim::symbol("texts", lengths.len())?, Dim::symbol("length", lengths[0])?);
    let (tokens, mut module) = (Dim::symbol("tokens", lengths.iter().sum())?, Module::new());
    let batch = Batch {
        positions: module.placeholder::<u32>("positions", [tokens])?,
        places: module.placeholder::<u32>("places", [texts, length])?,
        mask: module.placeholder::<bool>("mask", [texts, length])?,
        padded_places: module.placeholder::<u32>("padded_places", [tokens])?,
    };
    let (ids, labels) = (
        module.placeholder::<u32>("ids", [tokens])?,
        module.placeholder::<u32>("labels", [texts])?,
    );

    source.add_new_layer(HEAD, classes)?;
    if !source.file.has("pooler.dense.weight") {
        source.add_new_layer("bert.pooler.dense", source.config.hidden)?;
    }
    let logits = |f: &Function<'_>| {
        let bert = Bert { f, weights: source, config: source.config };
        let pooled =
            f.tanh(bert.dense(bert.encode(ids, Some(batch))?, "pooler", source.config.hidden)?)?;
        anyhow::Ok(f.linear_layer(&source.store.borrow(), HEAD, source.dropout(f, pooled)?)?)
    };
    let f = module.function(TRAIN)?;
    let loss = f.cross_entropy(logits(&f)?, labels)?;
    let f = module.function(PREDICT)?.evaluating();
    let logits = logits(&f)?;
    f.output("logits", logits)?;
    f.output("classes", f.argmax(logits, -1)?)?;
    source.file.check_no_more_layers(source.config.layers)?;
    Ok((module, Inputs { ids, labels, batch }, loss))
}

impl Inputs {
    pub fn bind(&self, trainer: &mut Trainer, examples: &[&Example]) -> tensor_core::Result<()> {
        let length = examples.iter().map(|example| example.ids.len()).max().unwrap_or(0);
        let (mut ids, mut positions, mut padded_places) = (Vec::new(), Vec::new(), Vec::new());
        let (mut places, mut mask) =
            (vec![0; examples.len() * length], vec![false; examples.len() * length]);
        for (text, example) in examples.iter().enumerate() {
            for (position, &id) in example.ids.iter().enumerate() {
                let padded = text * length + position;
                (places[padded], mask[padded]) = (ids.len() as u32, true);
                ids.push(id);
                positions.push(position as u32);
                padded_places.push(padded as u32);
            }
        }
        let (batch, labels) = (self.batch, examples.iter().map(|example| example.label).collect());
        for (input, list) in [
            (self.ids, ids),
            (self.labels, labels),
            (batch.positions, positions),
            (batch.padded_places, padded_places),
        ] {
            trainer.bind(input, View::from_slice([list.len()], &list)?)?;
        }
        trainer.bind(batch.places, View::from_slice([examples.len(), length], &places)?)?;
        trainer.bind(batch.mask, View::from_slice([examples.len(), length], &mask)?)
    }
}
