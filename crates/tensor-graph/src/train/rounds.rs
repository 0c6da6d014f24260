//! A step whose micro-batches are dealt among the ranks.
//!
//! In each round, every rank takes the next micro-batch in the order of the ranks. So adding the ranks' gradients in their order,
//! round after round, adds the micro-batches in theirs.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tensor_core::{Error, ErrorKind, Result, bail, with_element};
use tensor_rand::Generator;

use super::optimizer::check_setting;
use super::scale::LossScale;
use super::stages::{ACCUMULATE, RECEIVE};
use super::statistics::{KEEP, RESTORE, TRACK};
use super::step::{Attempt, Run};
use super::trainer::{Pending, Trainer};
use crate::runtime::Outputs;

/// Binds the micro-batch of this number, and returns its weight.
type Bind<'a> = &'a mut dyn FnMut(&mut Trainer, usize) -> Result<f64>;

/// What a step changes before its update, besides the module's states.
struct Before {
    steps: u64,
    generator: Generator,
    scale: LossScale,
}

impl Trainer {
    /// Takes one step from `count` micro-batches. `bind` is given the number of one, binds all that it needs, and returns its
    /// weight, which is what its loss is a mean over. The result and the outputs are those of [`Trainer::accumulate`] for each
    /// in turn and then [`Trainer::apply`].
    ///
    /// So that no micro-batch depends on another, each starts with no placeholder bound and no size set, and none is left afterwards.
    /// `bind` may run a function that neither draws nor assigns, and may not change the trainer in any other way.
    ///
    /// On several [ranks](crate::Training::ranks), each binds only every so many of the micro-batches, from the one of its own
    /// number on, and perhaps none. The result has the same bits on any number of ranks.
    ///
    /// # Errors
    /// Fails if `count` is 0, if `bind` fails, as those two methods do, or if the ranks differ in their count, learning rate or
    /// schedule. It then gives the same error on every rank. Nothing has changed on any, not even the module's states, unless
    /// a device or a disk has failed as for [`Trainer::step`].
    pub fn step_over(
        &mut self,
        count: usize,
        mut bind: impl FnMut(&mut Trainer, usize) -> Result<f64>,
    ) -> Result<Outputs<'_>> {
        let world = self.world().clone();
        world.together(|| self.prepare(count))?;
        let (steps, scale) = (self.progress.steps, self.progress.scale);
        let before = Before { steps, generator: self.context.generator.clone(), scale };
        let outcome =
            catch_unwind(AssertUnwindSafe(|| world.together(|| self.deal(count, &mut bind))));
        (self.pending, self.is_binding) = (None, false);
        self.context.unbind();
        if !matches!(outcome, Ok(Ok(_))) {
            self.take_back(before);
        }
        let function = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(Outputs { context: &self.context, function })
    }

    fn prepare(&mut self, count: usize) -> Result<()> {
        self.check_between_steps("step_over")?;
        self.check_same_step(count)?;
        self.check_accumulates("step_over")?;
        if count == 0 {
            bail!(InvalidArgument, "step_over: a step needs at least one micro-batch");
        }
        self.run_for_statistics(KEEP)
    }

    fn take_back(&mut self, Before { steps, generator, scale }: Before) {
        (self.context.generator, self.progress.scale) = (generator, scale);
        // This rank has finished an update that has failed on another.
        self.context.torn |= self.progress.steps != steps;
        self.context.torn = self.context.torn || self.run_for_statistics(RESTORE).is_err();
    }

    fn run_for_statistics(&mut self, function: &str) -> Result<()> {
        if self.program.0.statistics.is_empty() {
            Ok(())
        } else {
            self.context.run(function).map(drop)
        }
    }

    /// Returns the number of the function whose outputs are the step's.
    fn deal(&mut self, count: usize, bind: Bind<'_>) -> Result<usize> {
        let (rank, ranks) = (self.world().rank(), self.world().size());
        self.clear_sums()?;
        self.pending = Some(Pending::default());
        for first in (0..count).step_by(ranks) {
            let (own, busy) = (first + rank, ranks.min(count - first));
            let weight = (rank < busy).then(|| self.bind_one(own, bind)).transpose();
            let outcome = weight.and_then(|weight| match weight {
                Some(weight) if ranks == 1 => self.accumulate(weight).map(drop),
                _ => self.round(weight, busy),
            });
            outcome.map_err(|error| error.within(format_args!("micro-batch {own}")))?;
        }
        self.advance(Run::Apply(self.pending.unwrap_or_default()), None)
    }

    /// Returns the micro-batch's weight.
    fn bind_one(&mut self, number: usize, bind: Bind<'_>) -> Result<f64> {
        let (pending, schedule) = (self.pending, self.progress.schedule);
        self.context.unbind();
        self.is_binding = true;
        let weight = bind(self, number);
        self.is_binding = false;
        // These two changes come from methods that cannot refuse.
        if (self.pending.is_some(), self.progress.schedule) != (pending.is_some(), schedule) {
            self.progress.schedule = schedule;
            return Err(while_binding("`discard` or `set_schedule`"));
        }
        weight.and_then(|weight| {
            check_setting("step_over", "weight", weight, f64::INFINITY).map(|()| weight)
        })
    }

    /// Fails inside the closure of [`Trainer::step_over`].
    pub(super) fn check_not_binding(&self, op: &str) -> Result<()> {
        if self.is_binding { Err(while_binding(op)) } else { Ok(()) }
    }

    /// Accumulates the micro-batches that the first `busy` ranks have bound. This rank has one if it has a `weight`.
    fn round(&mut self, weight: Option<f64>, busy: usize) -> Result<()> {
        let (world, mut generator) = (self.world().clone(), self.context.generator.clone());
        // Each run that draws splits the generator once.
        if self.context.program.draws(ACCUMULATE) {
            (0..world.rank()).for_each(|_| _ = self.context.generator.split());
            (0..busy).for_each(|_| _ = generator.split());
        }
        self.progress.scale = self.add_gradients(weight)?;
        self.context.generator = generator;

        let weights = world.poll("the weights", weight.unwrap_or(0.0).to_bits())?;
        let losses = world.poll("the losses", self.readings[0].to_bits())?;
        for (weight, loss) in weights.into_iter().zip(losses).take(busy) {
            self.pending.get_or_insert_default().add(f64::from_bits(weight), f64::from_bits(loss));
        }
        let program = self.program.clone();
        for turn in (0..busy).filter(|_| !program.0.statistics.is_empty()) {
            if turn == world.rank() {
                self.context.run(TRACK)?;
            }
            for &state in &program.0.statistics {
                let dtype = program.0.program.state(state).0.node.ty().dtype;
                with_element!(dtype, T => world.broadcast(self.context.state_mut::<T>(state)?, turn))?;
            }
        }
        Ok(())
    }

    /// Runs the micro-batches until no rank's gradients overflow, and only then adds them. Each ends with the loss scale that it
    /// would have had after the earlier ones. Returns the scale for the next.
    fn add_gradients(&mut self, weight: Option<f64>) -> Result<LossScale> {
        let (world, mut own, mut next) =
            (self.world().clone(), self.progress.scale, self.progress.scale);
        loop {
            let mut first_overflow = None;
            let mut all_pass = |overflows: bool| {
                let all = world.poll("the check of the gradients", overflows.into())?;
                first_overflow = all.into_iter().position(|overflows| overflows != 0);
                Ok(first_overflow.is_none())
            };
            let mut lower = None;
            if let Some(weight) = weight {
                let attempt =
                    self.attempt(Run::Accumulate(weight), own, None, &mut || all_pass(false))?;
                if let Attempt::Overflow(scale) = attempt {
                    lower = Some(scale);
                    all_pass(true)?;
                }
            } else if all_pass(false)? {
                self.context.run(RECEIVE)?;
            }
            let Some(first) = first_overflow else { return Ok(next) };
            next = next.lower().map_or(next, LossScale::kept);
            own = match lower {
                Some(lower) if world.rank() == first => lower,
                _ if world.rank() > first => next,
                _ => own,
            };
        }
    }
}

fn while_binding(op: &str) -> Error {
    let why =
        "it would change the trainer inside `step_over`, where each rank binds other micro-batches";
    Error::new(ErrorKind::InvalidArgument, format!("{op}: {why}"))
}
