//! The context of a training run.

use std::collections::BTreeMap;
use std::fmt;

use tensor_core::{AnyTensor, AsView, Element, Float, Result, View, ViewMut, bail};
use tensor_dist::World;
use tensor_pool::Offload;

use super::held::{Held, Parts};
use super::optimizer::check_setting;
use super::parameters::lend;
use super::scale::LossScale;
use super::schedule::Schedule;
use super::training::{Home, TrainingProgram};
use crate::ir::{Dim, Value};
use crate::runtime::{Context, Outputs};

/// Holds the parameters, the optimiser's state and a step's working memory in one arena.
pub struct Trainer {
    pub(super) program: TrainingProgram,
    pub(super) context: Context,
    /// Where the context offloads, in case a checkpoint calls for another.
    pub(super) offload: Option<Offload>,
    pub(super) progress: Progress,
    /// The micro-batches since the last update.
    pub(super) pending: Option<Pending>,
    /// Whether the closure of `step_over` is running.
    pub(super) is_binding: bool,
    /// Room for the numbers that a run is given, and for the gate's readings.
    pub(super) factors: Vec<f64>,
    pub(super) readings: Vec<f64>,
    /// For each of the catalog's entries that is a constant of the program, its value.
    pub(super) constants: Vec<Option<Held>>,
    /// For each entry, whether it may differ from what the store had. A checkpoint must then hold it even if it is frozen.
    pub(super) changed: Vec<bool>,
    /// The module's states that go with the parameters.
    pub(super) carried: BTreeMap<String, Value>,
    /// The states of the store that the module lacks, which go back as they came.
    pub(super) spare: BTreeMap<String, AnyTensor>,
}

/// What a checkpoint has besides its tensors and the generator.
pub(super) struct Progress {
    pub steps: u64,
    /// For each parameter that is trained, the steps that were taken while it was frozen.
    pub late: Vec<u64>,
    pub learning_rate: f64,
    pub schedule: Schedule,
    pub scale: LossScale,
    pub metadata: BTreeMap<String, String>,
}

/// The sum of some micro-batches' weights, and that of their weighted losses.
#[derive(Clone, Copy, Default)]
pub(super) struct Pending {
    pub weight: f64,
    pub loss: f64,
}

impl Trainer {
    /// [`Context::bind`].
    ///
    /// # Errors
    /// Fails as [`Context::bind`] does.
    pub fn bind(&mut self, placeholder: Value, elements: impl AsView) -> Result<()> {
        self.context.bind(placeholder, elements)
    }

    /// [`Context::set_size`].
    ///
    /// # Errors
    /// Fails as [`Context::set_size`] does.
    pub fn set_size(&mut self, symbol: Dim, size: usize) -> Result<()> {
        self.context.set_size(symbol, size)
    }

    /// Runs another function of the module, such as one that predicts, on the current parameters
    /// and with no copy of them.
    ///
    /// # Errors
    /// Fails as [`Context::run`] does, or for the function that is trained.
    pub fn run(&mut self, function: &str) -> Result<Outputs<'_>> {
        if function == self.program.0.training.function || function.starts_with("optimizer.") {
            bail!(InvalidArgument, "run: {function:?} is the function that is trained: use `step`");
        }
        self.check_whole("run")?;
        if self.is_binding
            && (self.context.program.draws(function) || self.context.program.assigns(function))
        {
            self.check_not_binding(&format!("run {function:?}"))?;
        }
        self.context.run(function)
    }

    /// The number of steps that have succeeded, those before a loaded checkpoint included.
    pub fn steps(&self) -> u64 {
        self.progress.steps
    }

    /// The learning rate of the next step, before the schedule scales it, for the parameters that have none of their own.
    pub fn learning_rate(&self) -> f64 {
        self.progress.learning_rate
    }

    /// What the next step first multiplies its loss by, and later divides the gradients by. It is 1 unless
    /// they pass through f16. Then it starts at 65,536, halves at each overflow down to 1, and doubles after
    /// 2,000 steps without one.
    pub fn loss_scale(&self) -> f64 {
        self.progress.scale.value()
    }

    /// Changes the learning rate, with no recompilation.
    ///
    /// # Errors
    /// Fails if it is negative or not finite.
    pub fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        self.check_not_binding("set_learning_rate")?;
        check_setting("set_learning_rate", "learning rate", rate, f64::INFINITY)
            .map(|()| self.progress.learning_rate = rate)
    }

    /// What the learning rates are multiplied by in each step.
    pub fn schedule(&self) -> Schedule {
        self.progress.schedule
    }

    /// Follows another schedule from the next step on. It still counts the steps from the first.
    pub fn set_schedule(&mut self, schedule: Schedule) {
        self.progress.schedule = schedule;
    }

    /// Your own texts, which a checkpoint carries: `save` writes them, and `load` replaces them.
    pub fn metadata(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.progress.metadata
    }

    /// Lends a parameter's current value.
    ///
    /// # Errors
    /// Fails if there is none of this name, if its elements are not `T`, or if offloading fails. It also fails for one that a
    /// budget has split into tiles, and for a frozen one that is still in its file.
    pub fn parameter<T: Float>(&mut self, name: &str) -> Result<View<'_, T>> {
        let index = self.program.0.catalog.find("parameter", name)?;
        match (&self.program.0.homes[index], &self.constants[index]) {
            (Home::Arena(tiled), _) => self.context.state(tiled.state("parameter", name)?),
            (_, held) => lend(name, held.as_ref().expect("a constant is held")),
        }
    }

    /// As [`Trainer::parameter`], to change it. A master copy follows where it is changed.
    ///
    /// # Errors
    /// Fails as [`Trainer::parameter`] does, or for a frozen parameter that is a constant of the program.
    pub fn parameter_mut<T: Float>(&mut self, name: &str) -> Result<ViewMut<'_, T>> {
        self.check_not_binding("parameter_mut")?;
        let index = self.program.0.catalog.find("parameter_mut", name)?;
        let Home::Arena(tiled) = &self.program.0.homes[index] else {
            bail!(
                InvalidArgument,
                "parameter_mut: {name:?} is frozen, and so is a constant: change it in the store, before `start`"
            );
        };
        self.changed[index] = true;
        self.context.state_mut(tiled.state("parameter_mut", name)?)
    }

    /// Gives `visit` the pieces of the catalog's entry in this place.
    pub(super) fn read(&mut self, index: usize, visit: Parts<'_>) -> Result<()> {
        match (&self.program.0.homes[index], &self.constants[index]) {
            (Home::Arena(tiled), _) => tiled.read(&mut self.context, visit),
            (_, held) => held
                .as_ref()
                .expect("a constant is held")
                .read(&self.program.0.catalog.entries[index].ty, visit),
        }
    }

    /// [`Context::state`], for a state of the module's own.
    ///
    /// # Errors
    /// Fails as [`Context::state`] does.
    pub fn state<T: Element>(&mut self, state: Value) -> Result<View<'_, T>> {
        self.context.state(state)
    }

    /// [`Context::state_mut`].
    ///
    /// # Errors
    /// Fails as [`Context::state_mut`] does.
    pub fn state_mut<T: Element>(&mut self, state: Value) -> Result<ViewMut<'_, T>> {
        self.check_not_binding("state_mut")?;
        self.context.state_mut(state)
    }

    pub(super) fn world(&self) -> &World {
        &self.program.0.training.world
    }

    pub(super) fn check_whole(&self, op: &str) -> Result<()> {
        if self.context.torn {
            bail!(
                Unwritten,
                "{op}: an earlier failure left the parameters partly changed: load a checkpoint first"
            );
        }
        Ok(())
    }
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trainer after {} steps: {:?}", self.progress.steps, self.context)
    }
}
