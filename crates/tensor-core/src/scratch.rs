//! Work memory: the caller's, and the blocks that a device lends to unplanned ops.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

use crate::backend::Layout;
use crate::buffer::{Buffer, NOWHERE};
use crate::cpu::{SendPtr, Team};
use crate::kept::{Block, Borrower};
use crate::{Cpu, Device, Element, Result, UninitView, bail};

/// Reusable work memory on a device. Ops borrow it exclusively, and nothing can read it directly.
///
/// ```
/// use tensor_core::{Device, Scratch, Tensor};
///
/// let cpu = Device::cpu();
/// let a = Tensor::from_slice(&cpu, [2, 2], &[1, 2, 3, 4])?;
/// let mut scratch = Scratch::new(&cpu, 1024)?;
/// let transposed = a.t().copy_into(scratch.windows().take([2, 2])?)?;
/// assert_eq!(transposed.as_slice()?, [1, 3, 2, 4]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Scratch(Buffer);

impl Scratch {
    /// Every window starts at a multiple of this many bytes from the start of its scratch.
    pub const WINDOW_ALIGN: usize = 256;

    /// Allocates `bytes` on `device`. Fails if it is out of memory.
    pub fn new(device: &Device, bytes: usize) -> Result<Scratch> {
        Buffer::new(device, bytes).map(Scratch)
    }

    /// The size.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    /// The device that counts it.
    #[inline]
    pub fn device(&self) -> &Device {
        self.0.device()
    }

    /// The address on the device, for a custom kernel. It is aligned to 64 bytes.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.ptr()
    }

    /// As [`Scratch::new`], but on the host its bytes are written, and so can be a slice. Their pages go
    /// back to the system until they are next used.
    #[doc(hidden)]
    pub fn zeroed_on_host(device: &Device, bytes: usize) -> Result<Scratch> {
        const PIECE: usize = 2 << 20;
        let mut scratch = Scratch::new(device, bytes)?;
        for start in (0..if device.as_cpu().is_some() { bytes } else { 0 }).step_by(PIECE) {
            let len = PIECE.min(bytes - start);
            // SAFETY: these bytes are new host memory.
            unsafe { scratch.0.ptr().add(start).write_bytes(0, len) };
            // A page that is released reads as zeros.
            scratch.release_pages(start..start + len);
        }
        Ok(scratch)
    }

    /// On a CPU device, gives the whole pages among `bytes` back to the system until they are next
    /// used. What they held is lost, but bytes that were written still count as written.
    #[doc(hidden)]
    pub fn release_pages(&mut self, bytes: Range<usize>) {
        let bytes = bytes.start..bytes.end.min(self.bytes());
        if self.device().as_cpu().is_some() && !bytes.is_empty() {
            // SAFETY: the range is inside this host memory, which is borrowed exclusively.
            unsafe {
                let start = NonNull::new_unchecked(self.0.ptr().add(bytes.start));
                crate::cpu::release_pages(start, bytes.len());
            }
        }
    }

    /// Starts lending windows from the beginning.
    pub fn windows(&mut self) -> Windows<'_> {
        Windows { buffer: &self.0, used: 0, exclusive: PhantomData }
    }
}

/// Lends consecutive unwritten windows of a [`Scratch`].
#[derive(Debug)]
pub struct Windows<'a> {
    buffer: &'a Buffer,
    used: usize,
    exclusive: PhantomData<&'a mut Scratch>,
}

impl<'a> Windows<'a> {
    /// The next window, which an op turns into a [`ViewMut`](crate::ViewMut). Fails if it does not
    /// fit in what is left.
    pub fn take<T: Element>(&mut self, shape: impl AsRef<[usize]>) -> Result<UninitView<'a, T>> {
        let layout = Layout::contiguous(shape.as_ref())?;
        let (bytes, total) = (layout.bytes(T::DTYPE)?, self.buffer.bytes());
        let start = self.used.next_multiple_of(Scratch::WINDOW_ALIGN).min(total);
        if bytes > total - start {
            let (dtype, shape, left) = (T::DTYPE, layout.shape(), total - start);
            bail!(
                OutOfMemory,
                "scratch: {dtype} {shape:?} needs {bytes} bytes, and {left} of {total} are left"
            );
        }
        self.used = start + bytes;
        let ptr = if bytes == 0 { NOWHERE.as_ptr() } else { self.buffer.ptr().wrapping_add(start) };
        // SAFETY: the window is aligned, inside the scratch and past every earlier one, and the
        // scratch is borrowed exclusively for `'a`.
        Ok(unsafe { UninitView::new(ptr.cast(), layout, self.buffer.device()) })
    }
}

/// Where a kernel gets its work memory: from what its caller lent, or else from the device, which
/// counts it. A copy starts again from where the original was, so only one of the two may be in use.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    device: &'a Device,
    /// The start and size of what is left.
    lent: Option<(SendPtr<u8>, usize)>,
}

impl<'a> Work<'a> {
    /// Borrows from the scratch that `device` keeps.
    #[inline]
    pub fn of(device: &'a Device) -> Self {
        Work { device, lent: None }
    }

    /// Takes from these bytes alone.
    ///
    /// # Safety
    /// They are in `device`'s memory, are aligned to 64, and are used by nothing else for `'a`.
    #[inline]
    pub unsafe fn lent(device: &'a Device, ptr: *mut u8, bytes: usize) -> Self {
        Work { device, lent: Some((SendPtr::new(ptr), bytes)) }
    }

    /// Unwritten memory, aligned to 64, until the lease is dropped. Of lent memory, it uses up `bytes`
    /// rounded up to 64. Fails if too little is left, or if the device is out of memory.
    #[inline]
    pub fn take(&mut self, bytes: usize) -> Result<Lease> {
        self.take_for(Borrower::Caller, bytes)
    }

    /// Up to `width` threads of `cpu`, with `bytes` for each, which is a multiple of 64. A caller
    /// that gets no helpers takes no memory for them. Fails as [`Work::take`] does.
    #[doc(hidden)]
    #[inline]
    pub fn take_team<'c>(
        &mut self,
        cpu: &'c Cpu,
        width: usize,
        bytes: usize,
    ) -> Result<TeamLease<'c>> {
        let team = cpu.team(width);
        let borrower = if team.width() > 1 { Borrower::Team } else { Borrower::Caller };
        let lease = self.take_for(borrower, bytes.saturating_mul(team.width()))?;
        Ok(TeamLease { lease, team, bytes })
    }

    #[inline]
    fn take_for(&mut self, borrower: Borrower, bytes: usize) -> Result<Lease> {
        let Some((ptr, left)) = self.lent.as_mut().filter(|_| bytes > 0) else {
            return Lease::borrow(self.device, borrower, bytes);
        };
        if bytes > *left {
            bail!(OutOfMemory, "a kernel needs {bytes} bytes of work memory, and {left} were lent");
        }
        let (start, used) = (*ptr, bytes.next_multiple_of(64).min(*left));
        (*ptr, *left) = (SendPtr::new(start.get().wrapping_add(used)), *left - used);
        Ok(Lease { ptr: start, owned: None })
    }
}

/// Work memory for the length of one op, from [`Work::take`].
#[derive(Debug)]
pub struct Lease {
    ptr: SendPtr<u8>,
    owned: Option<(Block, Borrower, Device)>,
}

impl Lease {
    /// Asking for nothing takes no lock.
    #[doc(hidden)]
    #[inline]
    pub fn new(device: &Device, bytes: usize) -> Result<Lease> {
        Lease::borrow(device, Borrower::Caller, bytes)
    }

    #[inline]
    fn borrow(device: &Device, borrower: Borrower, bytes: usize) -> Result<Lease> {
        if bytes == 0 {
            return Ok(Lease { ptr: SendPtr::new(NOWHERE.as_ptr()), owned: None });
        }
        let block = device.lend(borrower, bytes)?;
        let ptr = SendPtr::new(block.memory.as_ptr());
        Ok(Lease { ptr, owned: Some((block, borrower, device.clone())) })
    }

    /// The address on the device.
    #[inline]
    pub fn ptr(&self) -> *mut u8 {
        self.ptr.get()
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if let Some((block, borrower, device)) = self.owned.take() {
            // SAFETY: this device lent the block, and the lease has ended.
            unsafe { device.take_back(borrower, block) };
        }
    }
}

/// The threads of one op, each with work memory of its own, from [`Work::take_team`].
#[derive(Debug)]
pub struct TeamLease<'a> {
    /// First, so that the block is idle again before the next team can form and ask for it.
    lease: Lease,
    team: Team<'a>,
    bytes: usize,
}

impl TeamLease<'_> {
    /// The number of threads, the caller's included.
    #[inline]
    pub fn width(&self) -> usize {
        self.team.width()
    }

    /// Calls `task(index, memory)` once for each index below `tasks`. Calls that run at the same time
    /// have disjoint memory.
    #[inline]
    pub fn run(&self, tasks: usize, task: impl Fn(usize, *mut u8) + Sync) {
        let (first, bytes) = (self.lease.ptr, self.bytes);
        self.team.run(tasks, &|index, slot| task(index, first.get().wrapping_add(slot * bytes)));
    }
}
