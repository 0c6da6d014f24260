//! Running a function's steps in a context.

use std::fmt;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tensor_core::__private::SendPtr;
use tensor_core::backend::{RawView, Work};
use tensor_core::{Element, Error, ErrorKind, Result, View, bail};
use tensor_pool::{Access, Iteration};

use crate::Context;
use crate::arena::Timetable;
use crate::frame::Frame;
use crate::kernel;
use crate::lower::{Routine, Step};
use crate::module::position;
use crate::program::Inner;

/// Called when each step is done, with its first result. After a break, the run is as if it had failed.
pub(crate) type Watcher<'a> = &'a mut dyn FnMut(&Step, RawView<'_>) -> Result<ControlFlow<()>>;

/// One run of a function.
struct Run<'a> {
    program: &'a Inner,
    routine: &'a Routine,
    timetable: &'a Timetable,
    frame: &'a Frame,
    iteration: Iteration<'a>,
    addresses: &'a mut [SendPtr<u8>],
    /// The number of steps that have begun.
    begun: usize,
    torn: &'a mut bool,
}

impl Run<'_> {
    /// Borrows what the timetable's entry `number` needs, and notes where that is.
    fn borrow(&mut self, number: usize) -> Result<(*mut u8, usize)> {
        let loans = &self.timetable.loans[number];
        let lender = self.iteration.step(self.timetable.start + number)?;
        for &(buffer, access) in &loans.buffers {
            // SAFETY: the step is about to write its results, and nothing reads them unless it does. The
            // bytes beyond them are never read as elements.
            let address = unsafe { lender.address(&self.program.arena.buffers[buffer], access) }?;
            self.addresses[buffer] = SendPtr::new(address);
        }
        let Some(work) = &loans.work else { return Ok((std::ptr::null_mut(), 0)) };
        // SAFETY: a kernel reads only what it has written of its work memory.
        Ok((unsafe { lender.address(work, Access::Write) }?, work.shape()[0]))
    }

    /// # Safety
    /// The step's buffers and `work` have just been borrowed, and its inputs are written.
    unsafe fn launch(&self, step: &Step, (ptr, bytes): (*mut u8, usize)) -> Result<()> {
        // SAFETY: the frame is measured, and the pool lends the work memory to this step alone.
        unsafe {
            let work = Work::lent(&self.program.device, ptr, bytes);
            self.frame.run(step, self.program, self.addresses, work)
        }
    }

    fn forward(&mut self, watcher: Watcher<'_>) -> Result<ControlFlow<()>> {
        let mut undoable = self.routine.undo.iter().rev().map(|x| x.0).peekable();
        for (number, step) in self.routine.steps.iter().enumerate() {
            let (work, was_torn) = (self.borrow(number)?, *self.torn);
            self.begun = number + 1;
            *self.torn |= undoable.next_if_eq(&number).is_none()
                && self.timetable.loans[number].changes_state;
            // SAFETY: the steps before it have succeeded.
            let outcome = unsafe { self.launch(step, work) }.inspect_err(|error| {
                // Indices are checked before anything is written.
                *self.torn &= was_torn || error.kind() != ErrorKind::OutOfBounds;
            });
            let result = self.frame.view(step.outputs[0], self.program, self.addresses);
            let flow = outcome.and_then(|()| watcher(step, result));
            if flow.map_err(|error| step.node.explain(&error, step.node.title()))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        self.borrow(self.timetable.loans.len() - 1)?;
        *self.torn = false;
        Ok(ControlFlow::Continue(()))
    }

    /// Puts back the slices of states that the steps so far have overwritten.
    fn undo(&mut self) -> Result<()> {
        for (number, (write, step)) in (self.routine.steps.len()..).zip(&self.routine.undo) {
            if *write < self.begun {
                let work = self.borrow(number)?;
                // SAFETY: it reads what the step before the write has kept.
                unsafe { self.launch(step, work) }?;
            }
        }
        Ok(())
    }
}

impl Context {
    /// Runs a function, with no allocation. On a GPU, it returns once the work is queued, though each
    /// check of indices or integer divisors waits for the work before it.
    ///
    /// Fails if there is no such function, if a placeholder that it needs is unbound, if the sizes
    /// disagree or put a slice out of bounds, or, naming the node, for such things as an index that is
    /// out of range. The states are then as they were, as they are after a panic in a custom op. Only a
    /// device or a disk that fails can leave them partly changed, and the error then says so.
    pub fn run(&mut self, function: &str) -> Result<Outputs<'_>> {
        let function = self.execute(function, &mut |_, _| Ok(ControlFlow::Continue(())))?;
        Ok(Outputs { context: self, function: function.expect("nothing stops it") })
    }

    /// Returns the function's number, or `None` if the watcher stopped the run.
    pub(crate) fn execute(&mut self, name: &str, watcher: Watcher<'_>) -> Result<Option<usize>> {
        let Context { program, pool, bound, set, frames, addresses, torn, .. } = self;
        *torn = false;
        let (program, code) = (&*program.0, &*program.0.code);
        let function = position(code.functions.iter().map(|x| &*x.name), "function", name)?;
        let (routine, timetable, frame) =
            (&code.functions[function], &program.arena.functions[function], &mut frames[function]);
        // The generator moves on only after a run that succeeds.
        #[cfg(feature = "train")]
        let mut generator = self.generator.clone();
        #[cfg(feature = "train")]
        if routine.draws {
            let child = generator.split();
            frame.draws = [child.seed(), child.stream()];
        }
        let mut go = || {
            frame.measure(routine, &code.leaves, bound, set)?;
            let iteration = pool.iteration()?;
            let mut run =
                Run { program, routine, timetable, frame, iteration, addresses, begun: 0, torn };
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

/// The results of a run. They lie in the context's arena until it is next used.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    pub(crate) context: &'a Context,
    pub(crate) function: usize,
}

impl<'a> Outputs<'a> {
    /// The packed elements of an output, on the program's device. Fails if the function has no output
    /// of this name, or if its elements are not `T`.
    pub fn get<T: Element>(&self, name: &str) -> Result<View<'a, T>> {
        let (context, program) = (self.context, &*self.context.program.0);
        let outputs = &program.code.functions[self.function].outputs;
        let place = outputs[position(outputs.iter().map(|x| &*x.0), "output", name)?].1;
        if place.dtype != T::DTYPE {
            bail!(DType, "the output {name:?} holds {}, not {}", place.dtype, T::DTYPE);
        }
        // SAFETY: the run wrote it and ended by borrowing it, and the context is not used while this lives.
        unsafe {
            kernel::readable(context.frames[self.function].view(place, program, &context.addresses))
        }
    }
}

impl fmt::Debug for Outputs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outputs = &self.context.program.0.code.functions[self.function].outputs;
        f.debug_list().entries(outputs.iter().map(|output| &output.0)).finish()
    }
}
