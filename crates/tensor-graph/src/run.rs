//! Running a function's steps in a context.

use std::fmt;

use tensor_core::__private::SendPtr;
use tensor_core::backend::Work;
use tensor_core::{Destination, Element, Error, Result, View, bail};
use tensor_pool::Step as Lender;

use crate::Context;
use crate::arena::{Access, Loans};
use crate::kernel;
use crate::lower::Step;
use crate::module::position;
use crate::program::Inner;

/// Borrows a step's buffers, and notes where they are.
fn borrow<'a>(
    lender: &Lender<'_>,
    loans: &Loans,
    program: &'a Inner,
    addresses: &mut [SendPtr<u8>],
) -> Result<Work<'a>> {
    for &(buffer, access) in &loans.buffers {
        let handle = program.arena.buffers[buffer];
        addresses[buffer] = SendPtr::new(match access {
            Access::Read => lender.read(handle)?.as_ptr().cast_mut(),
            Access::Update => lender.update(handle)?.as_mut_ptr(),
            // SAFETY: the step is about to write the elements, and no later one runs unless it does.
            // The bytes beyond them are never read as elements.
            Access::Write => unsafe { lender.write(handle)?.write_with(|_| Ok(())) }?.as_mut_ptr(),
        });
    }
    let (ptr, bytes) = match loans.work {
        Some(handle) => (lender.write(handle)?.target().ptr(), handle.shape()[0]),
        None => (std::ptr::null_mut(), 0),
    };
    // SAFETY: the pool lends these bytes to this step alone.
    Ok(unsafe { Work::lent(&program.device, ptr, bytes) })
}

impl Context {
    /// Runs a function, with no allocation. On a GPU, it returns once the work is queued, though each
    /// check of indices or integer divisors waits for the work before it.
    ///
    /// Fails before it changes anything if there is no such function, if a placeholder that it needs
    /// is unbound, or if the sizes disagree or put a slice out of bounds. Otherwise an error names the
    /// node, such as for an index that is out of range, and says so if a state may have changed.
    pub fn run(&mut self, function: &str) -> Result<Outputs<'_>> {
        let function = self.execute(function, &mut |_| Ok(()))?;
        Ok(Outputs { context: self, function })
    }

    /// Calls `after` when each step is done, and returns the function's number.
    pub(crate) fn execute(
        &mut self,
        name: &str,
        after: &mut dyn FnMut(&Step) -> Result<()>,
    ) -> Result<usize> {
        let Context { program, pool, bound, set, frames, addresses, changed, .. } = self;
        *changed = false;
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
            let mut iteration = pool.iteration()?;
            for (number, loans) in timetable.loans.iter().enumerate() {
                let work =
                    borrow(&iteration.step(timetable.start + number)?, loans, program, addresses)?;
                let Some(step) = routine.steps.get(number) else { break };
                *changed |= loans.changes_state;
                // SAFETY: the frame is measured, and the buffers are borrowed.
                let outcome =
                    unsafe { frame.run(step, program, addresses, work) }.and_then(|()| after(step));
                outcome.map_err(|error| step.node.explain(&error, step.node.title()))?;
            }
            Ok(())
        };
        go().map_err(|error: Error| {
            let warning =
                if *changed { "; the run may have changed some states already" } else { "" };
            error.reworded(format!("run {name:?}: {error}{warning}"))
        })?;
        #[cfg(feature = "train")]
        self.generator.clone_from(&generator);
        Ok(function)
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
