//! What the ranks of a training must have in common. With one rank, none of it is read.

use tensor_core::{AnyTensor, Device, Result};
use tensor_rand::Generator;

use super::group::settings_of;
use super::held::{Held, digest, read_tensor};
use super::parameters::Parameters;
use super::trainer::Trainer;
use super::training::Training;
use crate::ir::{Data, Kind, Module, Type};

type Facts = Vec<(String, String)>;

impl Training {
    /// Fails on all the ranks unless they are compiling the same training.
    pub(super) fn check_same_model(
        &self,
        module: &Module,
        store: &Parameters,
        device: &Device,
    ) -> Result<()> {
        self.check_same("training", || {
            let kind = match device.as_cpu() {
                // Another instruction set sums in another order.
                Some(cpu) => format!("a CPU with {:?}, which `max_isa` caps", cpu.isa()),
                None => device.to_string().split(':').take(1).collect(),
            };
            let mut facts = named([
                ("the device", kind),
                ("the function", self.function.clone()),
                ("the optimiser", self.optimizer.name().into()),
                ("the learning rate", self.optimizer.learning_rate().to_string()),
                ("the schedule", self.schedule.to_string()),
                ("the clipping", or_none(self.max_norm)),
                ("the budget", or_none(self.compiler.budget)),
                ("the passes", format!("{:?}", self.compiler.passes)),
            ]);
            facts.extend(
                self.optimizer.settings().into_iter().map(|(key, x)| (key.into(), x.to_string())),
            );
            for entry in &store.catalog.entries {
                let (name, frozen) = (&entry.name, if entry.frozen { ", frozen" } else { "" });
                facts.push((format!("the parameter {name:?}"), format!("{}{frozen}", entry.ty)));
                if !self.groups.is_empty() {
                    let (optimizer, rate) = settings_of(name, &self.groups, self.optimizer);
                    let decay =
                        optimizer.settings().into_iter().find(|(key, _)| *key == "weight_decay");
                    facts.push((format!("the own rate of {name:?}"), or_none(rate)));
                    facts.push((
                        format!("the weight decay of {name:?}"),
                        or_none(decay.map(|(_, x)| x)),
                    ));
                }
            }
            for node in module.nodes.iter().filter(|node| node.is_leaf()) {
                let value = match &node.kind {
                    Kind::Constant(constant) => digest_of(constant.data(), node.ty())?,
                    Kind::Placeholder => format!("at most {:?}", node.ty().largest()?.shape()),
                    _ => continue,
                };
                facts.push((node.title(), value));
            }
            let listing = module.to_string();
            let line = |(number, line): (usize, &str)| {
                (format!("line {number} of the module's listing"), format!("`{}`", line.trim()))
            };
            facts.extend((1..).zip(listing.lines()).map(line));
            facts.push(("the loss".into(), format!("{:?}", self.loss)));
            Ok(facts)
        })
    }

    /// Fails on all the ranks unless they start from the same values.
    pub(super) fn check_same_values(&self, store: &Parameters) -> Result<()> {
        self.check_same("start", || {
            let mut facts = named([("the generator", describe(&store.generator))]);
            for (entry, held) in store.catalog.entries.iter().zip(&store.values) {
                facts.push((format!("the hash of {:?}", entry.name), held.digest(&entry.ty)?));
            }
            for (name, tensor) in store.states() {
                facts.push((format!("the hash of {name:?}"), digest_of_tensor(tensor)?));
            }
            Ok(facts)
        })
    }

    pub(super) fn check_same(&self, op: &str, facts: impl FnOnce() -> Result<Facts>) -> Result<()> {
        if self.world.size() == 1 {
            return Ok(());
        }
        self.world.together(|| self.world.check_same(facts()?)).map_err(|error| error.within(op))
    }
}

impl Trainer {
    /// Fails on all the ranks unless they are about to take the same step.
    pub(super) fn check_same_step(&self, micro_batches: usize) -> Result<()> {
        self.program.0.training.check_same("step_over", || {
            Ok(named([
                ("the number of steps so far", self.progress.steps.to_string()),
                ("the number of micro-batches", micro_batches.to_string()),
                ("the learning rate", self.progress.learning_rate.to_string()),
                ("the schedule", self.progress.schedule.to_string()),
                ("the generator", describe(&self.context.generator)),
            ]))
        })
    }
}

fn named<const N: usize>(facts: [(&str, String); N]) -> Facts {
    facts.map(|(name, value)| (name.into(), value)).into()
}

fn or_none(value: Option<impl ToString>) -> String {
    value.map_or("none".into(), |value| value.to_string())
}

fn describe(generator: &Generator) -> String {
    let (seed, stream, position) = (generator.seed(), generator.stream(), generator.position());
    format!("seed {seed}, stream {stream}, position {position}")
}

fn digest_of(data: &Data, ty: &Type) -> Result<String> {
    match data {
        Data::Plain(tensor) => digest_of_tensor(tensor),
        Data::Packed(weights) => Held::Memory(weights.unpack(false)?).digest(ty),
        Data::Lazy(tensor) => Held::File(tensor.clone()).digest(ty),
    }
}

fn digest_of_tensor(tensor: &AnyTensor) -> Result<String> {
    let ty = Type::of(tensor);
    digest(&ty, |visit| read_tensor(tensor, &ty, visit))
}
