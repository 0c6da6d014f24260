//! One value with a copy in each memory space that has asked for it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::MutexGuard;

use crate::backend::{Layout, RawView};
use crate::buffer::Buffer;
use crate::error::or_panic;
use crate::fork::{Lock, Process};
use crate::sealed::Sealed;
use crate::transfer::copy_elements;
use crate::{
    AnyTensor, Destination, Device, Element, NewShape, Result, Tensor, View, ViewMut, bail,
};

/// A value that several devices use. Each memory space gets a copy when it first asks, and the
/// tensor tracks which copies are current, so data moves only when it has to.
///
/// | Access | Transfers | Afterwards |
/// |---|---|---|
/// | [`read`](Self::read) | if this copy is stale | this copy is current too |
/// | [`read_write`](Self::read_write) | if this copy is stale | only this copy is current |
/// | [`write_only`](Self::write_only) | never | only this copy is current, once an op has written it |
///
/// All CPU devices share one copy, which the first to ask for it counts. A stale copy keeps its
/// memory until [`drop_copy`](Self::drop_copy). `clone` copies each current copy where it is, and
/// panics where [`try_clone`](Self::try_clone) fails.
///
/// ```
/// use tensor_core::{Device, SharedTensor, View};
///
/// let cpu = Device::cpu();
/// let mut shared = SharedTensor::<i32>::new([2])?;
/// assert!(shared.read(&cpu).is_err());
/// View::from_slice([2], &[1, 2])?.copy_into(shared.write_only(&cpu)?)?;
/// shared.read_write(&cpu)?.set([0], 7)?;
/// assert_eq!(shared.read(&cpu)?.to_vec()?, [7, 2]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct SharedTensor<T: Element> {
    layout: Layout,
    /// Each memory space has at most one copy. Through `&self` copies are only added and made current, so a
    /// view's memory is neither freed nor written while it lives.
    copies: Lock<Vec<Replica>>,
    element: PhantomData<T>,
}

#[derive(Debug)]
struct Replica {
    buffer: Buffer,
    /// A copy that is not current may be unwritten.
    current: bool,
}

fn position(copies: &[Replica], device: &Device) -> Option<usize> {
    copies.iter().position(|copy| copy.buffer.device().shares_memory_with(device))
}

fn make_only_current(copies: &mut [Replica], index: usize) {
    copies.iter_mut().enumerate().for_each(|(i, copy)| copy.current = i == index);
}

impl<T: Element> SharedTensor<T> {
    /// A tensor with no value and no memory yet.
    ///
    /// # Errors
    /// Fails if the size overflows.
    pub fn new(shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::contiguous(shape.as_ref())?;
        layout.bytes(T::DTYPE)?;
        Ok(SharedTensor { layout, copies: Lock::default(), element: PhantomData })
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Gives the same elements another shape, in every copy.
    ///
    /// # Errors
    /// Fails if it has another number of them.
    pub fn set_shape(&mut self, shape: impl NewShape) -> Result<()> {
        self.layout = self.layout.reshape_as_written(&shape.entries())?;
        Ok(())
    }

    /// Whether `device`'s memory has the value, so that reading it there transfers nothing.
    pub fn is_current_on(&self, device: &Device) -> bool {
        let copies = self.lock();
        position(&copies, device).is_some_and(|index| copies[index].current)
    }

    /// The devices that count the current copies: none before the first write.
    pub fn current_devices(&self) -> Vec<Device> {
        let copies = self.lock();
        copies.iter().filter(|copy| copy.current).map(|copy| copy.buffer.device().clone()).collect()
    }

    /// The value, on `device`.
    ///
    /// # Errors
    /// Fails if there is none yet, or if the copy there cannot be allocated or brought up to date;
    /// nothing has then changed.
    pub fn read<'a>(&'a self, device: &'a Device) -> Result<View<'a, T>> {
        let mut copies = self.lock();
        let index = self.refresh("read", &mut copies, device)?;
        // SAFETY: the copy is current, and only `&mut self` can write, free or outdate it.
        Ok(unsafe { View::new(copies[index].buffer.ptr().cast(), self.layout, device) })
    }

    /// The value, on `device`, to change in place. The other copies become stale at once.
    ///
    /// # Errors
    /// Fails as [`read`](Self::read) does.
    pub fn read_write<'a>(&'a mut self, device: &'a Device) -> Result<ViewMut<'a, T>> {
        let mut copies = self.lock();
        let index = self.refresh("read_write", &mut copies, device)?;
        make_only_current(&mut copies, index);
        // SAFETY: the copy is current and packed, and borrowed exclusively with `self`.
        Ok(unsafe { ViewMut::new(copies[index].buffer.ptr().cast(), self.layout, device) })
    }

    /// A destination on `device` for an op that replaces the value.
    ///
    /// Dropping it unused, or an op that refuses it, leaves the value as it was. If the op starts
    /// and then fails, this copy is stale; where it was the only current one, the value is gone.
    ///
    /// # Errors
    /// Fails if memory runs out.
    pub fn write_only<'a>(&'a mut self, device: &'a Device) -> Result<WriteOnly<'a, T>> {
        let copies = self.copies.get_mut();
        let index = position(copies, device).unwrap_or(copies.len());
        if index == copies.len() {
            let buffer = Buffer::new(device, self.layout.bytes(T::DTYPE)?)?;
            copies.push(Replica { buffer, current: false });
        }
        Ok(WriteOnly { copies, index, layout: &self.layout, device, element: PhantomData })
    }

    /// Frees the copy in `device`'s memory, if there is one.
    ///
    /// # Errors
    /// Fails if it is the only current copy.
    pub fn drop_copy(&mut self, device: &Device) -> Result<()> {
        let mut copies = self.lock();
        let Some(index) = position(&copies, device) else { return Ok(()) };
        if copies[index].current && copies.iter().filter(|copy| copy.current).count() == 1 {
            let (dtype, shape) = (T::DTYPE, self.shape());
            bail!(
                InvalidArgument,
                "drop_copy: {device} has the only current copy of {dtype} {shape:?}"
            );
        }
        copies.remove(index);
        Ok(())
    }

    /// Moves the value out as a tensor in `device`'s memory, with no copy if it is current there.
    /// This one is left with no value and no memory. A host copy stays on the CPU device that
    /// counts it.
    ///
    /// # Errors
    /// Fails as [`read`](Self::read) does.
    pub fn take(&mut self, device: &Device) -> Result<Tensor<T>> {
        let mut copies = self.lock();
        let index = self.refresh("take", &mut copies, device)?;
        let buffer = std::mem::take(&mut *copies).swap_remove(index).buffer;
        Ok(Tensor::typed(AnyTensor { buffer, layout: self.layout, dtype: T::DTYPE }))
    }

    /// A deep copy, with no transfer.
    ///
    /// # Errors
    /// Fails if a device runs out of memory.
    pub fn try_clone(&self) -> Result<Self> {
        let mut copies = Vec::new();
        for source in self.lock().iter().filter(|copy| copy.current) {
            let buffer = Buffer::new(source.buffer.device(), self.layout.bytes(T::DTYPE)?)?;
            // SAFETY: the source is current, and the new buffer is ours.
            unsafe { copy_elements(self.raw(&source.buffer), self.raw(&buffer)) }?;
            copies.push(Replica { buffer, current: true });
        }
        Ok(SharedTensor { copies: Lock::new(copies), ..*self })
    }

    /// Each change to the copies is whole before anything that could panic, so poison means nothing.
    fn lock(&self) -> MutexGuard<'_, Vec<Replica>> {
        self.copies.lock()
    }

    fn raw<'a>(&'a self, buffer: &'a Buffer) -> RawView<'a> {
        RawView::new(buffer.ptr(), T::DTYPE, &self.layout, buffer.device())
    }

    /// Makes the copy in `device`'s memory current, and says which it is.
    fn refresh(&self, op: &str, copies: &mut Vec<Replica>, device: &Device) -> Result<usize> {
        let found = position(copies, device);
        if let Some(index) = found.filter(|&index| copies[index].current) {
            return Ok(index);
        }
        // The host's copy is the better source, since one from another device may cross twice.
        let current = copies.iter().filter(|copy| copy.current).map(|copy| &copy.buffer);
        let Some(source) = current.min_by_key(|buffer| buffer.device().as_cpu().is_none()) else {
            let forked = Process::current().is_child();
            let fork = if forked { ", or another thread was using it at the fork" } else { "" };
            bail!(
                Unwritten,
                "{op}: the shared {} {:?} has no value: it has had no write, or its last one failed{fork}",
                T::DTYPE,
                self.shape()
            );
        };
        // SAFETY: the source is current. No view of a stale or new copy exists.
        let update = |to: &Buffer| unsafe { copy_elements(self.raw(source), self.raw(to)) };
        if let Some(index) = found {
            update(&copies[index].buffer)?;
            copies[index].current = true;
            return Ok(index);
        }
        let buffer = Buffer::new(device, self.layout.bytes(T::DTYPE)?)?;
        update(&buffer)?;
        copies.push(Replica { buffer, current: true });
        Ok(copies.len() - 1)
    }
}

/// Takes over the tensor's memory as the one current copy.
impl<T: Element> From<Tensor<T>> for SharedTensor<T> {
    fn from(tensor: Tensor<T>) -> Self {
        let AnyTensor { buffer, layout, .. } = tensor.into();
        let copies = Lock::new(vec![Replica { buffer, current: true }]);
        SharedTensor { layout, copies, element: PhantomData }
    }
}

impl<T: Element> Clone for SharedTensor<T> {
    #[track_caller]
    fn clone(&self) -> Self {
        or_panic(self.try_clone())
    }
}

impl<T: Element> fmt::Debug for SharedTensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shared {} {:?}, current on {:?}", T::DTYPE, self.shape(), self.current_devices())
    }
}

/// A [`Destination`] that replaces a [`SharedTensor`]'s value. It cannot be read.
#[derive(Debug)]
#[must_use = "nothing is written until an op takes it"]
pub struct WriteOnly<'a, T: Element> {
    copies: &'a mut [Replica],
    index: usize,
    layout: &'a Layout,
    device: &'a Device,
    element: PhantomData<T>,
}

impl<T: Element> Sealed for WriteOnly<'_, T> {}
impl<T: Element> Destination for WriteOnly<'_, T> {
    type Elem = T;
    type Output = ();

    fn target(&self) -> RawView<'_> {
        RawView::new(self.copies[self.index].buffer.ptr(), T::DTYPE, self.layout, self.device)
    }

    unsafe fn write_with(self, kernel: impl FnOnce(RawView<'_>) -> Result<()>) -> Result<()> {
        // A kernel that fails or panics leaves a mix of two values.
        self.copies[self.index].current = false;
        kernel(self.target())?;
        make_only_current(self.copies, self.index);
        Ok(())
    }
}
