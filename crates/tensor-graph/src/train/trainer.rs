//! The context of a training run.

use std::fmt;

use tensor_core::{
    AnyTensor, AsView, Device, Element, Float, Result, View, ViewMut, bail, with_float,
};
use tensor_pool::Offload;

use super::optimizer::check_setting;
use super::parameters::blend;
use crate::{Context, Dim, Outputs, Parameters, TrainingProgram, Value};

/// Holds the parameters, the optimiser's state and a step's working memory in one arena.
pub struct Trainer {
    pub(super) program: TrainingProgram,
    pub(super) context: Context,
    pub(super) steps: u64,
    /// Whether something that changes the parameters has failed halfway.
    pub(super) torn: bool,
    learning_rate: f64,
}

impl Trainer {
    pub(super) fn new(
        program: &TrainingProgram,
        store: Parameters,
        offload: Option<Offload>,
    ) -> Result<Trainer> {
        let compiled = &*program.0;
        let places = compiled.catalog.places_of("start", &store.catalog)?;
        let mut context = Context::unwritten(&compiled.program, offload)?;
        // The store goes first, so that the host never has it beside an arena whose pages are all in use.
        for (mut tensor, place) in store.tensors.into_iter().zip(places) {
            tensor.return_pages_on_drop();
            let state = compiled.parameters[place];
            with_float!(tensor.dtype(), T => context.write_state(state, |to| tensor.view::<T>()?.transfer_into(to)))?;
        }
        context.zero_states(|state| !compiled.parameters.contains(&state))?;
        context.generator = store.generator;
        let learning_rate = compiled.optimizer.learning_rate();
        Ok(Trainer { program: program.clone(), context, steps: 0, torn: false, learning_rate })
    }

    /// [`Context::bind`]. Fails as that does.
    pub fn bind(&mut self, placeholder: Value, elements: impl AsView) -> Result<()> {
        self.context.bind(placeholder, elements)
    }

    /// [`Context::set_size`]. Fails as that does.
    pub fn set_size(&mut self, symbol: Dim, size: usize) -> Result<()> {
        self.context.set_size(symbol, size)
    }

    /// Runs the forward pass, the backward pass and the update, with no allocation. The outputs are
    /// those of the forward pass. Off the CPU, the optimiser's three factors are one small transfer.
    ///
    /// Fails as [`Context::run`] does, and then nothing has changed, unless the error says that states
    /// may have. In that case it refuses to run, to save or to copy its parameters until a checkpoint has
    /// been loaded, though it still lends them.
    pub fn step(&mut self) -> Result<Outputs<'_>> {
        self.begin_step()?;
        let outcome = self.context.execute(&self.program.0.function, &mut |_| Ok(()));
        let function = self.count(outcome)?;
        Ok(Outputs { context: &self.context, function })
    }

    /// As [`Trainer::step`], timed as by [`Context::profile`]. Fails as those do.
    pub fn profile_step(&mut self) -> Result<crate::Profile> {
        self.begin_step()?;
        let outcome = self.context.profile(&self.program.0.function);
        self.count(outcome)
    }

    fn begin_step(&mut self) -> Result<()> {
        self.check_whole("step")?;
        let factors =
            self.program.0.optimizer.factors(self.learning_rate, self.steps.saturating_add(1));
        self.context.bind(self.program.0.factors, View::from_slice([factors.len()], &factors)?)?;
        // Until the run returns, since a custom op may panic.
        self.torn = true;
        Ok(())
    }

    fn count<R>(&mut self, outcome: Result<R>) -> Result<R> {
        self.torn = outcome.is_err() && self.context.changed;
        outcome.inspect(|_| self.steps = self.steps.saturating_add(1))
    }

    /// Runs another function of the module, such as one that predicts, on the current parameters and
    /// with no copy of them. Fails as [`Context::run`] does, or for the function that is trained.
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

    /// Changes the learning rate, with no recompilation. Fails if it is negative or not finite.
    pub fn set_learning_rate(&mut self, rate: f64) -> Result<()> {
        check_setting("set_learning_rate", "learning rate", rate, f64::INFINITY)
            .map(|()| self.learning_rate = rate)
    }

    /// Lends a parameter's current value. Fails if there is none of this name, if its elements are not
    /// `T`, or if offloading fails.
    pub fn parameter<T: Float>(&mut self, name: &str) -> Result<View<'_, T>> {
        self.context
            .state(self.program.0.parameters[self.program.0.catalog.find("parameter", name)?])
    }

    /// As [`Trainer::parameter`], to change it. Fails as that does.
    pub fn parameter_mut<T: Float>(&mut self, name: &str) -> Result<ViewMut<'_, T>> {
        self.context.state_mut(
            self.program.0.parameters[self.program.0.catalog.find("parameter_mut", name)?],
        )
    }

    /// [`Context::state`], for a state of the module's own. Fails as that does.
    pub fn state<T: Element>(&mut self, state: Value) -> Result<View<'_, T>> {
        self.context.state(state)
    }

    /// [`Context::state_mut`]. Fails as that does.
    pub fn state_mut<T: Element>(&mut self, state: Value) -> Result<ViewMut<'_, T>> {
        self.context.state_mut(state)
    }

    /// A store with a copy of the current values, on `device`. Fails if that is out of memory, if a
    /// transfer fails, or after a failure that left the parameters partly changed.
    pub fn parameters(&mut self, device: &Device) -> Result<Parameters> {
        self.check_whole("parameters")?;
        let compiled = &*self.program.0;
        let copy = |(entry, &state): (&super::parameters::Entry, _)| with_float!(entry.ty.dtype, T => self.context.state::<T>(state)?.to_device(device).map(AnyTensor::from));
        let tensors = compiled
            .catalog
            .entries
            .iter()
            .zip(&compiled.parameters)
            .map(copy)
            .collect::<Result<_>>()?;
        let (catalog, generator) = (compiled.catalog.clone(), self.context.generator.clone());
        Ok(Parameters { catalog, tensors, device: device.clone(), generator })
    }

    /// Ends training, and gives the store back on the trainer's device. Fails as
    /// [`Trainer::parameters`] does; call that instead to keep the trainer whatever happens.
    pub fn into_parameters(mut self) -> Result<Parameters> {
        self.parameters(self.program.clone().program().device())
    }

    /// [`Parameters::blend_from`] the current values, with no copy of them. A `weight` of 1 copies.
    /// Fails as that and [`Trainer::parameters`] do.
    pub fn blend_into(&mut self, store: &mut Parameters, weight: f64) -> Result<()> {
        self.check_whole("blend_into")?;
        let places = self.program.0.catalog.places_of("blend_into", &store.catalog)?;
        store.tensors.iter_mut().zip(places).try_for_each(|(tensor, place)| {
            let state = self.program.0.parameters[place];
            with_float!(tensor.dtype(), T => blend::<T>("blend_into", tensor.view_mut()?, self.context.state(state)?, weight))
        })
    }

    pub(super) fn check_whole(&self, op: &str) -> Result<()> {
        if self.torn {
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
