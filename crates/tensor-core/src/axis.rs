//! Naming one axis, from the front or from the end.

use std::fmt;

use crate::{Result, bail};

/// The number of an axis: a `usize`, `isize`, `i32` or `i64`. The first axis is 0, and a negative number
/// counts from the end, so the last axis is -1.
///
/// ```
/// # use tensor_core::View;
/// let matrix = View::from_slice([2, 3], &[0, 1, 2, 3, 4, 5])?;
/// assert_eq!(matrix.select(-1, 2)?, matrix.select(1, 2)?);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name one axis",
    note = "write a usize, isize, i32 or i64, such as `0` for the first axis or `-1` for the last"
)]
pub trait Axis: Copy {
    /// The number as the caller wrote it, in a type that holds all four exactly.
    #[doc(hidden)]
    fn number(self) -> i128;
}

macro_rules! axis {
    ($($integer:ty),+) => {$(
        impl Axis for $integer {
            #[inline]
            fn number(self) -> i128 {
                self as i128
            }
        }
    )+};
}

axis!(usize, isize, i32, i64);

/// The place of `axis` among `rank` axes, counted from the front, if it is one of them.
#[inline]
pub fn axis_among(axis: i128, rank: usize) -> Option<usize> {
    let place = if axis < 0 { axis + rank as i128 } else { axis };
    (0..rank as i128).contains(&place).then_some(place as usize)
}

/// The place of `axis` in `shape`, counted from the front.
///
/// # Errors
/// Fails, naming `op`, if the shape has no such axis.
#[inline]
pub fn axis_of<S: fmt::Debug>(op: &str, axis: i128, shape: &[S]) -> Result<usize> {
    axis_among(axis, shape.len()).map_or_else(|| missing(op, axis, &shape), Ok)
}

#[cold]
fn missing(op: &str, axis: i128, shape: &dyn fmt::Debug) -> Result<usize> {
    bail!(OutOfBounds, "{op}: shape {shape:?} has no axis {axis}")
}
