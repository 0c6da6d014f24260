//! The arena, and keeping each tensor's value as the schedule moves it.

use std::fmt;
use std::ops::Range;
use std::ptr;

use tensor_core::__private::SendPtr;
use tensor_core::{Device, Element, Result, Scratch, UninitView, View, ViewMut, bail};

use crate::handle::Window;
use crate::schedule::{Action, LiveRange};
use crate::slot::{Access, Direction, Loan, Slot};
use crate::swap_space::Transfer;
use crate::swap_thread::SwapThread;
use crate::{Handle, Lifespan, Offload, Plan};

/// The memory of a [`Plan`]: one allocation, and the values of the persistent tensors.
///
/// [`Pool::iteration`] runs the steps. Between iterations, [`Pool::read`], [`Pool::update`] and
/// [`Pool::write`] lend one persistent tensor at a time, and take no memory even if it is offloaded.
pub struct Pool {
    /// This field is dropped first, so that its thread has finished with the arena before that is freed.
    swap_thread: Option<SwapThread>,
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
    /// Allocates the arena.
    ///
    /// # Errors
    /// Fails if the device is out of memory, or if the plan offloads anything.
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

    /// Allocates the arena and, if the plan offloads anything, makes room for that and starts a
    /// thread to move it.
    ///
    /// A forked child can drop a pool that offloads, but gets an error from any use of it.
    ///
    /// # Errors
    /// Fails if either device is out of memory, if the two are one, or if the file or the thread
    /// cannot be made.
    pub fn with_offload(device: &Device, plan: &Plan, to: Offload) -> Result<Pool> {
        if plan.offload_bytes() == 0 {
            return Pool::new(device, plan);
        }
        let swap_thread =
            SwapThread::new(device, to, plan.requests().tensors.len(), plan.offload_bytes())?;
        Ok(Pool::around(plan, Scratch::zeroed_on_host(device, plan.bytes())?, Some(swap_thread)))
    }

    fn around(plan: &Plan, arena: Scratch, swap_thread: Option<SwapThread>) -> Pool {
        let mut pool = Pool {
            swap_thread,
            arena,
            plan: plan.clone(),
            slots: Vec::new(),
            lendings: 0,
            unsettled: 0..0,
        };
        for (location, request) in
            plan.parts.schedule.locations.iter().zip(&plan.requests().tensors)
        {
            let address = match location.live_range {
                _ if location.swap.is_some() || request.lifespan == Lifespan::External => {
                    ptr::null_mut()
                }
                Some(live_range) => pool.address(live_range),
                // The tensor is empty, or is never valid.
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

    /// Clears what the last iteration left: transient values, and the bindings of external tensors.
    pub(crate) fn reset(&mut self) -> Result<()> {
        self.settle()?;
        for (slot, request) in self.slots.iter_mut().zip(&self.plan.parts.requests.tensors) {
            match request.lifespan {
                Lifespan::Persistent => {}
                Lifespan::Transient => {
                    (*slot.loaded.get_mut(), *slot.saved.get_mut()) = (false, false)
                }
                Lifespan::External => slot.vacate(),
            }
        }
        if self.swap_thread.is_some() {
            self.unsettled = 0..self.slots.len();
        }
        Ok(())
    }

    /// Lends a persistent tensor to be read.
    ///
    /// # Errors
    /// Fails for any other, for one that has no value, or if offloading fails.
    pub fn read<T: Element>(&mut self, tensor: Handle<T>) -> Result<View<'_, T>> {
        // SAFETY: `Requests` makes a `Handle<T>` only for a tensor of `T`s, and `lend` checks its owner.
        unsafe { self.lend(&tensor.window, Access::Read)?.view() }
    }

    /// Lends a persistent tensor to be read and written.
    ///
    /// # Errors
    /// Fails as [`Pool::read`] does.
    pub fn update<T: Element>(&mut self, tensor: Handle<T>) -> Result<ViewMut<'_, T>> {
        // SAFETY: `Requests` makes a `Handle<T>` only for a tensor of `T`s, and `lend` checks its owner.
        unsafe { self.lend(&tensor.window, Access::Update)?.view_mut() }
    }

    /// Lends a persistent tensor as an op's destination, such as to give it its first value.
    ///
    /// # Errors
    /// Fails as [`Step::write`](crate::Step::write) and [`Pool::read`] do.
    pub fn write<T: Element>(&mut self, tensor: Handle<T>) -> Result<UninitView<'_, T>> {
        // SAFETY: `Requests` makes a `Handle<T>` only for a tensor of `T`s, and `lend` checks its owner.
        Ok(unsafe { self.lend(&tensor.window, Access::Write)?.destination() })
    }

    /// On a CPU device, gives the arena's idle pages back to the system: all but those that hold a
    /// persistent tensor's value, or a tensor that is being moved. The arena stays reserved and counted,
    /// and a page comes back when it is next written.
    #[doc(hidden)]
    pub fn release_idle_pages(&mut self) {
        let arena = self.arena.as_mut_ptr().addr();
        let mut in_use = Vec::new();
        for (slot, request) in self.slots.iter_mut().zip(&self.plan.parts.requests.tensors) {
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
        _ = self.finish_transfer(tensor);
        if let (false, Some(live_range)) =
            (self.slots[tensor].has_place(), plan.parts.schedule.locations[tensor].live_range)
        {
            // Settling leaves only the tensors that are never evicted, which no other live range overlaps.
            self.settle()?;
            self.unsettled = tensor..tensor + 1;
            self.slots[tensor].address = SendPtr::new(self.address(live_range));
        }
        if access != Access::Write || window.layout.len() < request.layout.len() {
            self.bring_back(tensor);
        }
        // SAFETY: the tensor has a place and no transfer, and the loan borrows the pool exclusively.
        unsafe { Loan::new(&self.slots[tensor], self.arena.device(), request, window, access) }
    }

    /// Fails in a forked child if the pool offloads. Every call that may move a tensor begins here.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        self.swap_thread.as_ref().map_or(Ok(()), SwapThread::check_process)
    }

    fn address(&mut self, live_range: usize) -> *mut u8 {
        self.arena.as_mut_ptr().wrapping_add(self.plan.parts.placement.offsets()[live_range])
    }

    /// Does one of the schedule's actions, on the way to `step`. One that fails has changed nothing,
    /// and can be done again.
    pub(crate) fn act(&mut self, action: Action, live_range: usize, step: usize) -> Result<()> {
        let &LiveRange { tensor, fetches, keeps, ref used, .. } =
            &self.plan.parts.schedule.live_ranges[live_range];
        let fetches = fetches && step < used.end;
        match action {
            Action::Save => self.start_transfer(tensor, true),
            Action::Leave => self.leave(tensor, keeps)?,
            Action::Arrive => {
                self.slots[tensor].address = SendPtr::new(self.address(live_range));
                if fetches {
                    self.start_transfer(tensor, false);
                }
            }
            Action::Need => self.bring_back(tensor),
            Action::Claim => _ = self.finish_transfer(tensor),
        }
        Ok(())
    }

    /// Empties the arena of all but the persistent tensors that never leave it.
    pub(crate) fn settle(&mut self) -> Result<()> {
        self.check_process()?;
        for tensor in self.unsettled.clone() {
            if self.plan.parts.schedule.locations[tensor].swap.is_some()
                && self.slots[tensor].has_place()
            {
                // A save from an earlier call may have failed long ago, so it gets another try.
                _ = self.finish_transfer(tensor);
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
            self.start_transfer(tensor, true);
        }
        if let (Err(error), true) = (self.finish_transfer(tensor), keeps) {
            // Others may have failed with it. They start again when needed, so that one retry is enough.
            (0..self.slots.len()).for_each(|other| _ = self.finish_transfer(other));
            let name = &self.plan.requests().tensors[tensor].name;
            return Err(error.within(format_args!(
                "pool: cannot offload {name:?}, which is still in the arena"
            )));
        }
        self.slots[tensor].vacate();
        Ok(())
    }

    /// Fetches the tensor's value and waits for it. A failure shows when the tensor is asked for.
    fn bring_back(&mut self, tensor: usize) {
        self.start_transfer(tensor, false);
        _ = self.finish_transfer(tensor);
    }

    /// Starts saving the value or fetching it, if there is one, it is not there yet, and it is not on
    /// its way. The tensor has a place.
    fn start_transfer(&mut self, tensor: usize, saves: bool) {
        let slot = &mut self.slots[tensor];
        let (Some(swap_thread), Some(offset)) =
            (&self.swap_thread, self.plan.parts.schedule.locations[tensor].swap)
        else {
            return;
        };
        let wanted =
            if saves { slot.is_dirty() } else { *slot.saved.get_mut() && !*slot.loaded.get_mut() };
        if wanted && slot.moving.is_none() {
            slot.moving = Some(if saves { Direction::Save } else { Direction::Fetch });
            let bytes = self.plan.parts.requests.tensors[tensor].bytes;
            // SAFETY: the transfer is finished before the tensor is lent or gives up its place. The flags
            // say that what it reads has been written.
            unsafe {
                swap_thread.start(Transfer { tensor, saves, arena: slot.address, offset, bytes })
            };
        }
    }

    /// Waits for the tensor's transfer, if it has one. A failed fetch is not returned but kept in the slot.
    fn finish_transfer(&mut self, tensor: usize) -> Result<()> {
        let slot = &mut self.slots[tensor];
        let (Some(swap_thread), Some(direction)) = (&self.swap_thread, slot.moving.take()) else {
            return Ok(());
        };
        let outcome = swap_thread.finish(tensor);
        if direction == Direction::Save {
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
