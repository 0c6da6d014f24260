//! The sizes and layouts that one run gives a function.

use std::collections::BTreeMap;

use tensor_core::__private::SendPtr;
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{Condition, MAX_RESULTS};
use tensor_core::{Error, ErrorKind, Result, bail};

use crate::compile::{Code, Compiled, Leaf, Memory, Place, Routine, Step};
use crate::ir::{
    Launch, Located, MAX_INPUTS, Sizes, Stream, Symbol, raw_view, with_distinct_names,
};
use crate::passes::preconditions::{Placeholder, Preconditions};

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
    /// One for each of the function's regions, or none if they are not for `sizes`.
    located: Vec<Located>,
    /// Where the run's random draws come from.
    pub stream: Stream,
}

impl Frame {
    pub fn new(routine: &Routine) -> Frame {
        Frame {
            sizes: Sizes(Vec::with_capacity(routine.preconditions.symbols.len())),
            next: Sizes(Vec::with_capacity(routine.preconditions.symbols.len())),
            located: Vec::with_capacity(routine.regions.len()),
            stream: Stream::default(),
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
        let Preconditions { placeholders, symbols, conditions } = &routine.preconditions;
        if let Some(&Placeholder { leaf, .. }) =
            placeholders.iter().find(|x| x.required && bound[x.leaf].is_none())
        {
            bail!(Unwritten, "{} is not bound", leaves[leaf].node.title());
        }
        let given = |leaf: usize| bound[leaf].as_ref().map_or(&[][..], Layout::shape);
        let axes = |&Placeholder { leaf, .. }: &Placeholder| {
            let shape = &leaves[leaf].node.ty().shape;
            shape.iter().zip(given(leaf)).map(move |(dim, &size)| (leaf, dim, size))
        };
        let axes = || placeholders.iter().flat_map(axes);
        let misfit = |leaf: usize, why: String| {
            let (node, given) = (&leaves[leaf].node, given(leaf));
            let message =
                format!("{} is {} and is bound to {given:?}, but {why}", node.title(), node.ty());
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
        for Condition { small, large, kind, problem, .. } in conditions {
            if sizes.of(small) > sizes.of(large) && sizes.covers(small) && sizes.covers(large) {
                return Err(Error::new(*kind, format!("{problem}, with {sizes}")));
            }
        }
        for region in &routine.regions[self.located.len()..] {
            self.located.push(region.geometry.locate(sizes, region.room)?);
        }
        Ok(())
    }

    /// The elements at `place`, given the address of each buffer.
    #[inline]
    pub fn view<'a>(
        &'a self,
        place: Place,
        program: &'a Compiled,
        addresses: &[SendPtr<u8>],
    ) -> RawView<'a> {
        let base = match place.memory {
            Memory::Buffer(buffer) => addresses[buffer].get(),
            Memory::Constant(slot) => program.constants[slot].raw().ptr(),
        };
        raw_view(base, place.dtype, &self.located[place.region], &program.device)
    }

    /// Calls `then` with the step's operands and destinations in this run.
    #[inline]
    pub fn with_launch<R>(
        &self,
        step: &Step,
        program: &Compiled,
        addresses: &[SendPtr<u8>],
        work: Work<'_>,
        then: impl FnOnce(&Launch<'_>) -> R,
    ) -> R {
        let view = |place: &Place| self.view(*place, program, addresses);
        let mut views = [view(&step.outputs[0]); MAX_INPUTS + MAX_RESULTS];
        views.iter_mut().zip(step.places()).for_each(|(to, place)| *to = view(place));
        let (inputs, rest) = views.split_at(step.inputs.len());
        then(&Launch {
            inputs,
            outputs: &rest[..step.outputs.len()],
            work,
            packing: step.packed.and_then(|slot| program.constants[slot].packing()),
            sizes: &self.sizes,
            stream: self.stream,
        })
    }
}
