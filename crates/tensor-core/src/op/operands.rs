//! An op's operands as its shape rule sees them, and the checks that many rules share.

use super::size::Size;
use crate::backend::RawView;
use crate::{DType, Result, bail};

/// An operand's element type and shape, without its elements.
pub trait Typed: Copy {
    /// The type of its sizes.
    type Size: Size;

    /// The element type.
    fn dtype(&self) -> DType;

    /// The size of each axis.
    fn shape(&self) -> &[Self::Size];

    /// The size of one axis.
    ///
    /// # Errors
    /// Fails if there is no such axis.
    #[inline]
    fn size(&self, axis: usize) -> Result<Self::Size> {
        match self.shape().get(axis) {
            Some(&size) => Ok(size),
            None => bail!(OutOfBounds, "shape {:?} has no axis {axis}", self.shape()),
        }
    }
}

impl Typed for RawView<'_> {
    type Size = usize;

    #[inline]
    fn dtype(&self) -> DType {
        RawView::dtype(*self)
    }

    #[inline]
    fn shape(&self) -> &[usize] {
        RawView::shape(*self)
    }
}

/// The operands as an array, so that a pattern can name them: `let [x, indices] = operands(inputs)?`.
///
/// # Errors
/// Fails unless there are `N`.
#[inline]
pub fn operands<T: Copy, const N: usize>(inputs: &[T]) -> Result<[T; N]> {
    match inputs.try_into() {
        Ok(all) => Ok(all),
        Err(_) => bail!(InvalidArgument, "it takes {N} operands, not {}", inputs.len()),
    }
}

/// Gives `dtype` back.
///
/// # Errors
/// Fails unless it is a float type.
#[inline]
pub fn floats(dtype: DType) -> Result<DType> {
    if !dtype.is_float() {
        bail!(DType, "the elements are {dtype}, and must be floats");
    }
    Ok(dtype)
}

/// Gives `dtype` back.
///
/// # Errors
/// Fails if it is bool.
#[inline]
pub fn numbers(dtype: DType) -> Result<DType> {
    if dtype == DType::Bool {
        bail!(DType, "the elements are bool, and must be numbers");
    }
    Ok(dtype)
}

/// The element type that `first` and all the `others` share.
///
/// # Errors
/// Fails if one of them has another.
#[inline]
pub fn same_type<T: Typed>(first: T, others: &[T]) -> Result<DType> {
    let dtype = first.dtype();
    if let Some(other) = others.iter().find(|other| other.dtype() != dtype) {
        bail!(DType, "the operands are {dtype} and {}, and must have one type", other.dtype());
    }
    Ok(dtype)
}
