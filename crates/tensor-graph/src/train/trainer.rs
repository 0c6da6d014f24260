//! The context of a training run.

use std::collections::BTreeMap;
use std::fmt;

use tensor_core::{AnyTensor, AsView, Element, Float, Result, View, ViewMut, bail};

use super::gate::{Fault, Limits};
use super::optimizer::check_setting;
use super::scale::LossScale;
use super::training::TrainingProgram;
use crate::inspect::{Profile, Timer};
use crate::ir::{Dim, Value};
use crate::runtime::{Context, Outputs};

/// Holds the parameters, the optimiser's state and a step's working memory in one arena.
pub struct Trainer {
    pub(super) program: TrainingProgram,
    pub(super) context: Context,
    pub(super) steps: u64,
    pub(super) learning_rate: f64,
    pub(super) scale: LossScale,
    /// Room for the gate's readings.
    pub(super) readings: Vec<f64>,
    /// The module's states that go with the parameters.
    pub(super) carried: BTreeMap<String, Value>,
    /// The states of the store that the module lacks, which go back as they came.
    pub(super) spare: BTreeMap<String, AnyTensor>,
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

    /// Runs the forward pass, the backward pass and the update, with no allocation. The outputs are
    /// those of the forward pass. If a gradient overflows, it lowers the [loss scale](Trainer::loss_scale)
    /// and tries again. Off the CPU, each try uploads five numbers, and downloads one for each parameter.
    ///
    /// # Errors
    /// Fails as [`Context::run`] does, or with [`NotFinite`](tensor_core::ErrorKind::NotFinite),
    /// naming the parameter, if the loss or a gradient is not finite or would overflow the update.
    /// Nothing has changed then, unless a device or a disk failed and the error says that states
    /// may have. In that case it refuses to run, to save or to copy its parameters until a
    /// checkpoint has been loaded, though it still lends them.
    pub fn step(&mut self) -> Result<Outputs<'_>> {
        let function = self.advance(None)?;
        Ok(Outputs { context: &self.context, function })
    }

    /// As [`Trainer::step`], timed as by [`Context::profile`].
    ///
    /// # Errors
    /// Fails as [`Trainer::step`] and [`Context::profile`] do.
    pub fn profile_step(&mut self) -> Result<Profile> {
        let mut timer = Timer::start(self.context.program.device())?;
        self.advance(Some(&mut timer)).map(|_| timer.profile)
    }

    /// Takes a step, and returns the function's number.
    fn advance(&mut self, mut timer: Option<&mut Timer>) -> Result<usize> {
        self.check_whole("step")?;
        let (compiled, steps) = (&*self.program.0, self.steps.saturating_add(1));
        let (optimizer, gate, rate) = (&compiled.optimizer, &compiled.gate, self.learning_rate);
        let [a, b, c] = optimizer.factors(rate, steps);
        let largest = [f32::MAX.into(), f64::MAX].map(|x| optimizer.largest_gradient(rate, x));
        let mut scale = self.scale;
        loop {
            let limits = Limits { scale: scale.value(), largest };
            let factors = [a, b, c, limits.scale, 1.0 / limits.scale];
            self.context.bind(compiled.factors, View::from_slice([factors.len()], &factors)?)?;
            let outcome = self.context.execute(&compiled.function, &mut |step, result| {
                timer.as_mut().map_or(Ok(()), |timer| timer.lap(step))?;
                gate.watch((step, result), &mut self.readings, limits)
            })?;
            if let Some(function) = outcome {
                (self.steps, self.scale) = (steps, scale.next());
                return Ok(function);
            }
            let fault = gate.judge(&self.readings, limits).expect("the gate has stopped the run");
            scale = match (fault, scale.lower()) {
                (Fault::Overflow(_), Some(lower)) => lower,
                _ => return Err(gate.error(fault)),
            };
        }
    }

    /// Runs another function of the module, such as one that predicts, on the current parameters
    /// and with no copy of them.
    ///
    /// # Errors
    /// Fails as [`Context::run`] does, or for the function that is trained.
    pub fn run(&mut self, function: &str) -> Result<Outputs<'_>> {
        if function == self.program.0.function {
            bail!(InvalidArgument, "run: {function:?} is the function that is trained: use `step`");
        }
        self.check_whole("run")?;
        self.context.run(function)
    }

    /// The number of steps that have succeeded, those before a loaded checkpoint included.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The learning rate of the next step.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    /// What the next step first multiplies its loss by, and later divides the gradients by. It is 1 unless
    /// they pass through f16. Then it starts at 65,536, halves at each overflow down to 1, and doubles after
    /// 2,000 steps without one.
    pub fn loss_scale(&self) -> f64 {
        self.scale.value()
    }

    /// Changes the learning rate, with no recompilation.
    ///
    /// # Errors
    /// Fails if it is negative or not finite.
    pub fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        check_setting("set_learning_rate", "learning rate", rate, f64::INFINITY)
            .map(|()| self.learning_rate = rate)
    }

    /// Lends a parameter's current value.
    ///
    /// # Errors
    /// Fails if there is none of this name, if its elements are not `T`, or if offloading fails.
    pub fn parameter<T: Float>(&mut self, name: &str) -> Result<View<'_, T>> {
        self.context
            .state(self.program.0.parameters[self.program.0.catalog.find("parameter", name)?])
    }

    /// As [`Trainer::parameter`], to change it. A master copy follows where it is changed.
    ///
    /// # Errors
    /// Fails as [`Trainer::parameter`] does.
    pub fn parameter_mut<T: Float>(&mut self, name: &str) -> Result<ViewMut<'_, T>> {
        self.context.state_mut(
            self.program.0.parameters[self.program.0.catalog.find("parameter_mut", name)?],
        )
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
        self.context.state_mut(state)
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
        write!(f, "Trainer after {} steps: {:?}", self.steps, self.context)
    }
}
