//! Formulas, in one launch and with no work memory. Kernels interpret them, so neither a new
//! formula nor a new constant compiles anything.

use tensor_core::__private::Walk;
use tensor_core::backend::{RawView, Work};
use tensor_core::{MAX_RANK, Result};
use tensor_cuda::__private::{Elements, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use super::find;
use super::sources::{headers, only_kernel};
use super::steps::{Steps, steps, word};
use crate::backend::{CudaKernel, Formula, MapArgs};

/// By the bytes of a lane.
pub(super) static SOURCES: [Source; 3] = [
    Source::with_headers("map_2.cu", include_str!("map_2.cu"), headers),
    Source::with_headers("map_4.cu", include_str!("map_4.cu"), headers),
    Source::with_headers("map_8.cu", include_str!("map_8.cu"), headers),
];

/// What a thread takes of the widest operand.
const PACK_BYTES: usize = 16;
const VIEWS: usize = Formula::MAX_OUTPUTS + Formula::MAX_INPUTS;

// These two mirror the structs of their names in `map.cuh`.

#[derive(Clone, Copy)]
#[repr(C)]
struct Operand {
    elements: Elements,
    strides: [isize; MAX_RANK],
    slot: u32,
    /// Whether a full pack's elements are neighbours, and aligned to their size together.
    bundled: u32,
}

#[repr(C)]
struct Map {
    inputs: [Operand; Formula::MAX_INPUTS],
    outputs: [Operand; Formula::MAX_OUTPUTS],
    steps: Steps,
    /// The fastest axis first. No pack crosses the end of that one.
    sizes: [usize; MAX_RANK],
    packs: usize,
    packs_in_row: usize,
    /// Along a row, the distance from one pack to the next, and from one lane to the next.
    pitch: usize,
    gap: usize,
    rank: u32,
    /// How many inputs, from the first, are bundled and as wide as a lane: they are packs already.
    direct_count: u32,
    input_count: u32,
    output_count: u32,
}

// SAFETY: `repr(C)` of scalars and parameters.
unsafe impl Param for Map {}

fn kernel(word: usize) -> (&'static Source, &'static str) {
    let source = &SOURCES[word.ilog2() as usize - 1];
    (source, only_kernel(source))
}

impl CudaKernel for MapArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        SOURCES.iter().collect()
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let formula = self.formula;
        if formula.divisors().next().is_some() {
            find::prepare(cuda, formula.name())?;
        }
        let (source, name) = kernel(word(formula));
        cuda.prepare(formula.name(), source, name).map(|()| 0)
    }

    unsafe fn run(&self, cuda: &Cuda, _: Work<'_>) -> Result<()> {
        let MapArgs { formula, inputs, outputs } = *self;
        let mut strides = [&[0; MAX_RANK][..]; VIEWS];
        strides.iter_mut().zip(outputs.iter().chain(inputs)).for_each(|(to, x)| *to = x.strides());
        let walk = Walk::unordered(outputs[0].shape(), strides);
        let (axes, word) = (walk.axes(), word(formula));
        let (len, lanes) = (axes[0].0, PACK_BYTES / word);
        let packs_in_row = len.div_ceil(lanes);

        let can_bundle = |index: usize, view: RawView<'_>| {
            axes[0].1[index] == 1
                && view.ptr().addr().is_multiple_of(lanes * view.dtype().size())
                && axes[1..].iter().all(|(_, strides)| strides[index] % lanes as isize == 0)
        };
        // If the result goes an element at a time, it is neighbouring threads that take neighbours.
        let adjacent = can_bundle(0, outputs[0]);
        let operand = |index: usize, view: RawView<'_>, slot: usize| Operand {
            elements: Elements::of(view),
            strides: std::array::from_fn(|axis| axes.get(axis).map_or(0, |axis| axis.1[index])),
            slot: slot as u32,
            bundled: (adjacent && can_bundle(index, view)).into(),
        };

        let (steps, slots) = steps(formula);
        let unused = Operand { elements: Elements::NONE, strides: [0; _], slot: 0, bundled: 0 };
        let mut map = Map {
            inputs: [unused; _],
            outputs: [unused; _],
            steps,
            sizes: std::array::from_fn(|axis| axes.get(axis).map_or(1, |axis| axis.0)),
            packs: walk.count() / len * packs_in_row,
            packs_in_row,
            pitch: if adjacent { lanes } else { 1 },
            gap: if adjacent { 1 } else { packs_in_row },
            rank: axes.len() as u32,
            direct_count: 0,
            input_count: inputs.len() as u32,
            output_count: outputs.len() as u32,
        };
        for (i, (&view, &place)) in outputs.iter().zip(formula.outputs()).enumerate() {
            map.outputs[i] = operand(i, view, slots[usize::from(place)].into());
        }
        for (i, &view) in inputs.iter().enumerate() {
            map.inputs[i] = operand(outputs.len() + i, view, i);
            if map.inputs[i].bundled == 1 && view.dtype().size() == word {
                map.inputs.swap(i, map.direct_count as usize);
                map.direct_count += 1;
            }
        }
        let (source, name) = kernel(word);
        // SAFETY: a `Map` is the kernel's one parameter, and its sizes and strides walk this call's
        // views. Only an operand that `can_bundle` found aligned is read in packs.
        unsafe { cuda.launch(formula.name(), source, name, blocks_for(map.packs), [&map]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_have_the_same_constants() {
        let source = concat!(include_str!("map.cuh"), include_str!("pack.cuh"));
        for (name, value) in [
            ("MAX_TERMS", Formula::MAX_TERMS),
            ("MAX_INPUTS", Formula::MAX_INPUTS),
            ("MAX_OUTPUTS", Formula::MAX_OUTPUTS),
            ("PACK_BYTES", PACK_BYTES),
        ] {
            assert!(source.contains(&format!("int {name} = {value};")), "{name}");
        }
    }
}
