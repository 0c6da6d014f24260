//! Conversions to and from `ndarray`.

use ndarray::{Array, ArrayBase, ArrayView, ArrayViewMut, Axis, Dimension};
use ndarray::{RawData, ShapeBuilder, StrideShape};

use crate::{Device, Element, Error, Result, Tensor, View, ViewMut, bail};

/// The same elements on [`Device::cpu`], which does not count them. Fails above 8 axes.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        // SAFETY: the array borrows these elements of the host for `'a`.
        unsafe {
            View::from_raw_parts(Device::host(), array.as_ptr(), array.shape(), array.strides())
        }
    }
}

/// The same elements on [`Device::cpu`], which does not count them. Fails above 8 axes.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a, T> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let ptr = array.as_mut_ptr();
        // SAFETY: the array, which ends here, borrows these distinct elements exclusively for `'a`.
        unsafe { ViewMut::from_raw_parts(Device::host(), ptr, array.shape(), array.strides()) }
    }
}

/// The same elements. Fails if they are not on the host, or if `D` has another number of axes.
impl<'a, T: Element, D: Dimension> TryFrom<View<'a, T>> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(view: View<'a, T>) -> Result<Self> {
        let (shape, lowest) = ascending(view)?;
        // SAFETY: they reach the view's elements, which are borrowed for `'a`.
        Ok(turned(unsafe { ArrayView::from_shape_ptr(shape, lowest) }, view.strides()))
    }
}

/// The same elements. Fails if they are not on the host, if `D` has another number of axes, or if
/// [`ViewMut::from_raw_parts`] was given axes that interleave, which `ndarray` does not allow.
impl<'a, T: Element, D: Dimension> TryFrom<ViewMut<'a, T>> for ArrayViewMut<'a, T, D> {
    type Error = Error;

    fn try_from(view: ViewMut<'a, T>) -> Result<Self> {
        let view = view.into_view();
        super::check_disjoint("ndarray", &view.layout)?;
        let (shape, lowest) = ascending(view)?;
        // SAFETY: they reach the view's elements, which were borrowed exclusively for `'a`.
        Ok(turned(unsafe { ArrayViewMut::from_shape_ptr(shape, lowest) }, view.strides()))
    }
}

/// As [`Tensor::into_vec`], with the shape. Fails where that does, or if `D` has another number of
/// axes.
impl<T: Element, D: Dimension> TryFrom<Tensor<T>> for Array<T, D> {
    type Error = Error;

    fn try_from(tensor: Tensor<T>) -> Result<Self> {
        let shape: D = dimension(tensor.shape())?;
        Ok(Array::from_shape_vec(shape, tensor.into_vec()?).expect("a tensor fills its shape"))
    }
}

/// [`Tensor::from_ndarray`] on [`Device::cpu`].
impl<T: Element, D: Dimension> TryFrom<Array<T, D>> for Tensor<T> {
    type Error = Error;

    fn try_from(array: Array<T, D>) -> Result<Self> {
        Tensor::from_ndarray(Device::host(), array)
    }
}

impl<T: Element> Tensor<T> {
    /// Moves `array` to `device`. A CPU device takes over its memory, as in [`Tensor::from_vec`],
    /// if it is in row-major order and no part has been sliced away; otherwise it is copied.
    ///
    /// # Errors
    /// Fails above 8 axes, if the device is out of memory, or if the transfer fails.
    pub fn from_ndarray<D: Dimension>(device: &Device, array: Array<T, D>) -> Result<Self> {
        if !array.is_standard_layout() {
            return View::try_from(array.view())?.to_device(device);
        }
        let (shape, len) = (array.shape().to_vec(), array.len());
        let (elements, start) = array.into_raw_vec_and_offset();
        if elements.len() == len {
            return Tensor::from_vec(device, shape, elements);
        }
        Tensor::from_slice(device, shape, &elements[start.unwrap_or(0)..][..len])
    }
}

fn dimension<D: Dimension>(shape: &[usize]) -> Result<D> {
    if let Some(rank) = D::NDIM.filter(|&rank| rank != shape.len()) {
        bail!(
            Shape,
            "ndarray: {shape:?} has {} axes, and the array's type has {rank}",
            shape.len()
        );
    }
    let mut dimension = D::zeros(shape.len());
    shape.iter().enumerate().for_each(|(axis, &size)| dimension[axis] = size);
    Ok(dimension)
}

/// The view with every axis running upwards from its lowest address, since `ndarray` takes no
/// negative stride from outside. It also follows strides that mean nothing here, so those are zero.
fn ascending<T: Element, D: Dimension>(view: View<'_, T>) -> Result<(StrideShape<D>, *mut T)> {
    view.check_host("ndarray")?;
    let shape: D = dimension(view.shape())?;
    if view.is_empty() {
        return Ok((shape.into(), std::ptr::dangling_mut()));
    }
    let (mut strides, mut lowest) = (D::zeros(view.rank()), view.ptr);
    for (axis, &stride) in view.strides().iter().enumerate().filter(|&(axis, _)| shape[axis] > 1) {
        strides[axis] = stride.unsigned_abs();
        lowest = lowest.wrapping_offset(stride.min(0) * (shape[axis] - 1) as isize);
    }
    Ok((shape.strides(strides), lowest))
}

/// Reverses again the axes that [`ascending`] did.
fn turned<S: RawData, D: Dimension>(
    mut array: ArrayBase<S, D>,
    strides: &[isize],
) -> ArrayBase<S, D> {
    for axis in (0..strides.len()).filter(|&axis| strides[axis] < 0) {
        array.invert_axis(Axis(axis));
    }
    array
}
