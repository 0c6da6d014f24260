//! Copying a tensor or view: to another layout, element type or device, or into a `Vec`.

use crate::backend::{Layout, RawView};
use crate::error::Bytes;
use crate::transfer::copy_elements;
use crate::{AnyTensor, AsView, Destination, Device, Element, Result, Tensor, Uninit};
use crate::{View, ViewMut, bail};

macro_rules! copies {
    () => {
        /// The elements in row-major order; from a device that is not a CPU, by a transfer.
        ///
        /// # Errors
        /// Fails if memory runs out, or the transfer fails.
        pub fn to_vec(&self) -> Result<Vec<T>> {
            to_vec(self.view())
        }

        /// A packed copy on the same device.
        ///
        /// # Errors
        /// Fails if the device is out of memory.
        pub fn to_tensor(&self) -> Result<Tensor<T>> {
            self.convert()
        }

        /// A packed copy on `device`, by a transfer if that is another memory space.
        ///
        /// # Errors
        /// Fails if memory runs out, or the transfer fails.
        pub fn to_device(&self, device: &Device) -> Result<Tensor<T>> {
            self.transfer_into(Uninit::new(device, self.shape())?)
        }

        /// A packed copy on the same device, with each element [cast](Element::cast) to `U`.
        ///
        /// # Errors
        /// Fails if the device is out of memory.
        pub fn convert<U: Element>(&self) -> Result<Tensor<U>> {
            self.convert_into(Uninit::new(self.device(), self.shape())?)
        }

        /// Copies the elements, broadcast to the destination's shape.
        ///
        /// # Errors
        /// Fails if they do not broadcast, or if the destination is in another memory space.
        pub fn copy_into<D: Destination<Elem = T>>(&self, to: D) -> Result<D::Output> {
            // SAFETY: `self` is written, and borrowed for the call.
            unsafe { copy("copy", self.as_raw(), to) }
        }

        /// As [`copy_into`](Self::copy_into), [casting](Element::cast) to the destination's type.
        ///
        /// # Errors
        /// Fails as [`copy_into`](Self::copy_into) does.
        pub fn convert_into<D: Destination>(&self, to: D) -> Result<D::Output> {
            // SAFETY: `self` is written, and borrowed for the call.
            unsafe { copy("convert", self.as_raw(), to) }
        }

        /// Copies the elements to a destination of the same shape on any device. Across memory
        /// spaces, a side that is not contiguous goes through a counted buffer on its device.
        ///
        /// # Errors
        /// Fails if the shapes differ, there is no room for that buffer, or the transfer fails.
        pub fn transfer_into<D: Destination<Elem = T>>(&self, to: D) -> Result<D::Output> {
            // SAFETY: `self` is written, borrowed for the call, and of the destination's type.
            unsafe { transfer(self.as_raw(), to) }
        }
    };
}

impl<T: Element> Tensor<T> {
    copies!();
}

impl<T: Element> View<'_, T> {
    copies!();
}

impl<T: Element> ViewMut<'_, T> {
    copies!();
}

impl AnyTensor {
    /// A new tensor with each element [cast](Element::cast) to `T`.
    ///
    /// # Errors
    /// Fails if the device is out of memory.
    pub fn convert<T: Element>(&self) -> Result<Tensor<T>> {
        // SAFETY: the tensor is written, and borrowed for the call.
        unsafe { copy("convert", self.as_raw(), Uninit::new(self.device(), self.shape())?) }
    }
}

/// Broadcasts and converts `from` into `to`, within one memory space.
///
/// # Safety
/// `from` is written, and stays unchanged for the call.
unsafe fn copy<D: Destination>(op: &str, from: RawView<'_>, to: D) -> Result<D::Output> {
    let target = to.target();
    target.device().check_operand(op, "the source", from.device())?;
    let wide = from.layout().broadcast_to(op, target.shape())?;
    // SAFETY: the checks gave both sides one shape and one memory space. A destination is exclusive, so
    // it is apart from the written source, and `copy_elements` writes all of it.
    unsafe { to.write_with(|to| copy_elements(from.with_layout(&wide), to)) }
}

/// Copies `from` into `to`, which has the same shape, in any memory space.
///
/// # Safety
/// `from` is written, stays unchanged for the call, and has the destination's element type.
unsafe fn transfer<D: Destination>(from: RawView<'_>, to: D) -> Result<D::Output> {
    let shape = to.target().shape();
    if from.shape() != shape {
        bail!(Shape, "transfer: the source is {:?} and the destination {shape:?}", from.shape());
    }
    // SAFETY: both sides have one shape and one element type. A destination is exclusive, so it is apart
    // from the written source, and `copy_elements` writes all of it.
    unsafe { to.write_with(|to| copy_elements(from, to)) }
}

/// The device that does the host's part of a copy to or from `device`.
fn host_for(device: &Device) -> &Device {
    if device.as_cpu().is_some() { device } else { Device::host() }
}

fn to_vec<T: Element>(from: View<'_, T>) -> Result<Vec<T>> {
    let layout = Layout::contiguous(from.shape())?;
    let bytes = Bytes(layout.bytes(T::DTYPE)?);
    let mut elements = Vec::<T>::new();
    if elements.try_reserve_exact(layout.len()).is_err() {
        bail!(OutOfMemory, "to_vec: out of memory on the host: asked for {bytes}");
    }
    let to = RawView::new(elements.as_mut_ptr().cast(), T::DTYPE, &layout, host_for(from.device));
    // SAFETY: a view is written, and `copy_elements` writes the whole of the new capacity.
    unsafe {
        copy_elements(from.as_raw(), to)?;
        elements.set_len(layout.len());
    }
    Ok(elements)
}

/// `view` if it is on the host, and otherwise a view of a transferred copy, which `copy` keeps.
pub(crate) fn on_host<'a, T: Element>(
    view: View<'a, T>,
    copy: &'a mut Option<Tensor<T>>,
) -> Result<View<'a, T>> {
    if view.device().as_cpu().is_some() {
        return Ok(view);
    }
    Ok(copy.insert(view.to_device(Device::host())?).view())
}
