//! The work memory of one kernel call, which its caller or its device lends.

use crate::buffer::NOWHERE;
use crate::cpu::Team;
use crate::device::{Block, Borrower};
use crate::send_ptr::SendPtr;
use crate::{Cpu, Device, Result, bail};

/// Where a kernel gets its work memory: from what its caller lent, or else from the device, which
/// counts it. A copy starts again from where the original was, so only one of the two may be in use.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    device: &'a Device,
    /// The start and size of what is left.
    lent: Option<(SendPtr<u8>, usize)>,
    /// The address of the fault word, or null.
    fault_word: SendPtr<u8>,
}

impl<'a> Work<'a> {
    /// Borrows from the scratch that `device` keeps.
    #[inline]
    pub fn of(device: &'a Device) -> Self {
        Work { device, lent: None, fault_word: SendPtr::new(std::ptr::null_mut()) }
    }

    /// Takes from these bytes alone.
    ///
    /// # Safety
    /// They are in `device`'s memory, are aligned to 64, and are used by nothing else for `'a`.
    #[inline]
    pub unsafe fn lent(device: &'a Device, ptr: *mut u8, bytes: usize) -> Self {
        Work { lent: Some((SendPtr::new(ptr), bytes)), ..Work::of(device) }
    }

    /// Lets an op's check be queued, and note in `word` that it has refused an element.
    ///
    /// # Safety
    /// The device's command queue has cleared `word`, which lasts for `'a`. The op's `queueing` is
    /// `CheckAndLaunch`, so its launch stays in bounds whatever the check finds.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn with_fault_word(self, word: *mut u8) -> Self {
        Work { fault_word: SendPtr::new(word), ..self }
    }

    /// The word that a check writes instead of waiting for its answer, if the caller will read one.
    #[doc(hidden)]
    #[inline]
    pub fn fault_word(&self) -> Option<*mut u8> {
        Some(self.fault_word.get()).filter(|word| !word.is_null())
    }

    /// Unwritten memory, aligned to 64, until the lease is dropped. Of lent memory, it uses up
    /// `bytes` rounded up to 64.
    ///
    /// # Errors
    /// Fails if too little is left, or if the device is out of memory.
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
    /// Borrows `bytes` from the scratch that `device` keeps. Asking for nothing takes no lock.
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
    /// This field is dropped first, so that the block is idle again before the next team can form and ask for it.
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
