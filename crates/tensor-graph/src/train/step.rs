//! Taking a step, whole or from micro-batches.

use tensor_core::{ErrorKind, Result, View, bail};

use super::gate::{Fault, Limits};
use super::optimizer::{FACTORS, check_setting};
use super::scale::LossScale;
use super::stages::{ACCUMULATE, APPLY, MEAN_LOSS, SCALE, SHARED, TIMES};
use super::trainer::{Pending, Trainer};
use crate::inspect::{Profile, Timer};
use crate::runtime::Outputs;

/// Which of a training's functions runs.
#[derive(Clone, Copy)]
pub(super) enum Run {
    Step,
    /// A micro-batch of this weight.
    Accumulate(f64),
    Apply(Pending),
}

/// How one run of a function has ended, if it has not failed.
pub(super) enum Attempt {
    /// With the function's number.
    Done(usize),
    /// A gradient has overflowed, and this scale may do.
    Overflow(LossScale),
    /// Another rank has stopped it.
    Stopped,
}

impl Pending {
    pub fn add(&mut self, weight: f64, loss: f64) {
        *self = Pending { weight: self.weight + weight, loss: self.loss + weight * loss };
    }
}

impl Trainer {
    /// Runs the forward pass, the backward pass and the update, with no allocation. The outputs are
    /// those of the forward pass. If a gradient overflows, it lowers the [loss scale](Trainer::loss_scale)
    /// and tries again. Off the CPU, each try uploads three numbers for each parameter, and downloads one.
    ///
    /// # Errors
    /// Fails as [`Context::run`](crate::Context::run) does, or with [`NotFinite`](tensor_core::ErrorKind::NotFinite),
    /// naming the parameter, if the loss or a gradient is not finite or would overflow the update.
    /// Nothing has changed then, unless a device or a disk failed and the error says that states
    /// may have. In that case it refuses to run, to save or to copy its parameters until a
    /// checkpoint has been loaded, though it still lends them. On several ranks, use [`Trainer::step_over`].
    pub fn step(&mut self) -> Result<Outputs<'_>> {
        let function = self.whole_step(None)?;
        Ok(Outputs { context: &self.context, function })
    }

    /// As [`Trainer::step`], timed as by [`Context::profile`](crate::Context::profile).
    ///
    /// # Errors
    /// Fails as [`Trainer::step`] and [`Context::profile`](crate::Context::profile) do.
    pub fn profile_step(&mut self) -> Result<Profile> {
        let mut timer = Timer::start(self.context.program.device())?;
        self.whole_step(Some(&mut timer)).map(|_| timer.profile)
    }

    /// Runs the forward pass and the backward pass of one micro-batch, and adds its gradients to those so far. The `weight` is
    /// what its loss is a mean over, such as its number of examples or tokens. No parameter changes until [`Trainer::apply`].
    ///
    /// # Errors
    /// Fails as [`Trainer::step`] does, and the micro-batches so far then still count. It also fails unless the training is
    /// [accumulating](crate::Training::accumulating), for a weight that is negative or not finite, or on several ranks.
    pub fn accumulate(&mut self, weight: f64) -> Result<Outputs<'_>> {
        self.check_whole("accumulate")?;
        check_setting("accumulate", "weight", weight, f64::INFINITY)?;
        self.check_by_hand("accumulate")?;
        self.check_accumulates("accumulate")?;
        if self.pending.is_none() {
            self.clear_sums()?;
        }
        let function = self.advance(Run::Accumulate(weight), None)?;
        self.pending.get_or_insert_default().add(weight, self.readings[0]);
        Ok(Outputs { context: &self.context, function })
    }

    /// Ends a step of micro-batches: it clips the weighted mean of their gradients, and updates the parameters. The outputs
    /// are the weighted mean of their `loss`, and with clipping `gradient_norm`. If the weights add up to 0, so does the gradient.
    ///
    /// # Errors
    /// Fails if there has been no micro-batch, or as [`Trainer::step`] does. After a gradient that is not finite or is too
    /// large, the micro-batches are discarded.
    pub fn apply(&mut self) -> Result<Outputs<'_>> {
        self.check_whole("apply")?;
        self.check_by_hand("apply")?;
        let Some(pending) = self.pending else {
            bail!(InvalidArgument, "apply: no micro-batch has been accumulated")
        };
        let outcome = self.advance(Run::Apply(pending), None);
        if outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::NotFinite) {
            self.discard();
        }
        Ok(Outputs { context: &self.context, function: outcome? })
    }

    /// Forgets the gradients of the micro-batches since the last update.
    pub fn discard(&mut self) {
        self.pending = None;
    }

    pub(super) fn check_between_steps(&self, op: &str) -> Result<()> {
        self.check_whole(op)?;
        if self.pending.is_some() {
            bail!(
                InvalidArgument,
                "{op}: some micro-batches would be lost: `apply` or `discard` them first"
            );
        }
        Ok(())
    }

    pub(super) fn check_accumulates(&self, op: &str) -> Result<()> {
        if !self.program.0.training.accumulates {
            bail!(InvalidArgument, "{op}: the training must be compiled with `accumulating()`");
        }
        Ok(())
    }

    /// Fails where only `step_over` may move the training on.
    fn check_by_hand(&self, op: &str) -> Result<()> {
        self.check_not_binding(op)?;
        if let ranks @ 2.. = self.world().size() {
            bail!(InvalidArgument, "{op}: the training is on {ranks} ranks: use `step_over`");
        }
        Ok(())
    }

    pub(super) fn clear_sums(&mut self) -> Result<()> {
        let mut sums = self.program.0.trained.iter().flat_map(|own| &own.accumulator);
        sums.try_for_each(|sum| sum.restart(&mut self.context))
    }

    fn whole_step(&mut self, timer: Option<&mut Timer>) -> Result<usize> {
        self.check_between_steps("step")?;
        self.check_by_hand("step")?;
        self.advance(Run::Step, timer)
    }

    /// Runs a function until its gate lets it through, and returns the function's number.
    pub(super) fn advance(&mut self, run: Run, mut timer: Option<&mut Timer>) -> Result<usize> {
        let mut scale = match run {
            Run::Apply(_) => self.progress.scale.for_sums(),
            _ => self.progress.scale,
        };
        let function = loop {
            match self.attempt(run, scale, timer.as_deref_mut(), &mut || Ok(true))? {
                Attempt::Done(function) => break function,
                Attempt::Overflow(lower) => scale = lower,
                Attempt::Stopped => unreachable!("no other rank is asked"),
            }
        };
        let progress = &mut self.progress;
        (progress.steps, progress.scale) = match run {
            Run::Accumulate(_) => (progress.steps, scale.kept()),
            Run::Step => (progress.steps.saturating_add(1), scale.next()),
            Run::Apply(_) => (progress.steps.saturating_add(1), progress.scale.next()),
        };
        Ok(function)
    }

    /// Runs a function once. If its own readings pass the gate, it asks `others` whether to go on.
    pub(super) fn attempt(
        &mut self,
        run: Run,
        scale: LossScale,
        mut timer: Option<&mut Timer>,
        others: &mut dyn FnMut() -> Result<bool>,
    ) -> Result<Attempt> {
        let (compiled, progress) = (&*self.program.0, &self.progress);
        let (steps, share) =
            (progress.steps.saturating_add(1), progress.schedule.factor(progress.steps));
        let rate_of = |place: usize| {
            compiled.trained[place].own_rate.unwrap_or(progress.learning_rate) * share
        };
        for (place, own) in compiled.trained.iter().enumerate() {
            let factors = own.optimizer.factors(
                rate_of(place),
                steps - progress.late[place],
                own.value.ty.dtype,
            );
            self.factors[SHARED + FACTORS * place..][..FACTORS].copy_from_slice(&factors);
        }
        let largest = |place: usize, most: f64| match run {
            Run::Accumulate(_) => f64::INFINITY,
            _ => compiled.trained[place].optimizer.largest_gradient(rate_of(place), most),
        };
        let (name, gate) = match run {
            Run::Step => (&*compiled.training.function, &compiled.gates.step),
            Run::Accumulate(_) => (ACCUMULATE, &compiled.gates.accumulate),
            Run::Apply(_) => (APPLY, &compiled.gates.apply),
        };
        let gate = gate.as_ref().expect("the caller has checked that it was compiled");
        let (times, loss) = match run {
            Run::Step => (1.0 / scale.value(), 0.0),
            Run::Accumulate(weight) => (weight / scale.value(), 0.0),
            Run::Apply(Pending { weight: 0.0, .. }) => (0.0, 0.0),
            Run::Apply(Pending { weight, loss }) => (1.0 / weight / scale.value(), loss / weight),
        };
        (self.factors[SCALE], self.factors[TIMES], self.factors[MEAN_LOSS]) =
            (scale.value(), times, loss);
        self.context
            .bind(compiled.factors, View::from_slice([self.factors.len()], &self.factors)?)?;
        let limits = Limits { scale: 1.0 / times, largest: &largest };
        let outcome = self.context.execute(name, &mut |step, result| {
            timer.as_mut().map_or(Ok(()), |timer| timer.lap(step))?;
            gate.watch((step, result), &mut self.readings, limits, others)
        })?;
        if let Some(function) = outcome {
            return Ok(Attempt::Done(function));
        }
        let Some(fault) = gate.judge(&self.readings, limits) else { return Ok(Attempt::Stopped) };
        match (fault, scale.lower()) {
            (Fault::Overflow(_), Some(lower)) => Ok(Attempt::Overflow(lower)),
            _ => Err(gate.error(fault)),
        }
    }
}
