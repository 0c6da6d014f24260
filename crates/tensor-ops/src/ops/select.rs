//! The elements, or the places, where a mask is true. The size of the result depends on the elements, so these
//! ops are eager only.

use tensor_core::{AsView, Destination, Element, Result, Tensor, Uninit, View};

use super::concat::stack;
use super::elementwise::{div, not, remainder};
use super::gather::gather;
use super::reduce::sum;
use super::sort::argsort;
use crate::cpu::compact;

/// The index of each element that is true, or is a number other than zero, in row-major order. The result is
/// `[count, rank]`, as from NumPy's `argwhere` and PyTorch's `nonzero`. On a GPU it waits to read the count.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([2, 2], &[0, 7, 7, 0])?;
/// assert_eq!(tensor_ops::nonzero(x)?.as_slice()?, [0, 1, 1, 0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// It can fail [as any op can](crate#errors).
pub fn nonzero(x: impl AsView) -> Result<Tensor<i64>> {
    let mask = x.as_view().convert();
    mask.and_then(|mask| places(&mask)).map_err(|error| error.within("nonzero"))
}

/// The elements of `x` where `mask` is true, in row-major order and along one axis. The mask broadcasts to `x`.
/// On a GPU it waits to read the count.
///
/// ```
/// # use tensor_core::View;
/// use tensor_ops::{gt, masked_select};
///
/// let x = View::from_slice([2, 2], &[5, -1, -2, 6])?;
/// assert_eq!(masked_select(x, gt(x, 0)?)?.as_slice()?, [5, 6]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if the mask does not broadcast to `x`, or [as any op can](crate#errors).
pub fn masked_select<X: AsView>(x: X, mask: impl AsView<Elem = bool>) -> Result<Tensor<X::Elem>> {
    let (x, mask) = (x.as_view(), mask.as_view());
    x.device().check_operand("masked_select", "the mask", mask.device())?;
    mask.as_raw().layout().broadcast_to("masked_select", x.shape())?;
    elements(x, mask.broadcast_to(x.shape())?).map_err(|error| error.within("masked_select"))
}

fn count(mask: View<'_, bool>) -> Result<usize> {
    Ok(sum(mask, ..)?.get([])? as usize)
}

/// The row-major positions of the `count` true elements, on any device.
fn positions(mask: View<'_, bool>, count: usize) -> Result<Tensor<i64>> {
    argsort(not(mask)?.reshape([mask.len()])?, 0)?.slice(0, ..count)?.to_tensor()
}

fn places(mask: &Tensor<bool>) -> Result<Tensor<i64>> {
    let (count, shape) = (count(mask.view())?, mask.shape());
    let is_empty = count == 0 || shape.is_empty();
    if is_empty || mask.device().as_cpu().is_some() {
        let to = Uninit::new(mask.device(), [count, shape.len()])?;
        // SAFETY: the result has a packed row for each true element, and is on the host unless it is empty.
        return unsafe {
            to.write_with(|out| match is_empty {
                true => Ok(()),
                false => mask.as_slice().map(|all| compact::places(all, shape, out)),
            })
        };
    }
    let positions = positions(mask.view(), count)?;
    let column = |(&size, &stride): (&usize, &isize)| {
        remainder(div(&positions, stride as i64)?, size as i64)
    };
    stack(&shape.iter().zip(mask.strides()).map(column).collect::<Result<Vec<_>>>()?, 1)
}

fn elements<T: Element>(x: View<'_, T>, mask: View<'_, bool>) -> Result<Tensor<T>> {
    let count = count(mask)?;
    if x.device().as_cpu().is_none() {
        return gather(x.to_tensor()?.reshape([x.len()])?, 0, positions(mask, count)?);
    }
    // SAFETY: both operands are on the host and have one shape, and the result has room for each true element.
    unsafe {
        Uninit::new(x.device(), [count])?.write_with(|out| {
            compact::elements(x.as_raw(), mask.as_raw(), out);
            Ok(())
        })
    }
}
