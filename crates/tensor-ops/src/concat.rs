//! Joining tensors along an axis.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, DType, Destination, Result, Tensor, bail};

use crate::eager::{Eager, Input};
use crate::op::Op;
use crate::operands::{copy, joined, part, same_type};

const OP: &str = "concat";

/// The parts one after another along `axis`. Fails if there are none, if there is no such axis, or if
/// they differ in another.
///
/// ```
/// # use tensor_core::View;
/// let (a, b) = (View::from_slice([2, 1], &[1, 4])?, View::from_slice([2, 2], &[2, 3, 5, 6])?);
/// assert_eq!(tensor_ops::concat(&[a, b], 1)?.as_slice()?, [1, 2, 3, 4, 5, 6]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn concat<X: AsView>(parts: &[X], axis: usize) -> Result<Tensor<X::Elem>> {
    with_call(parts, axis, |call| call.allocate())
}

/// [`concat()`] into `to`. Fails as that does, or if `to` has another shape than the result.
pub fn concat_into<D: Destination>(
    parts: &[impl AsView<Elem = D::Elem>],
    axis: usize,
    to: D,
) -> Result<D::Output> {
    with_call(parts, axis, |call| call.write(to))
}

fn with_call<R>(parts: &[impl AsView], axis: usize, finish: impl FnOnce(Eager<'_>) -> R) -> R {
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
    finish(Eager::new(Op::Concat { axis }, inputs))
}

pub(crate) fn result(axis: usize, parts: &[RawView<'_>]) -> Result<(DType, Layout)> {
    let Some(first) = parts.first() else {
        bail!(InvalidArgument, "{OP}: there are no parts");
    };
    first.layout().size(OP, axis)?;
    let (first, mut total) = (first.shape(), 0usize);
    let (before, after) = (&first[..axis], &first[axis + 1..]);
    for (index, shape) in parts.iter().map(|part| part.shape()).enumerate() {
        if shape.len() != first.len() || !shape.starts_with(before) || !shape.ends_with(after) {
            bail!(
                Shape,
                "{OP}: part 0 is {first:?} and part {index} is {shape:?}, and only axis {axis} may differ"
            );
        }
        match total.checked_add(shape[axis]) {
            Some(more) => total = more,
            None => bail!(Overflow, "{OP}: the sizes of axis {axis} overflow at part {index}"),
        }
    }
    Ok((same_type(OP, parts)?, joined(OP, &[before, &[total], after])?))
}

/// # Safety
/// As for [`Op::run`].
pub(crate) unsafe fn copy_parts(
    axis: usize,
    parts: &[RawView<'_>],
    out: RawView<'_>,
) -> Result<()> {
    let mut start = 0;
    for &from in parts {
        let end = start + from.shape()[axis];
        // SAFETY: the caller's promise, and the slice has the part's shape.
        unsafe { copy(from, part(out, &out.layout().slice(axis, start..end, 1)?)) }?;
        start = end;
    }
    Ok(())
}
