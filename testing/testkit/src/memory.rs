//! The backend: host memory behind addresses that the host cannot follow.

use std::ptr::NonNull;

use tensor_core::backend::{Backend, Kernels, Layout, RawView};
use tensor_core::{Cpu, DType, Device, Result};

use crate::kernels::Relay;
use crate::{Call, Probe};

/// Bit 55 is above what a process maps, and below the top byte that some processors ignore.
const SHIFT: usize = 1 << (usize::BITS - 9);

/// What a failing call writes. As a byte, it is part of a valid value of every element type.
const SPOILED: u8 = 1;

#[derive(Clone, Debug)]
pub(crate) struct Memory {
    probe: Probe,
    host: Device,
    /// An address on the device, less the same address on the host.
    shift: usize,
    has_kernels: bool,
}

impl Memory {
    pub(crate) fn new(probe: Probe, host: Device, has_kernels: bool) -> Memory {
        Memory { probe, host, shift: SHIFT, has_kernels }
    }

    /// A device over the same heap, whose addresses are the host's.
    pub(crate) fn unshifted(&self) -> Device {
        Device::from_backend(Memory { shift: 0, has_kernels: false, ..self.clone() }, None)
    }

    pub(crate) fn probe(&self) -> &Probe {
        &self.probe
    }

    pub(crate) fn cpu(&self) -> &Cpu {
        self.host.as_cpu().expect("the host is a CPU device")
    }

    /// The host's address for `ptr`. Panics unless one live allocation has `bytes` from there on.
    pub(crate) fn reach(&self, ptr: *const u8, bytes: usize) -> *mut u8 {
        if bytes == 0 {
            return ptr.cast_mut();
        }
        let (local, name) = (ptr.wrapping_sub(self.shift), self.probe.name());
        assert!(
            self.probe.heap().holds(local, bytes),
            "{name}: {bytes} bytes at {ptr:p} are not inside one of its allocations"
        );
        local.cast_mut()
    }

    /// As [`Memory::reach`], for the elements of `layout` whose origin is `ptr`.
    pub(crate) fn reach_all(&self, ptr: *mut u8, dtype: DType, layout: &Layout) -> *mut u8 {
        if layout.is_empty() {
            return ptr;
        }
        let size = dtype.size();
        assert!(ptr.addr().is_multiple_of(size), "{ptr:p} is not aligned for {dtype}");
        let (mut below, mut above) = (0, 0);
        for (&count, &stride) in layout.shape().iter().zip(layout.strides()) {
            let side = if stride < 0 { &mut below } else { &mut above };
            *side += (count - 1) * stride.unsigned_abs() * size;
        }
        self.reach(ptr.wrapping_sub(below), below + above + size).wrapping_add(below)
    }

    /// `view` at the host's addresses, labelled with `device`.
    pub(crate) fn local<'a>(&self, view: RawView<'a>, device: &'a Device) -> RawView<'a> {
        let ptr = self.reach_all(view.ptr(), view.dtype(), view.layout());
        RawView::new(ptr, view.dtype(), view.layout(), device)
    }

    /// Counts a kernel's call. If that is to fail, overwrites `out` and returns the error.
    ///
    /// # Safety
    /// `out` is writable on the host, and nothing else uses it.
    pub(crate) unsafe fn start_kernel(&self, out: Option<RawView<'_>>) -> Result<()> {
        let outcome = self.probe.admit(Call::Kernel);
        if let (Err(_), Some(out)) = (&outcome, out.filter(|out| !out.layout().is_empty())) {
            let everywhere = Layout::contiguous(&[])?.broadcast_to("spoil", out.shape())?;
            let mut value = SPOILED;
            let from = RawView::new(&raw mut value, DType::U8, &everywhere, &self.host);
            // SAFETY: the caller's promise, and every index of `from` is the one written byte.
            unsafe { self.cpu().copy(from, out) }?;
        }
        outcome
    }

    /// # Safety
    /// On the host, `from` is readable and `to` writable, for `bytes`.
    unsafe fn cross(&self, call: Call, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        assert_ne!(bytes, 0, "{call:?}: asked for no bytes");
        let outcome = self.probe.admit(call);
        // SAFETY: either arm touches only the first `bytes` of the two, which the host can reach.
        unsafe {
            match outcome {
                Ok(()) => to.copy_from(from, bytes),
                Err(_) => to.write_bytes(SPOILED, bytes.div_ceil(2)),
            }
        }
        outcome
    }
}

// SAFETY: the heap's blocks are the CPU's, and so is every copy once the shift is undone. A failing
// call writes only valid values, and only to its destination.
unsafe impl Backend for Memory {
    fn name(&self) -> String {
        self.probe.name().into()
    }

    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.probe.admit(Call::Allocation)?;
        let memory = self.probe.heap().allocate(self.cpu(), bytes)?;
        Ok(NonNull::new(memory.as_ptr().wrapping_add(self.shift)).expect("the shift does not wrap"))
    }

    unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        let local = NonNull::new(self.reach(memory.as_ptr(), bytes)).expect("it is in the heap");
        // SAFETY: `local` is the address that the heap gave for these bytes, and nothing uses them again.
        unsafe { self.probe.heap().free(self.cpu(), local, bytes) }
    }

    unsafe fn copy(&self, from: RawView<'_>, to: RawView<'_>) -> Result<()> {
        assert!(from.shape() == to.shape() && !to.layout().is_empty(), "copy: {from:?} to {to:?}");
        let [from, to] = [from, to].map(|view| self.local(view, &self.host));
        // SAFETY: the same contract, at the host's addresses.
        unsafe {
            self.start_kernel(Some(to))?;
            self.cpu().copy(from, to)
        }
    }

    unsafe fn upload(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the same contract, at the host's addresses.
        unsafe { self.cross(Call::Upload, from, self.reach(to, bytes), bytes) }
    }

    unsafe fn download(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the same contract, at the host's addresses.
        unsafe { self.cross(Call::Download, self.reach(from, bytes), to, bytes) }
    }

    fn synchronize(&self) -> Result<()> {
        self.probe.admit(Call::Synchronize)
    }

    fn kernels(&self, kernels: &mut Kernels) {
        if self.has_kernels {
            Relay::new(self.clone()).register(kernels);
        }
    }
}
