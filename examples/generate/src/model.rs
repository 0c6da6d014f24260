//! A compiled model, and running it one step at a time.

use anyhow::{Context as _, Result};
use tensor_core::{Device, Tensor, View};
use tensor_graph::{Context, Profile, Program, Value};

use crate::checkpoint::Weights;
use crate::config::Config;
use crate::llama;
pub use crate::llama::Capacity;

/// About the most that a step's results take.
const WORK_BYTES: usize = 12 << 20;

/// The tokens that a step should take at most. The weights are read once for all of them, and the work memory grows
/// with them: a token needs its widest results, and a copy of what it replaces in the cache.
pub fn step_tokens(config: &Config) -> usize {
    let results = 2 * (config.hidden + config.width) * size_of::<f32>();
    (WORK_BYTES / results.saturating_add(config.cache_bytes())).clamp(32, 128) / 8 * 8
}

/// The weights on their device, with the plan of all the memory that a run will need.
#[derive(Debug)]
pub struct Model {
    program: Program,
    /// The tokens, their slots, their positions, and the numbers of those whose logits are wanted.
    inputs: [Value; 4],
    capacity: Capacity,
    vocabulary: usize,
    /// The size of the cache.
    pub cache_bytes: usize,
}

impl Model {
    /// Reads the weights.
    pub fn load(
        config: Config,
        weights: &Weights,
        capacity: Capacity,
        device: &Device,
    ) -> Result<Model> {
        let module = llama::build(config, weights, capacity, device).map_err(|error| {
            let path = weights.path().display().to_string();
            if error.to_string().contains(&path) { error } else { error.context(path) }
        })?;
        let [tokens, slots, positions, wanted] =
            ["tokens", "slots", "positions", "wanted"].map(|x| module.find(x));
        let (inputs, program) =
            ([tokens?, slots?, positions?, wanted?], module.into_program(device)?);
        let cache_bytes = capacity.slots * capacity.context * config.cache_bytes();
        Ok(Model { program, inputs, capacity, vocabulary: weights.vocabulary, cache_bytes })
    }

    /// The size of the weights.
    pub fn weight_bytes(&self) -> usize {
        self.program.constant_bytes()
    }

    /// All that a [`Runner`] allocates on the device besides the cache.
    pub fn work_bytes(&self) -> usize {
        self.program.context_bytes() - self.cache_bytes
    }

    /// Allocates the cache and the work memory.
    pub fn runner(&self) -> Result<Runner> {
        let Model { inputs, capacity, vocabulary, .. } = *self;
        let is_remote = self.program.device().as_cpu().is_none();
        let rows = if is_remote { capacity.logits } else { 0 };
        Ok(Runner {
            context: self.program.context().context("the cache and the work memory do not fit")?,
            inputs,
            lists: [(); 4].map(|()| Vec::with_capacity(capacity.tokens)),
            downloaded: Tensor::from_fn(&Device::cpu(), [rows, vocabulary], |_| 0.0)?,
            capacity,
            vocabulary,
        })
    }
}

/// A cache, and the tokens of the next step. Nothing that it does allocates.
#[derive(Debug)]
pub struct Runner {
    context: Context,
    inputs: [Value; 4],
    lists: [Vec<u32>; 4],
    /// The logits, if the device is not a CPU.
    downloaded: Tensor<f32>,
    /// What it was made for.
    pub capacity: Capacity,
    /// The logits of one token.
    pub vocabulary: usize,
}

impl Runner {
    /// How many more tokens the next step can take.
    pub fn room(&self) -> usize {
        self.capacity.tokens - self.lists[0].len()
    }

    /// Adds a token to the next step. Those before it in its slot are in the cache, or in this step too.
    pub fn push(&mut self, token: u32, slot: usize, position: usize, wants_logits: bool) {
        let [tokens, slots, positions, wanted] = &mut self.lists;
        wanted.extend(wants_logits.then_some(tokens.len() as u32));
        tokens.push(token);
        slots.push(slot as u32);
        positions.push(position as u32);
    }

    /// Runs the tokens that have been pushed, and gives the logits that were wanted, in their order.
    pub fn step(&mut self) -> Result<&[f32]> {
        self.bind()?;
        let logits = self.context.run("step")?.get::<f32>("logits")?;
        if logits.device().as_cpu().is_some() {
            return Ok(logits.as_slice()?);
        }
        logits.transfer_into(self.downloaded.view_mut().slice(0, ..logits.shape()[0])?)?;
        Ok(&self.downloaded.as_slice()?[..logits.len()])
    }

    /// Runs the tokens that have been pushed, and times each op.
    pub fn profile(&mut self) -> Result<Profile> {
        self.bind()?;
        Ok(self.context.profile("step")?)
    }

    fn bind(&mut self) -> Result<()> {
        let mut lists = self.inputs.iter().zip(&self.lists);
        let bound = lists.try_for_each(|(&input, list)| {
            self.context.bind(input, View::from_slice([list.len()], list)?)
        });
        self.lists.iter_mut().for_each(Vec::clear);
        Ok(bound?)
    }
}
