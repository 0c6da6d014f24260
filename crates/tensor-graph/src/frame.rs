//! The sizes and layouts that one run gives a function, and running a step with them.

use std::collections::BTreeMap;

use tensor_core::__private::SendPtr;
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::{Error, ErrorKind, Result, bail};

use crate::dim::{Sizes, Symbol, with_distinct_names};
use crate::geometry::Located;
use crate::kernel::{self, Operands};
use crate::lower::{Code, Leaf, Memory, Place, Routine, Step};
use crate::node::MAX_INPUTS;
use crate::preconditions::{Limit, Preconditions};
use crate::program::Inner;

pub(crate) type SetSizes = BTreeMap<Symbol, Option<usize>>;

/// An empty entry for each symbol of a program, so that setting its size allocates nothing.
pub(crate) fn no_sizes(code: &Code) -> SetSizes {
    let symbols = code.functions.iter().flat_map(|function| function.preconditions.symbols.keys());
    symbols.map(|&symbol| (symbol, None)).collect()
}

/// One function's numbers, for the sizes of its last run.
pub(crate) struct Frame {
    sizes: Sizes,
    /// Where `measure` works out the next sizes.
    next: Sizes,
    /// One for each of the function's geometries, or none if they are not for `sizes`.
    located: Vec<Located>,
    /// The seed of the run's random draws, and the first of their streams.
    #[cfg(feature = "train")]
    pub draws: [u64; 2],
}

impl Frame {
    pub fn new(routine: &Routine) -> Frame {
        Frame {
            sizes: Sizes(Vec::with_capacity(routine.preconditions.symbols.len())),
            next: Sizes(Vec::with_capacity(routine.preconditions.symbols.len())),
            located: Vec::with_capacity(routine.geometries.len()),
            #[cfg(feature = "train")]
            draws: [0; 2],
        }
    }

    /// Takes the sizes from the bindings, and checks all that depends on them.
    pub fn measure(
        &mut self,
        routine: &Routine,
        leaves: &[Leaf],
        bound: &[Option<Layout>],
        set: &SetSizes,
    ) -> Result<()> {
        let mut attempt = || self.try_measure(routine, leaves, bound, set);
        let symbols = routine.preconditions.symbols.keys().copied();
        attempt().or_else(|_| with_distinct_names(symbols, attempt))
    }

    fn try_measure(
        &mut self,
        routine: &Routine,
        leaves: &[Leaf],
        bound: &[Option<Layout>],
        set: &SetSizes,
    ) -> Result<()> {
        let Preconditions { placeholders, symbols, limits } = &routine.preconditions;
        let is_missing = |&&(leaf, required): &&(usize, bool)| required && bound[leaf].is_none();
        if let Some(&(leaf, _)) = placeholders.iter().find(is_missing) {
            bail!(Unwritten, "{} is not bound", leaves[leaf].node.title());
        }
        let given = |leaf: usize| bound[leaf].as_ref().map_or(&[][..], Layout::shape);
        let axes = |&(leaf, _): &(usize, bool)| {
            let shape = &leaves[leaf].node.ty.shape;
            shape.iter().zip(given(leaf)).map(move |(dim, &size)| (leaf, dim, size))
        };
        let axes = || placeholders.iter().flat_map(axes);
        let misfit = |leaf: usize, why: String| {
            let (node, given) = (&leaves[leaf].node, given(leaf));
            let message =
                format!("{} is {} and is bound to {given:?}, but {why}", node.title(), node.ty);
            Error::new(ErrorKind::Shape, message)
        };
        let next = &mut self.next;
        next.0.clear();
        for &symbol in symbols.keys() {
            let shown = axes().find(|(_, dim, _)| dim.as_symbol() == Some(symbol));
            let size = shown.map(|(_, _, size)| size).or_else(|| set[&symbol]);
            next.0.extend(size.map(|size| (symbol, size)));
        }
        if next.0.len() < symbols.len() {
            next.solve(axes()).map_err(|(leaf, why)| misfit(leaf, why))?;
            let is_unknown =
                |&(&symbol, &required): &(_, &bool)| required && next.get(symbol).is_none();
            if let Some((symbol, _)) = symbols.iter().find(is_unknown) {
                bail!(Unwritten, "no placeholder gives the size of {symbol}: use `set_size`");
            }
        }
        if self.sizes != *next {
            self.located.clear();
            std::mem::swap(&mut self.sizes, next);
        }
        let sizes = &self.sizes;
        if let Some((leaf, ..)) =
            axes().find(|&(_, dim, size)| sizes.of(dim) != size as i64 && sizes.covers(dim))
        {
            return Err(misfit(leaf, sizes.to_string()));
        }
        for Limit { size, allowed, kind, problem } in limits {
            if !allowed.contains(&sizes.of(size)) && sizes.covers(size) {
                return Err(Error::new(*kind, format!("{problem}, with {sizes}")));
            }
        }
        for (geometry, room) in &routine.geometries[self.located.len()..] {
            self.located.push(geometry.locate(sizes, *room)?);
        }
        Ok(())
    }

    #[inline]
    pub fn view<'a>(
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
    pub unsafe fn run(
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
