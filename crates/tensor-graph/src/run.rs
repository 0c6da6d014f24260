//! Running a function's steps in a context.

use std::collections::BTreeMap;
use std::fmt;

use tensor_core::__private::SendPtr;
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::{Destination, Element, Error, Result, View, bail};
use tensor_pool::Step as Lender;

use crate::Context;
use crate::arena::{Access, Loans};
use crate::dim::{Sizes, Symbol};
use crate::geometry::Located;
use crate::kernel::{self, Operands};
use crate::lower::{Leaf, Memory, Place, Routine, Step};
use crate::module::position;
use crate::node::MAX_INPUTS;
use crate::program::Inner;

pub(crate) type SetSizes = BTreeMap<&'static Symbol, Option<usize>>;

/// One function's numbers, for the sizes of its last run.
pub(crate) struct Frame {
    sizes: Sizes,
    /// One for each of the function's geometries, or none if they are not for `sizes`.
    located: Vec<Located>,
    /// The seed of the run's random draws, and the first of their streams.
    #[cfg(feature = "train")]
    draws: [u64; 2],
}

impl Frame {
    pub fn new(routine: &Routine) -> Frame {
        Frame {
            sizes: routine.symbols.clone(),
            located: Vec::with_capacity(routine.geometries.len()),
            #[cfg(feature = "train")]
            draws: [0; 2],
        }
    }

    /// Takes the sizes from the bindings, and checks all that depends on them.
    fn measure(
        &mut self,
        routine: &Routine,
        leaves: &[Leaf],
        bound: &[Option<Layout>],
        set: &SetSizes,
    ) -> Result<()> {
        if let Some(&leaf) = routine.placeholders.iter().find(|&&leaf| bound[leaf].is_none()) {
            bail!(Unwritten, "{} is not bound", leaves[leaf].node.title());
        }
        let given = |leaf: usize| bound[leaf].as_ref().map_or(&[][..], Layout::shape);
        let axes = |&leaf: &usize| {
            leaves[leaf]
                .node
                .ty
                .shape
                .iter()
                .zip(given(leaf))
                .map(move |(dim, &size)| (leaf, *dim, size))
        };
        let axes = || routine.placeholders.iter().flat_map(axes);
        for (symbol, size) in &mut self.sizes.0 {
            let shown =
                axes().find(|(_, dim, _)| dim.as_symbol() == Some(symbol)).map(|axis| axis.2);
            let Some(now) = shown.or_else(|| set[symbol]) else {
                bail!(
                    Unwritten,
                    "no placeholder gives the size of {}: use `set_size`",
                    symbol.name
                );
            };
            if std::mem::replace(size, now) != now {
                self.located.clear();
            }
        }
        let sizes = &self.sizes;
        if let Some((leaf, ..)) = axes().find(|&(_, dim, size)| sizes.of(dim) != size as i64) {
            let node = &leaves[leaf].node;
            bail!(
                Shape,
                "{} is {} and is bound to {:?}, but {sizes}",
                node.title(),
                node.ty,
                given(leaf)
            );
        }
        if let Some((_, problem)) = routine.limits.iter().find(|(dim, _)| sizes.of(*dim) < 0) {
            bail!(OutOfBounds, "{problem}, with {sizes}");
        }
        for (geometry, room) in &routine.geometries[self.located.len()..] {
            self.located.push(geometry.locate(sizes, *room)?);
        }
        Ok(())
    }

    #[inline]
    fn view<'a>(
        &'a self,
        place: Place,
        program: &'a Inner,
        addresses: &[SendPtr<u8>],
    ) -> RawView<'a> {
        let base = match place.memory {
            Memory::Buffer(buffer) => addresses[buffer].get(),
            Memory::Constant(slot) => program.constants[slot].parts().0.ptr(),
        };
        kernel::view(base, place.dtype, &self.located[place.geometry], &program.device)
    }

    /// # Safety
    /// The frame has been measured, the steps before this one have succeeded, and `addresses` has the
    /// buffers that the pool lent for it.
    unsafe fn run(
        &self,
        step: &Step,
        program: &Inner,
        addresses: &[SendPtr<u8>],
        work: Work<'_>,
    ) -> Result<()> {
        let view = |place: &Place| self.view(*place, program, addresses);
        #[cfg(feature = "train")]
        if let crate::node::Kind::Random { keeps, number } = step.node.kind {
            let mut generator = tensor_rand::Generator::with_stream(
                self.draws[0],
                self.draws[1].wrapping_add(number),
            );
            // SAFETY: the caller's promise, and the node's elements are bools.
            return generator
                .fill(unsafe { kernel::writable::<bool>(view(&step.outputs[0])) }, keeps)
                .map(drop);
        }
        let mut views =
            [view(&step.outputs[0]); MAX_INPUTS + tensor_ops::backend::Formula::MAX_OUTPUTS];
        views
            .iter_mut()
            .zip(step.inputs.iter().chain(&step.outputs))
            .for_each(|(to, place)| *to = view(place));
        let (inputs, rest) = views.split_at(step.inputs.len());
        let operands = Operands {
            inputs,
            outputs: &rest[..step.outputs.len()],
            packing: step.packing(&program.constants),
        };
        // SAFETY: the caller's promise. Each input is a constant, a binding, a state or an earlier
        // result, and `measure` found each place within its memory and each slice in bounds.
        unsafe { kernel::run(&step.node, operands, work, &self.sizes) }
    }
}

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
