//! Repeating a tensor, or each of its elements.

use arrayvec::ArrayVec;
use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Shape, Size, Typed, operands};
use tensor_core::{AsView, Axis, Destination, MAX_RANK, Result, Tensor, bail};

use crate::backend::OpKernels;
use crate::sequence::{Sequence, sequence_methods};

/// Copies of `x`, side by side, with `counts` of them along the last axes. As in NumPy, `x` gains leading axes if
/// there are more counts than it has.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([2], &[1, 2])?;
/// assert_eq!(tensor_ops::tile(x, &[2])?.as_slice()?, [1, 2, 1, 2]);
/// assert_eq!(tensor_ops::repeat(x, 0, 2)?.as_slice()?, [1, 1, 2, 2]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if the result would have too many axes or elements.
pub fn tile<X: AsView>(x: X, counts: &[usize]) -> Result<Tensor<X::Elem>> {
    Eager::new(&Repeat::tiling(x.as_raw().shape().len(), counts)?, &[Input::of(&x)]).allocate()
}

/// [`tile`] into `to`.
///
/// # Errors
/// Fails as that does, or if `to` has another shape than the result.
pub fn tile_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    counts: &[usize],
    to: D,
) -> Result<D::Output> {
    Eager::new(&Repeat::tiling(x.as_raw().shape().len(), counts)?, &[Input::of(&x)]).write(to)
}

/// Each element of `x`, `count` times in a row along `axis`. PyTorch calls this `repeat_interleave`.
///
/// # Errors
/// Fails if there is no such axis, or if the result would have too many elements.
pub fn repeat<X: AsView>(x: X, axis: impl Axis, count: usize) -> Result<Tensor<X::Elem>> {
    Eager::new(&Repeat::along(x.as_raw().shape(), axis.number(), count)?, &[Input::of(&x)])
        .allocate()
}

/// [`repeat`] into `to`.
///
/// # Errors
/// Fails as that does, or if `to` has another shape than the result.
pub fn repeat_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    axis: impl Axis,
    count: usize,
    to: D,
) -> Result<D::Output> {
    Eager::new(&Repeat::along(x.as_raw().shape(), axis.number(), count)?, &[Input::of(&x)])
        .write(to)
}

/// The op behind [`tile`] and [`repeat`]. It is one copy, in which each axis is split in two.
#[derive(Clone, Debug, PartialEq)]
pub struct Repeat {
    counts: ArrayVec<usize, MAX_RANK>,
    tiles: bool,
}

impl Repeat {
    /// The op of [`tile`], for an operand of `rank` axes.
    ///
    /// # Errors
    /// Fails for more counts than a tensor has axes.
    pub fn tiling(rank: usize, counts: &[usize]) -> Result<Repeat> {
        if rank.max(counts.len()) > MAX_RANK {
            bail!(
                Shape,
                "tile: there are counts for {} axes, and the most is {MAX_RANK}",
                counts.len()
            );
        }
        let counts = (counts.len()..rank).map(|_| 1).chain(counts.iter().copied()).collect();
        Ok(Repeat { counts, tiles: true })
    }

    /// The op of [`repeat`], for an operand of `shape`.
    ///
    /// # Errors
    /// Fails if there is no such axis.
    pub fn along<S: Size>(shape: &[S], axis: i128, count: usize) -> Result<Repeat> {
        let axis = tensor_core::__private::axis_of("repeat", axis, shape)?;
        let counts =
            (0..shape.len().min(MAX_RANK)).map(|i| if i == axis { count } else { 1 }).collect();
        Ok(Repeat { counts, tiles: false })
    }

    /// The number of copies along each axis of the result.
    pub fn counts(&self) -> &[usize] {
        &self.counts
    }

    /// Whether the copies are of the whole axis, and not of each element.
    pub fn tiles(&self) -> bool {
        self.tiles
    }

    fn steps(
        &self,
        sequence: &mut Sequence<'_>,
        inputs: &[RawView<'_>],
        out: RawView<'_>,
    ) -> Result<()> {
        let [x] = operands(inputs)?;
        let added = (x.shape().len()..self.counts.len()).map(|_| (1, 0));
        let of_x = added.chain(x.shape().iter().copied().zip(x.strides().iter().copied()));
        let mut axes = ArrayVec::<_, { 2 * MAX_RANK }>::new();
        for (((size, from), &count), &to) in of_x.zip(&self.counts).zip(out.strides()) {
            let far = |by: usize| to.wrapping_mul(by as isize);
            axes.extend(match self.tiles {
                true => [(count, [far(size), 0]), (size, [to, from])],
                false => [(size, [far(count), from]), (count, [to, 0])],
            });
        }
        sequence.copy(&axes, x, out)
    }
}

// SAFETY: each pair of axes covers one axis of the output once, and stays within that of `x`.
unsafe impl Op for Repeat {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        if self.tiles { "tile" } else { "repeat" }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let ([x], counts) = (operands(inputs)?, self.counts());
        let Some(added) = counts.len().checked_sub(x.shape().len()) else {
            bail!(Shape, "the counts {counts:?} are too few for {:?}", x.shape());
        };
        let mut shape = Shape::join(&[&[1.into(); MAX_RANK][..added], x.shape()])?;
        for (size, &count) in shape.iter_mut().zip(counts) {
            match size.checked_mul(count.into()) {
                Some(repeated) => *size = repeated,
                None => bail!(
                    Overflow,
                    "{:?} overflows when it is repeated {counts:?} times",
                    x.shape()
                ),
            }
        }
        results.push(x.dtype(), &[&shape])
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    sequence_methods!();

    fn settings(&self) -> Vec<String> {
        vec![format!("counts {:?}", self.counts())]
    }
}
