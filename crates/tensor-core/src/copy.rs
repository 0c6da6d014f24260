//! Copies within a memory space, and transfers between two.

use crate::backend::{Layout, RawView};
use crate::error::Bytes;
use crate::{AnyTensor, AsView, Destination, Device, Element, Result, Tensor, View, ViewMut, bail};

/// Broadcasts and converts `from` into `to`, within one memory space.
///
/// # Safety
/// `from` is written, and stays unchanged for the call.
pub(crate) unsafe fn copy<D: Destination>(op: &str, from: RawView<'_>, to: D) -> Result<D::Output> {
    let target = to.target();
    target.device().check_operand(op, "the source", from.device())?;
    let wide = from.layout().broadcast_to(op, target.shape())?;
    // SAFETY: the caller's promise; a destination is exclusive, and `carry` writes all of it.
    unsafe { to.write_with(|to| carry(from.with_layout(&wide), to)) }
}

/// # Safety
/// As for [`copy`], and the element types are the same.
pub(crate) unsafe fn transfer<D: Destination>(from: RawView<'_>, to: D) -> Result<D::Output> {
    let shape = to.target().shape();
    if from.shape() != shape {
        bail!(Shape, "transfer: the source is {:?} and the destination {shape:?}", from.shape());
    }
    // SAFETY: the caller's promise; a destination is exclusive, and `carry` writes all of it.
    unsafe { to.write_with(|to| carry(from, to)) }
}

/// Writes every element of `to`, wherever the two are.
///
/// # Safety
/// As for [`Backend::copy`](crate::backend::Backend::copy), but the shape may be empty, and the two
/// may be in different memory spaces if their element types are the same.
pub(crate) unsafe fn carry(from: RawView<'_>, to: RawView<'_>) -> Result<()> {
    let (source, target) = (from.device(), to.device());
    if to.layout().is_empty() {
        return Ok(());
    }
    if source.shares_memory_with(target) {
        // SAFETY: the caller's promise.
        return unsafe { target.memory().copy(from, to) };
    }
    // SAFETY: the caller's promise. Each buffer is written by one step before the next reads it.
    unsafe {
        let stage = |device| AnyTensor::unwritten(device, to.dtype(), to.shape());
        let packed_source = (!from.layout().is_contiguous()).then(|| stage(source)).transpose()?;
        let packed_target = (!to.layout().is_contiguous()).then(|| stage(target)).transpose()?;
        if let Some(packed) = &packed_source {
            carry(from, packed.as_raw())?;
        }
        let start = packed_source.as_ref().map_or(from, AnyTensor::as_raw).ptr();
        let end = packed_target.as_ref().map_or(to, AnyTensor::as_raw).ptr();
        let bytes = to.layout().bytes(to.dtype())?;
        if source.as_cpu().is_some() {
            target.memory().upload(start, end, bytes)?;
        } else if target.as_cpu().is_some() {
            source.memory().download(start, end, bytes)?;
        } else if !target.memory().receive(source, start, end, bytes)? {
            let relay = stage(Device::host())?;
            source.memory().download(start, relay.buffer.ptr(), bytes)?;
            target.memory().upload(relay.buffer.ptr(), end, bytes)?;
        }
        Device::count_transfer(source, target, bytes);
        packed_target.map_or(Ok(()), |packed| carry(packed.as_raw(), to))
    }
}

/// The device that does the host's part of a copy to or from `device`.
fn host_for(device: &Device) -> &Device {
    if device.as_cpu().is_some() { device } else { Device::host() }
}

pub(crate) fn to_vec<T: Element>(from: View<'_, T>) -> Result<Vec<T>> {
    let layout = Layout::contiguous(from.shape())?;
    let bytes = Bytes(layout.bytes(T::DTYPE)?);
    let mut elements = Vec::<T>::new();
    if elements.try_reserve_exact(layout.len()).is_err() {
        bail!(OutOfMemory, "to_vec: out of memory on the host: asked for {bytes}");
    }
    let to = RawView::new(elements.as_mut_ptr().cast(), T::DTYPE, &layout, host_for(from.device));
    // SAFETY: a view is written, and `carry` writes the whole of the new capacity.
    unsafe {
        carry(from.as_raw(), to)?;
        elements.set_len(layout.len());
    }
    Ok(elements)
}

fn element<'a, T: Element>(op: &str, view: View<'a, T>, index: &[usize]) -> Result<View<'a, T>> {
    Ok(view.moved((Layout::SCALAR, view.layout.offset(op, index)?)))
}

pub(crate) fn get<T: Element>(from: View<'_, T>, index: &[usize]) -> Result<T> {
    let from = element("get", from, index)?;
    if from.device.as_cpu().is_some() {
        // SAFETY: the index is in bounds, and the element is on the host.
        return Ok(unsafe { from.ptr.read() });
    }
    let mut value = [T::default()];
    from.transfer_into(ViewMut::from_slice([], &mut value)?)?;
    Ok(value[0])
}

pub(crate) fn set<T: Element>(to: ViewMut<'_, T>, index: &[usize], value: T) -> Result<()> {
    let to = element("set", to.into_view(), index)?;
    // SAFETY: the index is in bounds, and the element was borrowed exclusively.
    unsafe {
        if to.device.as_cpu().is_some() {
            to.ptr.write(value);
            return Ok(());
        }
        carry(View::from_slice([], &[value])?.as_raw(), to.as_raw())
    }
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
