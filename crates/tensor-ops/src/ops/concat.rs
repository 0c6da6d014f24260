//! Joining tensors along an axis.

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
    with_call(parts, axis.number(), |call| call.allocate())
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
    with_call(parts, axis.number(), |call| call.write(to))
}

fn with_call<R>(
    parts: &[impl AsView],
    axis: i128,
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
    // The shape rule refuses a call with no parts.
    let axis = inputs.first().map_or(Ok(0), |first| first.raw().layout().axis("concat", axis))?;
    finish(Eager::new(&Concat { axis }, inputs))
}

/// The op behind [`concat()`]. It takes any number of parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Concat {
    /// The axis that the parts are joined along.
    pub axis: usize,
}

// SAFETY: the sizes of the parts add up to that of the axis, so the copies cover the output.
unsafe impl Op for Concat {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "concat"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &[]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let (Some(&first), axis) = (inputs.first(), self.axis) else {
            bail!(InvalidArgument, "there are no parts");
        };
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
            let end = start + from.shape()[self.axis];
            // SAFETY: the slice has the part's type and shape, and lies in the exclusive output.
            unsafe { copy(from, part(out, &out.layout().slice(self.axis, start..end, 1)?)) }?;
            start = end;
        }
        Ok(())
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis)]
    }
}
