//! Reductions of a formula, whose kernels are generated.

use std::ptr::null_mut;

use tensor_core::backend::{RawView, Work};
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Axes, Param, Recipe, Source, type_name};
use tensor_cuda::Cuda;

use super::chunk::lanes;
use super::reduce::{KERNELS, Pass, header};
use super::team::MOST_THREADS;
use super::{find, sources};
use crate::backend::{CudaKernel, Formula, MapReduceArgs, Numbering};

/// A formula with its constants left out, and the header of the reduction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reducing(Formula, &'static str);

impl Reducing {
    /// The recipe for reducing `formula`, which has one output.
    pub fn new(formula: &Formula, reduction: crate::backend::Reduction) -> Reducing {
        Reducing(formula.split_constants().0, header(reduction))
    }
}

impl Recipe for Reducing {
    const KERNELS: &'static [&'static str] = &KERNELS;

    fn source(&self) -> Source {
        let Reducing(formula, header) = self;
        let term = formula.dtype(formula.outputs()[0]);
        let [element, term] =
            [if term == DType::Bool { DType::U8 } else { term }, term].map(type_name);
        let function = formula.with_cuda(|function| function.text());
        let text = format!(
            "#define ELEMENT {element}\n#define TERM {term}\n#include \"computed.cuh\"\n{function}#include \"{header}\"\n"
        );
        Source::generated("map_reduce", text, sources::headers)
    }
}

/// A [`Pass`] as `reduce.cuh` extends it, with the `Terms` of `computed.cuh`.
#[repr(C)]
struct WithTerms {
    pass: Pass,
    inputs: [*mut u8; Formula::MAX_INPUTS],
    constants: [u64; Formula::MAX_TERMS + 1],
    places: Axes<{ Formula::MAX_INPUTS }>,
    steps: [isize; Formula::MAX_INPUTS],
    bundled: u32,
}

// SAFETY: the struct is `repr(C)` and holds only numbers, addresses and other parameters.
unsafe impl Param for WithTerms {}

impl CudaKernel for MapReduceArgs<'_> {
    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        let op = self.reduction.name();
        if self.formula.divisors().next().is_some() {
            find::prepare(cuda, op)?;
        }
        cuda.prepare_generated(op, &Reducing::new(self.formula, self.reduction))?;
        Ok(Numbering::new(self.inputs)?.reduction(self).partial_bytes())
    }

    unsafe fn run(&self, cuda: &Cuda, work: Work<'_>) -> Result<()> {
        let (op, numbering) = (self.reduction.name(), Numbering::new(self.inputs)?);
        let (args, places) = (numbering.reduction(self), &numbering.places);
        let (recipe, lanes) = (Reducing::new(self.formula, self.reduction), lanes(args.x.dtype()));
        let extend = |pass: Pass| {
            let steps = places.offsets(pass.x.lane_step as usize);
            let can_bundle = |(i, x): (usize, &RawView<'_>)| {
                let whole =
                    places.axes()[1..].iter().all(|(_, strides)| strides[i] % lanes as isize == 0);
                let aligned = x.ptr().addr().is_multiple_of(lanes * x.dtype().size());
                u32::from(pass.x.is_aligned() && steps[i] == 1 && whole && aligned) << i
            };
            WithTerms {
                inputs: std::array::from_fn(|i| self.inputs.get(i).map_or(null_mut(), |x| x.ptr())),
                constants: self.formula.split_constants().1,
                places: Axes::of(places),
                bundled: self.inputs.iter().enumerate().map(can_bundle).sum(),
                steps,
                pass,
            }
        };
        // SAFETY: the recipe's kernels are those of `reduce.cuh` with `computed.cuh`, which take the extended
        // pass. The numbering leads from each element of the pass to one of every input.
        unsafe {
            args.launch(work, MOST_THREADS / 2, extend, |kernel, grid, call| {
                cuda.launch_generated(op, &recipe, kernel, grid, [call])
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_have_the_same_constants() {
        let (inputs, constants) = (Formula::MAX_INPUTS, Formula::MAX_TERMS + 1);
        assert!(
            include_str!("computed.cuh")
                .contains(&format!("MAX_INPUTS = {inputs}, MAX_CONSTANTS = {constants};"))
        );
    }
}
