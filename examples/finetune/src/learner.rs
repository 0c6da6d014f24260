//! The recipe, and the loop that follows it.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use embed::files::{CONFIG, ModelFiles, WEIGHTS};
use embed::{Checkpoint, Config};
use support::{cache, note, progress, text};
use tensor_core::{Device, View, ViewMut};
use tensor_dist::World;
use tensor_graph::{AdamW, Compiler, Group, Offload, Parameters, Schedule, Trainer, Training};
use tensor_io::{Safetensors, save_npy};
use tensor_rand::Generator;
use twox_hash::XxHash3_128;

use crate::data::{Example, fingerprint, micro_batches};
use crate::model::{self, HEAD, Inputs, PREDICT, Source, TRAIN};

const RATE: f64 = 1e-4;
const ADAPTER_RATE: f64 = 1e-3;
const HEAD_RATE: f64 = 1e-2;
/// The most steps of warm-up, which takes the first quarter of a short epoch.
const WARM_UP: u64 = 30;

/// All the options that decide a result.
#[derive(Clone, Copy, clap::Args)]
pub struct Recipe {
    /// Texts in a micro-batch
    #[arg(long, value_name = "N", default_value = "16", value_parser = crate::count())]
    pub batch: usize,
    /// Micro-batches in a step, on all ranks together
    #[arg(long, value_name = "N", default_value = "1", value_parser = crate::count())]
    accumulate: usize,
    /// Freeze the encoder, and train adapters of this rank
    #[arg(long, value_name = "RANK", value_parser = crate::count())]
    lora: Option<usize>,
    /// Fixes the new weights, the order of the rows and the dropout
    #[arg(long, value_name = "N", default_value = "1")]
    seed: u64,
}

/// What decides a run's results, by name. Its ranks and its checkpoint must all have the same.
pub type Identity = [(&'static str, String); 6];

impl Recipe {
    /// A whole step needs no sums of the gradients. With this recipe, it has the bits of one micro-batch of weight 1.
    fn takes_whole_steps(self, world: &World) -> bool {
        self.accumulate == 1 && world.size() == 1
    }

    pub fn identity(self, task: &Task, config: &Path) -> Result<Identity> {
        let config: serde_json::Value = text::read(config, |json| Ok(serde_json::from_str(json)?))?;
        Ok([
            ("--batch", self.batch.to_string()),
            ("--accumulate", self.accumulate.to_string()),
            ("--lora", self.lora.unwrap_or(0).to_string()),
            ("--seed", self.seed.to_string()),
            ("--train", fingerprint(&task.train, &task.classes)),
            (CONFIG, format!("{:032x}", XxHash3_128::oneshot(config.to_string().as_bytes()))),
        ])
    }
}

pub struct Task {
    pub classes: Vec<String>,
    pub train: Vec<Example>,
    pub test: Vec<Example>,
}

pub struct Learner<'a> {
    pub trainer: Trainer,
    inputs: Inputs,
    recipe: Recipe,
    task: &'a Task,
    world: &'a World,
    has_resumed: bool,
}

impl<'a> Learner<'a> {
    /// The weights are read only once the budget is known to be enough.
    pub fn new(
        files: &ModelFiles,
        config: Config,
        task: &'a Task,
        recipe: Recipe,
        budget: Option<usize>,
        (device, world): (&Device, &'a World),
    ) -> Result<Self> {
        let store = RefCell::new(Parameters::new(device, recipe.seed));
        let source = Source {
            file: files.read(WEIGHTS, Checkpoint::open)?,
            store,
            config,
            lora: recipe.lora,
        };
        if Safetensors::open(files.folder.join(WEIGHTS))?.entry("classifier.weight").is_ok() {
            note!("the model's own classifier is left out, and a new one is trained");
        }
        let (module, inputs, loss) = model::build(
            &source,
            task.classes.len(),
            recipe.batch,
            task.train.iter().chain(&task.test),
        )?;
        let training =
            Training::new(TRAIN, loss, AdamW::new(recipe.lora.map_or(RATE, |_| ADAPTER_RATE)))
                .group(Group::new(|name| name.starts_with(HEAD)).learning_rate(HEAD_RATE))
                .group(
                    Group::new(|name| name.ends_with(".bias") || name.contains("LayerNorm"))
                        .weight_decay(0.0),
                )
                .clip_norm(1.0);
        if !recipe.accumulate.is_multiple_of(world.size()) {
            let (count, ranks) = (recipe.accumulate, world.size());
            note!(
                "with --accumulate {count}, some of the {ranks} ranks will wait: make it a multiple of {ranks}"
            );
        }
        let (training, store) = (
            if recipe.takes_whole_steps(world) { training } else { training.ranks(world) },
            source.store.into_inner(),
        );
        let within = |bytes| {
            training
                .clone()
                .compiler(Compiler::new().budget(bytes))
                .compile(&module, &store, device)
        };
        let compiled = match budget {
            // The compiled program takes memory too, so the arena leaves it an eighth if it can.
            Some(bytes) => within(bytes - bytes / 8).or_else(|_| within(bytes))?,
            None => training.compile(&module, &store, device)?,
        };
        drop(module);

        let (program, offloaded) =
            (compiled.program(), compiled.program().memory_plan().offload_bytes());
        note!(
            "context_bytes={} constant_bytes={} offload_bytes={offloaded}",
            program.context_bytes(),
            program.constant_bytes()
        );
        let trainer = match offloaded {
            0 => compiled.start(store)?,
            _ => compiled.start_with_offload(store, Offload::Folder(cache::folder()?))?,
        };
        Ok(Learner { trainer, inputs, recipe, task, world, has_resumed: false })
    }

    /// Goes on from the checkpoint if there is one.
    pub fn resume(&mut self, path: &Path, ours: Identity) -> Result<()> {
        if !path.try_exists().with_context(|| path.display().to_string())? {
            self.trainer.metadata().extend(ours.map(|(key, value)| (key.into(), value)));
            return Ok(());
        }
        // `load` would only list the tensors that differ.
        let file = Safetensors::open(path)?;
        for (key, value) in ours {
            let theirs = file.metadata().get(&format!("user.{key}"));
            let theirs = theirs.with_context(|| {
                format!("{}: it is not this program's checkpoint", path.display())
            })?;
            ensure!(
                *theirs == value,
                "{}: the checkpoint has {key} {theirs}, and this run {value}",
                path.display()
            );
        }
        self.trainer.load(path)?;
        self.has_resumed = true;
        note!("resuming after step {}", self.trainer.steps());
        Ok(())
    }

    pub fn steps_in_epoch(&self) -> u64 {
        self.task.train.len().div_ceil(self.recipe.batch * self.recipe.accumulate) as u64
    }

    /// Trains until `total` steps have been taken. Returns the loss of each new step, and the time that those took.
    pub fn train(&mut self, total: u64, checkpoint: Option<&Path>) -> Result<(Vec<f64>, Duration)> {
        let (each, rows, mut losses, mut time) =
            (self.steps_in_epoch(), &self.task.train, Vec::new(), Duration::ZERO);
        while self.trainer.steps() < total {
            let (epoch, done, first) =
                (self.trainer.steps() / each, self.trainer.steps() % each, losses.len());
            // The rates fall to 0 in each epoch, so that any epoch is a good place to stop, and the total changes no step.
            let peak = if epoch == 0 { WARM_UP.min(each / 4) } else { epoch * each };
            self.trainer.set_schedule(Schedule::linear((epoch + 1) * each).warm_up(peak));
            // The store's generator has stream 0.
            let order = Generator::with_stream(self.recipe.seed, 1 + epoch)
                .permutation(&Device::cpu(), rows.len())?;
            let shuffled = Vec::from_iter(order.iter()?.map(|row| &rows[row as usize]));
            let left = usize::try_from(total - self.trainer.steps()).unwrap_or(usize::MAX);
            for examples in shuffled
                .chunks(self.recipe.batch * self.recipe.accumulate)
                .skip(done as usize)
                .take(left)
            {
                let start = Instant::now();
                losses.push(self.step(examples)?);
                time += start.elapsed();
                let (step, recent) =
                    (self.trainer.steps(), &losses[first.max(losses.len().saturating_sub(20))..]);
                let (is_last, loss) = (
                    step % each == 0 || step == total,
                    recent.iter().sum::<f64>() / recent.len() as f64,
                );
                if is_last || step % 10 == 0 {
                    progress::update(
                        format_args!("epoch {}, step {step} of {total}: loss {loss:.4}", epoch + 1),
                        is_last,
                    );
                }
            }
            checkpoint.map_or(Ok(()), |path| self.trainer.save(path))?;
        }
        let unsaved = checkpoint.filter(|_| losses.is_empty() && !self.has_resumed);
        unsaved.map_or(Ok(()), |path| self.trainer.save(path))?;
        Ok((losses, time))
    }

    fn step(&mut self, examples: &[&Example]) -> Result<f64> {
        let outputs = if self.recipe.takes_whole_steps(self.world) {
            self.inputs.bind(&mut self.trainer, examples)?;
            self.trainer.step()?
        } else {
            let parts = micro_batches(examples, self.recipe.batch);
            self.trainer.step_over(parts.len(), |trainer, number| {
                self.inputs.bind(trainer, &parts[number])?;
                Ok(parts[number].len() as f64 / examples.len() as f64)
            })?
        };
        Ok(outputs.get::<f32>("loss")?.get([])?.into())
    }

    /// The share of the test texts that get their own label. It saves their logits if it is given a path.
    pub fn test(&mut self, logits: Option<&Path>) -> Result<f64> {
        let (all, mut right, mut kept) = (Vec::from_iter(&self.task.test), [0], Vec::new());
        let batches = Vec::from_iter(all.chunks(self.recipe.batch));
        for examples in &batches[self.world.share(batches.len())] {
            self.inputs.bind(&mut self.trainer, examples)?;
            let outputs = self.trainer.run(PREDICT)?;
            for (example, class) in examples.iter().zip(outputs.get::<i64>("classes")?.to_vec()?) {
                right[0] += i64::from(i64::from(example.label) == class);
            }
            if logits.is_some() {
                kept.extend(outputs.get::<f32>("logits")?.to_vec()?);
            }
        }
        self.world.all_reduce(ViewMut::from_slice([1], &mut right)?)?;
        let kept = self.world.all_gather(View::from_slice([kept.len()], &kept)?)?;
        if let Some(path) = logits.filter(|_| self.world.rank() == 0) {
            save_npy(path, kept.reshape([all.len(), self.task.classes.len()])?)?;
        }
        Ok(right[0] as f64 / all.len() as f64)
    }
}
