//! The arena, and keeping each tensor's value as the schedule moves it.

use std::fmt;
use std::ops::Range;
use std::ptr;

use tensor_core::__private::SendPtr;
use tensor_core::{Device, Element, Result, Scratch, UninitView, View, ViewMut, bail};

use crate::handle::Window;
use crate::schedule::{Action, Stay};
use crate::slot::{Access, Loan, Slot};
use crate::swap::{Job, Mover};
use crate::{Handle, Iteration, Lifespan, Offload, Plan};

/// The memory of a [`Plan`]: one allocation, and the values of the persistent tensors.
///
/// [`Pool::iteration`] runs the steps. Between iterations, [`Pool::read`], [`Pool::update`] and
/// [`Pool::write`] lend one persistent tensor at a time, and take no memory even if it is offloaded.
pub struct Pool {
    /// First, so that its thread has finished with the arena before that is freed.
    mover: Option<Mover>,
    arena: Scratch,
    pub(crate) plan: Plan,
    pub(crate) slots: Vec<Slot>,
    /// The number of times that tensors have been lent together.
    pub(crate) lendings: u64,
    /// Every offloaded tensor that has a place is among these. Lending each of many between
    /// iterations would otherwise look at all the others.
    unsettled: Range<usize>,
}

impl Pool {
    /// Allocates the arena. Fails if the device is out of memory, or if the plan offloads anything.
    pub fn new(device: &Device, plan: &Plan) -> Result<Pool> {
        if plan.offload_bytes() > 0 {
            let bytes = plan.offload_bytes();
            bail!(
                InvalidArgument,
                "pool: the plan offloads {bytes} bytes: say where to with `Pool::with_offload`"
            );
        }
        Ok(Pool::around(plan, Scratch::new(device, plan.bytes())?, None))
    }

    /// Allocates the arena and, if the plan offloads anything, makes room for that and starts a thread
    /// to move it. Fails if either device is out of memory, if the two are one, or if the file or the
    /// thread cannot be made.
    ///
    /// A forked child can drop a pool that offloads, but gets an error from any use of it.
    pub fn with_offload(device: &Device, plan: &Plan, to: Offload) -> Result<Pool> {
        if plan.offload_bytes() == 0 {
            return Pool::new(device, plan);
        }
        let mover = Mover::new(device, to, plan.requests().tensors.len(), plan.offload_bytes())?;
        Ok(Pool::around(plan, Scratch::zeroed_on_host(device, plan.bytes())?, Some(mover)))
    }

    fn around(plan: &Plan, arena: Scratch, mover: Option<Mover>) -> Pool {
        let mut pool = Pool {
            mover,
            arena,
            plan: plan.clone(),
            slots: Vec::new(),
            lendings: 0,
            unsettled: 0..0,
        };
        for (home, request) in plan.0.schedule.homes.iter().zip(&plan.requests().tensors) {
            let address = match home.stay {
                _ if home.swap.is_some() || request.lifespan == Lifespan::External => {
                    ptr::null_mut()
                }
                Some(stay) => pool.address(stay),
                // It is empty, or is never valid.
                None => ptr::without_provenance_mut(Plan::ALIGN),
            };
            pool.slots.push(Slot::new(address));
        }
        pool
    }

    /// The plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The device that has the arena.
    pub fn device(&self) -> &Device {
        self.arena.device()
    }

    /// Starts going through the steps. Transient tensors have no value, and external ones are unbound.
    ///
    /// Fails, losing nothing, if a persistent tensor that was changed cannot be offloaded.
    pub fn iteration(&mut self) -> Result<Iteration<'_>> {
        self.settle()?;
        for (slot, request) in self.slots.iter_mut().zip(&self.plan.0.requests.tensors) {
            match request.lifespan {
                Lifespan::Persistent => {}
                Lifespan::Transient => {
                    (*slot.loaded.get_mut(), *slot.saved.get_mut()) = (false, false)
                }
                Lifespan::External => slot.vacate(),
            }
        }
        if self.mover.is_some() {
            self.unsettled = 0..self.slots.len();
        }
        Ok(Iteration::new(self))
    }

    /// Lends a persistent tensor to be read. Fails for any other, for one that has no value, or if
    /// offloading fails.
    pub fn read<T: Element>(&mut self, tensor: Handle<T>) -> Result<View<'_, T>> {
        // SAFETY: a handle has its tensor's type.
        unsafe { self.lend(&tensor.0, Access::Read)?.view() }
    }

    /// Lends a persistent tensor to be read and written. Fails as [`Pool::read`] does.
    pub fn update<T: Element>(&mut self, tensor: Handle<T>) -> Result<ViewMut<'_, T>> {
        // SAFETY: a handle has its tensor's type.
        unsafe { self.lend(&tensor.0, Access::Update)?.view_mut() }
    }

    /// Lends a persistent tensor as an op's destination, such as to give it its first value. Fails as
    /// [`Step::write`](crate::Step::write) and [`Pool::read`] do.
    pub fn write<T: Element>(&mut self, tensor: Handle<T>) -> Result<UninitView<'_, T>> {
        // SAFETY: a handle has its tensor's type.
        Ok(unsafe { self.lend(&tensor.0, Access::Write)?.destination() })
    }

    /// On a CPU device, gives the arena's idle pages back to the system: all but those that hold a
    /// persistent tensor's value, or a tensor that is being moved. The arena stays reserved and counted,
    /// and a page comes back when it is next written.
    #[doc(hidden)]
    pub fn release_idle_pages(&mut self) {
        let arena = self.arena.as_mut_ptr().addr();
        let mut in_use = Vec::new();
        for (slot, request) in self.slots.iter_mut().zip(&self.plan.0.requests.tensors) {
            let has_value = request.lifespan == Lifespan::Persistent && *slot.loaded.get_mut();
            if (has_value || slot.moving.is_some()) && request.bytes > 0 {
                let start = slot.address.get().addr() - arena;
                in_use.push(start..start + request.bytes);
            }
        }
        in_use.sort_unstable_by_key(|bytes| bytes.start);
        let mut idle_from = 0;
        for bytes in in_use {
            self.arena.release_pages(idle_from..bytes.start);
            idle_from = idle_from.max(bytes.end);
        }
        self.arena.release_pages(idle_from..self.arena.bytes());
    }

    fn lend<'w>(&mut self, window: &'w Window, access: Access) -> Result<Loan<'_, 'w>> {
        self.check_process()?;
        let (plan, op, tensor) = (self.plan.clone(), access.name(), window.tensor);
        let request = plan.requests().get(op, window)?;
        if request.lifespan != Lifespan::Persistent {
            bail!(
                InvalidArgument,
                "{op}: {:?} is not persistent, so only a step can lend it",
                request.name
            );
        }
        // A failed save leaves the value in place, where it can still be lent.
        _ = self.finish_job(tensor);
        if let (false, Some(stay)) =
            (self.slots[tensor].has_place(), plan.0.schedule.homes[tensor].stay)
        {
            // Then only the tensors that never leave are in the arena, and no stay overlaps those.
            self.settle()?;
            self.unsettled = tensor..tensor + 1;
            self.slots[tensor].address = SendPtr::new(self.address(stay));
        }
        if access != Access::Write || window.layout.len() < request.layout.len() {
            self.bring_back(tensor);
        }
        // SAFETY: the tensor has a place and no job, and the loan borrows the pool exclusively.
        unsafe { Loan::new(&self.slots[tensor], self.arena.device(), request, window, access) }
    }

    /// Fails in a forked child if the pool offloads. Every call that may move a tensor begins here.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.mover.as_ref().map_or(Ok(()), Mover::check_process)
    }

    fn address(&mut self, stay: usize) -> *mut u8 {
        self.arena.as_mut_ptr().wrapping_add(self.plan.0.placement.offsets()[stay])
    }

    /// Does one of the schedule's actions, on the way to `step`. One that fails has changed nothing,
    /// and can be done again.
    pub(crate) fn act(&mut self, action: Action, stay: usize, step: usize) -> Result<()> {
        let &Stay { tensor, fetches, keeps, ref used, .. } = &self.plan.0.schedule.stays[stay];
        let fetches = fetches && step < used.end;
        match action {
            Action::Save => self.start_job(tensor, true),
            Action::Leave => self.leave(tensor, keeps)?,
            Action::Arrive => {
                self.slots[tensor].address = SendPtr::new(self.address(stay));
                if fetches {
                    self.start_job(tensor, false);
                }
            }
            Action::Need => self.bring_back(tensor),
            Action::Claim => _ = self.finish_job(tensor),
        }
        Ok(())
    }

    /// Empties the arena of all but the persistent tensors that never leave it.
    pub(crate) fn settle(&mut self) -> Result<()> {
        self.check_process()?;
        for tensor in self.unsettled.clone() {
            if self.plan.0.schedule.homes[tensor].swap.is_some() && self.slots[tensor].has_place() {
                // A save from an earlier call may have failed long ago, so it gets another try.
                _ = self.finish_job(tensor);
                self.leave(
                    tensor,
                    self.plan.requests().tensors[tensor].lifespan == Lifespan::Persistent,
                )?;
            }
        }
        self.unsettled = 0..0;
        Ok(())
    }

    fn leave(&mut self, tensor: usize, keeps: bool) -> Result<()> {
        if keeps {
            self.start_job(tensor, true);
        }
        if let (Err(error), true) = (self.finish_job(tensor), keeps) {
            // Others may have failed with it. They start again when needed, so that one retry is enough.
            (0..self.slots.len()).for_each(|other| _ = self.finish_job(other));
            let name = &self.plan.requests().tensors[tensor].name;
            return Err(error.within(format_args!(
                "pool: cannot offload {name:?}, which is still in the arena"
            )));
        }
        self.slots[tensor].vacate();
        Ok(())
    }

    /// A failure shows when the tensor is asked for.
    fn bring_back(&mut self, tensor: usize) {
        self.start_job(tensor, false);
        _ = self.finish_job(tensor);
    }

    /// Starts saving the value or fetching it, if there is one, it is not there yet, and it is not on
    /// its way. The tensor has a place.
    fn start_job(&mut self, tensor: usize, saves: bool) {
        let slot = &mut self.slots[tensor];
        let (Some(mover), Some(offset)) = (&self.mover, self.plan.0.schedule.homes[tensor].swap)
        else {
            return;
        };
        let wanted =
            if saves { slot.is_dirty() } else { *slot.saved.get_mut() && !*slot.loaded.get_mut() };
        if wanted && slot.moving.is_none() {
            slot.moving = Some(saves);
            let bytes = self.plan.0.requests.tensors[tensor].bytes;
            // SAFETY: the job is finished before the tensor is lent or gives up its place. The flags
            // say that what it reads has been written.
            unsafe { mover.start(Job { tensor, saves, arena: slot.address, offset, bytes }) };
        }
    }

    /// Waits for the tensor's job, if it has one. A failed fetch is not returned but kept in the slot.
    fn finish_job(&mut self, tensor: usize) -> Result<()> {
        let slot = &mut self.slots[tensor];
        let (Some(mover), Some(saves)) = (&self.mover, slot.moving.take()) else { return Ok(()) };
        let outcome = mover.finish(tensor);
        if saves {
            *slot.saved.get_mut() = outcome.is_ok();
            return outcome;
        }
        (*slot.loaded.get_mut(), slot.failure) = (outcome.is_ok(), outcome.err());
        Ok(())
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool of {} bytes on {}", self.plan.bytes(), self.device())
    }
}

#[cfg(test)]
mod tests {
    use tensor_core::Cpu;

    use super::*;
    use crate::{Greedy, Requests};

    #[test]
    fn lending_between_iterations_has_one_tensor_to_look_at() -> Result<()> {
        let (mut requests, mut weights) = (Requests::new(), Vec::new());
        for step in 0..20 {
            weights.push(requests.tensor::<u8>(format!("w{step}"), [], Lifespan::Persistent)?);
            requests.read(weights[step], step)?;
        }
        let to = Offload::Device(Cpu::builder().threads(1).build()?);
        let mut pool = Pool::with_offload(&Device::cpu(), &requests.plan_within(64, &Greedy)?, to)?;
        for (value, &weight) in (0u8..).zip(&weights) {
            View::from_slice([], &[value])?.copy_into(pool.write(weight)?)?;
            assert_eq!(pool.unsettled.len(), 1);
        }
        pool.iteration()?.step(19)?.update(weights[19])?.set([], 99)?;
        for (value, &weight) in (0..19).chain([99]).zip(&weights) {
            assert_eq!(pool.read(weight)?.get([])?, value);
            assert_eq!(pool.unsettled.len(), 1);
        }
        Ok(())
    }
}
