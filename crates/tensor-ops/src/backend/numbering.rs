//! Numbers for the elements of a formula's result, which a reduction walks as if they were addresses.

use std::ptr::null_mut;

use tensor_core::__private::Walk;
use tensor_core::backend::{Layout, RawView};
use tensor_core::{MAX_RANK, Result};

use super::formula::Formula;
use super::kernel::{MapReduceArgs, ReduceArgs};

/// Axes that must stay apart are padded to a multiple of this, so that rows still start at whole vectors.
const PADDING: usize = 8;

/// The numbers follow the order in memory of the largest input. Two axes continue one another in the numbers
/// only if they do so in every input, so evenly spaced numbers are evenly spaced in every input too.
pub(crate) struct Numbering {
    /// The inputs' shape, with the strides of the numbers.
    layout: Layout,
    /// From a number to its place in each input.
    pub(crate) places: Walk<{ Formula::MAX_INPUTS }>,
}

impl Numbering {
    /// Fails only if the padded numbers overflow.
    pub(crate) fn new(inputs: &[RawView<'_>]) -> Result<Numbering> {
        let (shape, rank) = (inputs[0].shape(), inputs[0].shape().len());
        let distinct = |x: &&RawView<'_>| -> usize {
            shape
                .iter()
                .zip(x.strides())
                .filter(|(_, stride)| **stride != 0)
                .map(|(size, _)| size)
                .product()
        };
        let lead = inputs.iter().rev().max_by_key(distinct).unwrap_or(&inputs[0]).strides();
        // The slowest axis comes first, and a broadcast one counts as that.
        let mut order: [usize; MAX_RANK] = std::array::from_fn(|axis| axis);
        let order = &mut order[..rank];
        order.sort_unstable_by_key(|&axis| {
            (shape[axis] > 1, !lead[axis].unsigned_abs().wrapping_sub(1), axis)
        });

        let (mut padded, mut in_inputs) = ([1; MAX_RANK], [[0; MAX_RANK]; Formula::MAX_INPUTS]);
        for (place, &axis) in order.iter().enumerate() {
            let size = shape[axis].max(1);
            let stays_apart = place > 0
                && shape[order[place - 1]] > 1
                && inputs.iter().any(|x| {
                    x.strides()[axis].wrapping_mul(size as isize) != x.strides()[order[place - 1]]
                });
            padded[place] = if stays_apart { (size + 1).next_multiple_of(PADDING) } else { size };
            in_inputs.iter_mut().zip(inputs).for_each(|(to, x)| to[place] = x.strides()[axis]);
        }
        let (numbers, mut strides) = (Layout::contiguous(&padded[..rank])?, [0; MAX_RANK]);
        order.iter().zip(numbers.strides()).for_each(|(&axis, &stride)| strides[axis] = stride);
        Ok(Numbering {
            layout: Layout::strided(shape, &strides[..rank])?,
            places: Walk::new(numbers.shape(), in_inputs.each_ref().map(|strides| &strides[..])),
        })
    }

    /// The reduction of the numbered elements. Its `x` has no address, and its offsets are numbers.
    pub(crate) fn reduction<'a>(&'a self, args: &MapReduceArgs<'a>) -> ReduceArgs<'a> {
        let MapReduceArgs { formula, reduction, axes, out, .. } = *args;
        let dtype = formula.dtype(formula.outputs()[0]);
        let x = RawView::new(null_mut(), dtype, &self.layout, out.device());
        ReduceArgs { x, reduction, axes, out }
    }
}
