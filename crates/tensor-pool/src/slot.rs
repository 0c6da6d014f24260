//! What a pool knows of one tensor's value, and lending it as views.

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tensor_core::__private::{SendPtr, Witness};
use tensor_core::{Device, Element, Error, Result, UninitView, View, ViewMut, bail};

use crate::handle::Window;
use crate::requests::Request;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Save,
    Fetch,
}

/// Where one tensor's value is now.
///
/// The flags are atomic because a destination may be written on another thread. The borrow that it
/// holds orders that write with everything else.
pub(crate) struct Slot {
    /// The tensor's place. It is null while the tensor is offloaded, or is external and unbound.
    pub address: SendPtr<u8>,
    /// Whether that place holds its value.
    pub loaded: AtomicBool,
    /// Whether the swap space holds its value.
    pub saved: AtomicBool,
    /// The direction of the transfer that the swap thread has for it, if there is one.
    pub moving: Option<Direction>,
    /// Why it could not be brought back.
    pub failure: Option<Error>,
    pub read_only: bool,
    /// Twice the pool's `lendings` when the tensor was last lent, plus one if that loan was exclusive.
    pub lent: AtomicU64,
}

impl Slot {
    pub fn new(address: *mut u8) -> Slot {
        let (loaded, saved, moving, failure, read_only, lent) = Default::default();
        Slot { address: SendPtr::new(address), loaded, saved, moving, failure, read_only, lent }
    }

    pub fn has_place(&self) -> bool {
        !self.address.get().is_null()
    }

    /// Gives up its place, and what that held.
    pub fn vacate(&mut self) {
        (self.address, self.failure) = (SendPtr::new(ptr::null_mut()), None);
        *self.loaded.get_mut() = false;
    }

    /// Whether its place holds the only copy of its value.
    pub fn is_dirty(&self) -> bool {
        self.loaded.load(Relaxed) && !self.saved.load(Relaxed)
    }
}

impl Witness for Slot {
    fn set_written(&self, written: bool) {
        self.saved.store(false, Relaxed);
        self.loaded.store(written, Relaxed);
    }
}

/// How a tensor is asked for.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Update,
    Write,
}

impl Access {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Access::Read => "read",
            Access::Update => "update",
            Access::Write => "write",
        }
    }
}

/// A window of a tensor that has been found fit for one kind of access.
pub(crate) struct Loan<'a, 'w> {
    slot: &'a Slot,
    device: &'a Device,
    window: &'w Window,
    /// Whether the window covers the tensor, so that writing it gives the tensor a value.
    whole: bool,
}

impl<'a, 'w> Loan<'a, 'w> {
    /// Checks that the access would see the tensor's own value.
    ///
    /// # Safety
    /// The slot, the request and the window are one tensor's, which has a place on `device`. If the
    /// loan is used, then for `'a` nothing else writes that place, nor reads it unless this only reads.
    pub unsafe fn new(
        slot: &'a Slot,
        device: &'a Device,
        request: &Request,
        window: &'w Window,
        access: Access,
    ) -> Result<Self> {
        let (op, name) = (access.name(), &request.name);
        if access != Access::Read {
            window.check_writable(op, name)?;
            if slot.read_only {
                bail!(InvalidArgument, "{op}: {name:?} is bound read-only: use `bind_mut`");
            }
        }
        let whole = window.layout.len() == request.layout.len();
        if (access != Access::Write || !whole) && !slot.loaded.load(Relaxed) {
            match (&slot.failure, slot.saved.load(Relaxed)) {
                (Some(why), true) => {
                    return Err(
                        why.within(format_args!("{op}: {name:?} could not be brought back"))
                    );
                }
                (None, true) => bail!(
                    Unwritten,
                    "{op}: {name:?} is offloaded, and this step was not said to read it"
                ),
                _ => bail!(
                    Unwritten,
                    "{op}: {name:?} has no value: it has had no write of all of it, or its last one failed"
                ),
            }
        }
        Ok(Loan { slot, device, window, whole })
    }

    fn first<T>(&self) -> *mut T {
        self.slot.address.get().cast::<T>().wrapping_offset(self.window.offset)
    }

    /// The first byte. Unless the loan is to read, that is from now on the only place of a value.
    pub fn address(self, access: Access) -> *mut u8 {
        if access != Access::Read {
            self.slot.set_written(true);
        }
        self.first()
    }

    /// # Safety
    /// `T` is the tensor's type, and the loan is to read.
    pub unsafe fn view<T: Element>(self) -> Result<View<'a, T>> {
        let layout = &self.window.layout;
        // SAFETY: `Loan::new` found that the tensor has a value, and its caller that nothing writes it for `'a`.
        // A handle's window reaches only elements of its tensor.
        unsafe { View::from_raw_parts(self.device, self.first(), layout.shape(), layout.strides()) }
    }

    /// # Safety
    /// `T` is the tensor's type, and the loan is to update.
    pub unsafe fn view_mut<T: Element>(self) -> Result<ViewMut<'a, T>> {
        let layout = &self.window.layout;
        self.slot.saved.store(false, Relaxed);
        // SAFETY: `Loan::new` found that the tensor has a value and that the window repeats no element, and
        // its caller that nothing else uses the tensor for `'a`.
        unsafe {
            ViewMut::from_raw_parts(self.device, self.first(), layout.shape(), layout.strides())
        }
    }

    /// # Safety
    /// `T` is the tensor's type, and the loan is to write.
    pub unsafe fn destination<T: Element>(self) -> UninitView<'a, T> {
        // SAFETY: `Loan::new` found that the window repeats no element, and its caller that nothing else uses
        // the tensor for `'a`.
        let window = unsafe { UninitView::new(self.first(), self.window.layout, self.device) };
        if self.whole {
            return window.with_witness(self.slot);
        }
        self.slot.saved.store(false, Relaxed);
        window
    }
}
