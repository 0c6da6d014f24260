//! Running a function's steps in a context.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tensor_core::__private::SendPtr;
use tensor_core::backend::{RawView, Work};
use tensor_core::{Error, Result};
use tensor_pool::{Access, Iteration};

use super::context::Context;
use super::frame::Frame;
use super::outputs::Outputs;
use crate::compile::{Compiled, Routine, Schedule, Step};
use crate::ir::position;

/// Called when each step is done, with its first result. After a break, the run is as if it had failed.
pub(crate) type Watcher<'a> = &'a mut dyn FnMut(&Step, RawView<'_>) -> Result<ControlFlow<()>>;

/// One run of a function.
struct Run<'a> {
    program: &'a Compiled,
    routine: &'a Routine,
    schedule: &'a Schedule,
    frame: &'a Frame,
    iteration: Iteration<'a>,
    addresses: &'a mut [SendPtr<u8>],
    /// The number of steps that have begun.
    begun: usize,
    /// Whether a state has been written in a way that cannot be undone.
    torn: &'a mut bool,
}

impl<'a> Run<'a> {
    /// Borrows what the schedule's entry `number` needs, notes where that is, and returns its work memory.
    fn borrow(&mut self, number: usize) -> Result<Work<'a>> {
        let (loans, device) = (&self.schedule.loans[number], &self.program.device);
        let lender = self.iteration.step(self.schedule.start + number)?;
        for &(buffer, access) in &loans.buffers {
            // SAFETY: the step is about to write its results, and nothing reads them unless it does. The
            // bytes beyond them are never read as elements.
            let address = unsafe { lender.address(&self.program.arena.buffers[buffer], access) }?;
            self.addresses[buffer] = SendPtr::new(address);
        }
        // SAFETY: the pool lends the work memory to this step alone, and a kernel reads only what it has
        // written there.
        unsafe {
            Ok(match &loans.work {
                Some(work) => {
                    Work::lent(device, lender.address(work, Access::Write)?, work.shape()[0])
                }
                None => Work::lent(device, std::ptr::null_mut(), 0),
            })
        }
    }

    /// Checks and runs a step. `tears` says that it changes a state in a way that cannot be undone.
    ///
    /// # Safety
    /// The step's buffers and `work` have just been borrowed, and its inputs are written.
    unsafe fn launch(&mut self, step: &Step, work: Work<'_>, tears: bool) -> Result<()> {
        self.frame.with_launch(step, self.program, self.addresses, work, |launch| {
            // SAFETY: measuring the frame found each place within its memory, and that the node's
            // conditions hold. The aliasing pass lets views overlap only where the op allows it.
            unsafe {
                step.op().check(launch)?;
                *self.torn |= tears;
                step.op().run(launch)
            }
        })
    }

    fn forward(&mut self, watcher: Watcher<'_>) -> Result<ControlFlow<()>> {
        let mut undoable = self.routine.undo.iter().rev().map(|undo| undo.write).peekable();
        for (number, step) in self.routine.steps.iter().enumerate() {
            let work = self.borrow(number)?;
            let can_undo = undoable.next_if_eq(&number).is_some();
            let tears = self.schedule.loans[number].changes_state && !can_undo;
            self.begun = number + 1;
            // SAFETY: each input is a constant, a binding, a state, or a result of a step that succeeded.
            let outcome = unsafe { self.launch(step, work, tears) };
            let result = self.frame.view(step.outputs[0], self.program, self.addresses);
            let flow = outcome.and_then(|()| watcher(step, result));
            if flow.map_err(|error| step.node.explain(&error, step.node.title()))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        self.borrow(self.schedule.loans.len() - 1)?;
        *self.torn = false;
        Ok(ControlFlow::Continue(()))
    }

    /// Puts back the slices of states that the steps so far have overwritten.
    fn undo(&mut self) -> Result<()> {
        for (number, undo) in (self.routine.steps.len()..).zip(&self.routine.undo) {
            if undo.write < self.begun {
                let work = self.borrow(number)?;
                // SAFETY: it reads what the step before the write has kept.
                unsafe { self.launch(&undo.step, work, false) }?;
            }
        }
        Ok(())
    }
}

impl Context {
    /// Runs a function, with no allocation. On a GPU, it returns once the work is queued, though each
    /// check of indices or integer divisors waits for the work before it.
    ///
    /// # Errors
    /// Fails if there is no such function, if a placeholder that it needs is unbound, if the sizes
    /// disagree or put a slice out of bounds, or, naming the node, for such things as an index that
    /// is out of range. The states are then as they were, as they are after a panic in a custom op.
    /// Only a device or a disk that fails can leave them partly changed, and the error then says
    /// so.
    pub fn run(&mut self, function: &str) -> Result<Outputs<'_>> {
        let function = self.execute(function, &mut |_, _| Ok(ControlFlow::Continue(())))?;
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
            let iteration = pool.iteration()?;
            let mut run =
                Run { program, routine, schedule, frame, iteration, addresses, begun: 0, torn };
            let outcome = catch_unwind(AssertUnwindSafe(|| run.forward(watcher)));
            let mut undone = Ok(());
            if !matches!(outcome, Ok(Ok(ControlFlow::Continue(())))) && !*run.torn {
                undone = run.undo();
                *run.torn = undone.is_err();
            }
            outcome.unwrap_or_else(|panic| resume_unwind(panic)).and_then(|x| undone.map(|()| x))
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
