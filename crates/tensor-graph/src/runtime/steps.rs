//! Giving one function's steps to the device.

use std::ptr;

use tensor_core::__private::{CommandQueue, SendPtr};
use tensor_core::Result;
use tensor_core::backend::Work;

use super::frame::Frame;
use crate::compile::{Compiled, Loans, Routine, Schedule, Step};

/// A function's steps, with the sizes of one run.
#[derive(Clone, Copy)]
pub(super) struct Steps<'a> {
    pub program: &'a Compiled,
    pub routine: &'a Routine,
    pub schedule: &'a Schedule,
    pub frame: &'a Frame,
    /// The device's queue. With none, each check waits for its answer.
    pub queue: Option<&'a dyn CommandQueue>,
}

impl<'a> Steps<'a> {
    /// The queue and the address of the fault word, if this run has one.
    pub fn fault_word(&self, addresses: &[SendPtr<u8>]) -> Option<(&'a dyn CommandQueue, *mut u8)> {
        Some((self.queue?, addresses[self.schedule.fault_word?].get()))
    }

    /// Checks a step, calls `checked`, and launches the step.
    ///
    /// # Safety
    /// When the step runs on the device, its `loans` are at these addresses, and its inputs are written.
    #[inline]
    pub unsafe fn launch(
        &self,
        step: &Step,
        loans: &Loans,
        addresses: &[SendPtr<u8>],
        checked: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Compiled { arena, device, .. } = self.program;
        let (start, bytes) = loans.work.map_or((ptr::null_mut(), 0), |work| {
            (addresses[work].get(), arena.buffers[work].shape()[0])
        });
        // SAFETY: the pool lends the work memory to this step alone, and a kernel reads only what it has
        // written there.
        let mut work = unsafe { Work::lent(device, start, bytes) };
        if loans.fault_word.writes
            && let Some((queue, word)) = self.fault_word(addresses)
        {
            // SAFETY: the word is among the step's loans. The plan clears it before the first check, and
            // has the host read it before any result is let out.
            unsafe {
                if loans.fault_word.clears {
                    queue.clear_fault_word(word)?;
                }
                work = work.with_fault_word(word);
            }
        }
        self.frame.with_launch(step, self.program, addresses, work, |launch| {
            // SAFETY: measuring the frame found each place within its memory, and that the node's
            // conditions hold. The aliasing pass lets views overlap only where the op allows it.
            unsafe {
                step.op().check(launch)?;
                checked()?;
                step.op().run(launch)
            }
        })
    }
}
