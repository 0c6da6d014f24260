//! Joining tensors along an axis.

use tensor_core::__private::{axis_among, axis_of};
use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Size, Typed, operands, same_type};
use tensor_core::{AsView, Axis, Destination, Result, Tensor, bail};

use crate::backend::OpKernels;
use crate::parts::{copy, part};

/// The parts one after another along `axis`.
///
/// ```
/// # use tensor_core::View;
/// let (a, b) = (View::from_slice([2, 1], &[1, 4])?, View::from_slice([2, 2], &[2, 3, 5, 6])?);
/// assert_eq!(tensor_ops::concat(&[a, b], 1)?.as_slice()?, [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if there are none, if there is no such axis, or if they differ in another.
pub fn concat<X: AsView>(parts: &[X], axis: impl Axis) -> Result<Tensor<X::Elem>> {
    with_call(parts, axis.number(), false, |call| call.allocate())
}

/// [`concat()`] into `to`.
///
/// # Errors
/// Fails as [`concat()`] does, or if `to` has another shape than the result.
pub fn concat_into<D: Destination>(
    parts: &[impl AsView<Elem = D::Elem>],
    axis: impl Axis,
    to: D,
) -> Result<D::Output> {
    with_call(parts, axis.number(), false, |call| call.write(to))
}

/// The parts side by side along a new axis, which is `axis` of the result. So -1 puts it last.
///
/// ```
/// # use tensor_core::View;
/// let (a, b) = (View::from_slice([2], &[1, 3])?, View::from_slice([2], &[2, 4])?);
/// assert_eq!(tensor_ops::stack(&[a, b], -1)?.as_slice()?, [1, 2, 3, 4]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if there are none, if their shapes differ, or if the result would have no such axis.
pub fn stack<X: AsView>(parts: &[X], axis: impl Axis) -> Result<Tensor<X::Elem>> {
    with_call(parts, axis.number(), true, |call| call.allocate())
}

/// [`stack`] into `to`.
///
/// # Errors
/// Fails as [`stack`] does, or if `to` has another shape than the result.
pub fn stack_into<D: Destination>(
    parts: &[impl AsView<Elem = D::Elem>],
    axis: impl Axis,
    to: D,
) -> Result<D::Output> {
    with_call(parts, axis.number(), true, |call| call.write(to))
}

fn with_call<R>(
    parts: &[impl AsView],
    axis: i128,
    stacks: bool,
    finish: impl FnOnce(Eager<'_, Concat>) -> Result<R>,
) -> Result<R> {
    /// The most parts that are listed without the heap.
    const FEW: usize = 16;
    let (few, many): ([_; FEW], Vec<_>);
    let inputs = if (1..=FEW).contains(&parts.len()) {
        few = std::array::from_fn(|i| Input::of(parts.get(i).unwrap_or(&parts[0])));
        &few[..parts.len()]
    } else {
        many = parts.iter().map(Input::of).collect();
        &many
    };
    let first = inputs.first().map(|first| first.raw().shape());
    finish(Eager::new(&Concat::new(first, axis, stacks)?, inputs))
}

/// The op behind [`concat()`] and [`stack`]. It takes any number of parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Concat {
    /// The axis of the result that the parts are joined along.
    pub axis: usize,
    /// Whether the parts lack that axis.
    pub stacks: bool,
}

impl Concat {
    /// The op for parts of which the `first` has this shape. The shape rule refuses a call with none.
    ///
    /// # Errors
    /// Fails if the result would have no such axis.
    pub fn new<S: Size>(first: Option<&[S]>, axis: i128, stacks: bool) -> Result<Concat> {
        let axis = match first {
            None => 0,
            Some(shape) if !stacks => axis_of("concat", axis, shape)?,
            Some(shape) => match axis_among(axis, shape.len() + 1) {
                Some(axis) => axis,
                None => bail!(OutOfBounds, "stack: cannot put axis {axis} into {shape:?}"),
            },
        };
        Ok(Concat { axis, stacks })
    }
}

// SAFETY: the sizes of the parts add up to that of the axis, so the copies cover the output.
unsafe impl Op for Concat {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        if self.stacks { "stack" } else { "concat" }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &[]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let (Some(&first), axis) = (inputs.first(), self.axis) else {
            bail!(InvalidArgument, "there are no parts");
        };
        if self.stacks {
            let (shape, count) = (first.shape(), inputs.len().into());
            if let Some(index) = inputs.iter().position(|other| other.shape() != shape) {
                let other = inputs[index].shape();
                bail!(
                    Shape,
                    "part 0 is {shape:?} and part {index} is {other:?}, and they must have one shape"
                );
            }
            let Some((before, after)) = shape.split_at_checked(axis) else {
                bail!(OutOfBounds, "cannot put axis {axis} into {shape:?}");
            };
            return results.push(same_type(first, inputs)?, &[before, &[count], after]);
        }
        first.size(axis)?;
        let (shape, mut total) = (first.shape(), T::Size::from(0));
        let (before, after) = (&shape[..axis], &shape[axis + 1..]);
        for (index, other) in inputs.iter().map(T::shape).enumerate() {
            if other.len() != shape.len() || !other.starts_with(before) || !other.ends_with(after) {
                bail!(
                    Shape,
                    "part 0 is {shape:?} and part {index} is {other:?}, and only axis {axis} may differ"
                );
            }
            match total.checked_add(other[axis]) {
                Some(more) => total = more,
                None => bail!(Overflow, "the sizes of axis {axis} overflow at part {index}"),
            }
        }
        results.push(same_type(first, inputs)?, &[before, &[total], after])
    }

    fn work_bytes(&self, _: &Self::Kernels, _: &[RawView<'_>], _: &[RawView<'_>]) -> Result<usize> {
        Ok(0)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn launch(
        &self,
        _: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        _: Work<'_>,
    ) -> Result<()> {
        let ([out], mut start) = (operands(outputs)?, 0);
        for &from in inputs {
            let end = start + if self.stacks { 1 } else { from.shape()[self.axis] };
            let slice = match self.stacks {
                true => out.layout().select(self.axis, start)?,
                false => out.layout().slice(self.axis, start..end, 1)?,
            };
            // SAFETY: the slice has the part's type and shape, and lies in the exclusive output.
            unsafe { copy(from, part(out, &slice)) }?;
            start = end;
        }
        Ok(())
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis)]
    }
}
