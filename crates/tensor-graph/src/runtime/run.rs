//! Running a function's steps in a context.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tensor_core::__private::SendPtr;
use tensor_core::backend::RawView;
use tensor_core::{Error, Result, bail};
use tensor_pool::Iteration;

use super::context::Context;
use super::outputs::Outputs;
use super::steps::Steps;
use crate::compile::Step;
use crate::ir::position;

/// Called when a step is done, with its first result. After a break, the run is as if it had failed.
pub(crate) type Watcher<'a> = &'a mut dyn FnMut(&Step, RawView<'_>) -> Result<ControlFlow<()>>;

/// One pass over a function's steps.
struct Run<'a> {
    steps: Steps<'a>,
    iteration: Iteration<'a>,
    addresses: &'a mut [SendPtr<u8>],
    /// The number of steps that have begun.
    begun: usize,
    /// Whether checks have been queued that are not known to have passed.
    unchecked: &'a mut bool,
    /// Whether a state has been written in a way that cannot be undone.
    torn: &'a mut bool,
}

impl Run<'_> {
    /// Borrows what the schedule's entry `number` needs, and notes where that is.
    fn borrow(&mut self, number: usize) -> Result<()> {
        let Steps { program, schedule, .. } = self.steps;
        let lender = self.iteration.step(schedule.start + number)?;
        for &(buffer, access) in &schedule.loans[number].buffers {
            // SAFETY: the step is about to write its results, and nothing reads them unless it does. The
            // bytes beyond them are never read as elements.
            let address = unsafe { lender.address(&program.arena.buffers[buffer], access) }?;
            self.addresses[buffer] = SendPtr::new(address);
        }
        Ok(())
    }

    /// Checks and runs the next step.
    fn step(&mut self, watcher: Watcher<'_>) -> Result<ControlFlow<()>> {
        let Steps { program, routine, schedule, frame, queue } = self.steps;
        let (step, loans) = (&routine.steps[self.begun], &schedule.loans[self.begun]);
        self.borrow(self.begun)?;
        self.begun += 1;
        *self.unchecked |= loans.fault_word.writes && queue.is_some();
        let checked = || {
            if loans.fault_word.reads {
                read_fault_word(self.steps, self.addresses, self.unchecked)?;
            }
            *self.torn |= loans.tears;
            Ok(())
        };
        // SAFETY: the loans have just been borrowed. Each input is a constant, a binding, a state, or a
        // result of a step that succeeded.
        let outcome = unsafe { self.steps.launch(step, loans, self.addresses, checked) };
        let flow = outcome
            .and_then(|()| watcher(step, frame.view(step.outputs[0], program, self.addresses)));
        flow.map_err(|error| step.node.explain(&error, step.node.title()))
    }

    /// Runs every step.
    fn forward(&mut self, watcher: Watcher<'_>) -> Result<ControlFlow<()>> {
        let Steps { routine, schedule, .. } = self.steps;
        while self.begun < routine.steps.len() {
            if self.step(watcher)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        read_fault_word(self.steps, self.addresses, self.unchecked)?;
        self.borrow(schedule.loans.len() - 1)?;
        *self.torn = false;
        Ok(ControlFlow::Continue(()))
    }

    /// Puts back the parts of states that the steps so far have overwritten.
    fn undo(&mut self) -> Result<()> {
        let Steps { routine, schedule, .. } = self.steps;
        for (number, undo) in (routine.steps.len()..).zip(&routine.undo) {
            if undo.write < self.begun {
                self.borrow(number)?;
                let loans = &schedule.loans[number];
                // SAFETY: it reads what the step before the write has kept, which is on loan now.
                unsafe { self.steps.launch(&undo.step, loans, self.addresses, || Ok(())) }?;
            }
        }
        Ok(())
    }

    /// Runs every step, and undoes what it can if they do not all succeed.
    fn attempt(mut self, watcher: Watcher<'_>) -> Result<ControlFlow<()>> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.forward(watcher)));
        let mut undone = Ok(());
        if !matches!(outcome, Ok(Ok(ControlFlow::Continue(())))) && !*self.torn {
            undone = self.undo();
            *self.torn = undone.is_err();
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic)).and_then(|x| undone.map(|()| x))
    }
}

/// Waits for the checks that are queued, if there are any, and fails unless they have all passed.
fn read_fault_word(
    steps: Steps<'_>,
    addresses: &[SendPtr<u8>],
    unchecked: &mut bool,
) -> Result<()> {
    if let Some((queue, word)) = steps.fault_word(addresses).filter(|_| *unchecked) {
        // SAFETY: the first of those checks cleared the word, and every step since has had it on loan.
        if unsafe { queue.has_fault(word) }? {
            bail!(InvalidArgument, "an index is out of range, or an integer divisor is zero");
        }
        *unchecked = false;
    }
    Ok(())
}

impl Context {
    /// Runs a function, with no allocation. On a GPU, a function that checks indices or integer
    /// divisors waits once, to learn that they have passed, and any other returns once its work is
    /// queued.
    ///
    /// # Errors
    /// Fails if there is no such function, if a placeholder that it needs is unbound, if the sizes
    /// disagree or put a slice out of bounds, or, naming the node, for such things as an index that
    /// is out of range. The states are then as they were, as they are after a panic in a custom op.
    /// Only a device or a disk that fails can leave them partly changed, and the error then says
    /// so.
    pub fn run(&mut self, function: &str) -> Result<Outputs<'_>> {
        let ignore = &mut |_: &Step, _: RawView<'_>| Ok(ControlFlow::Continue(()));
        let function = self.execute(function, ignore)?;
        Ok(Outputs { context: self, function: function.expect("nothing stops it") })
    }

    /// Runs a function. It returns the function's number, or `None` if the watcher stopped the run.
    pub(crate) fn execute(&mut self, name: &str, watcher: Watcher<'_>) -> Result<Option<usize>> {
        let Context { program, pool, bound, set, frames, addresses, torn, .. } = self;
        *torn = false;
        let (program, code) = (&*program.0, &*program.0.code);
        let function = position(code.functions.iter().map(|x| &*x.name), "function", name)?;
        let (routine, schedule, frame) =
            (&code.functions[function], &program.arena.functions[function], &mut frames[function]);
        // The generator moves on only after a run that succeeds.
        #[cfg(feature = "train")]
        let mut generator = self.generator.clone();
        #[cfg(feature = "train")]
        if routine.draws {
            let child = generator.split();
            frame.stream = crate::ir::Stream { seed: child.seed(), first: child.stream() };
        }
        let mut go = || {
            frame.measure(routine, &code.leaves, bound, set)?;
            let queue = program.device.command_queue();
            let steps = Steps { program, routine, schedule, frame, queue };
            let (iteration, unchecked) = (pool.iteration()?, &mut false);
            let run = Run { steps, iteration, addresses, begun: 0, unchecked, torn };
            let outcome = run.attempt(watcher);
            if *unchecked && !*torn {
                // The run has failed and changed nothing, and a queued check may have failed first. Run
                // again with checks that wait, it gives the first failure with all its numbers.
                let (steps, iteration) = (Steps { queue: None, ..steps }, pool.iteration()?);
                let run =
                    Run { steps, iteration, addresses, begun: 0, unchecked: &mut false, torn };
                return run.attempt(watcher);
            }
            outcome
        };
        let flow = go().map_err(|error: Error| {
            let warning = if *torn { "; the run may have changed some states already" } else { "" };
            error.reworded(format!("run {name:?}: {error}{warning}"))
        })?;
        #[cfg(feature = "train")]
        if flow.is_continue() {
            self.generator = generator;
        }
        Ok(flow.is_continue().then_some(function))
    }
}
