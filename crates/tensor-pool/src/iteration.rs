//! Going through the steps, and lending each its tensors.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use tensor_core::__private::SendPtr;
use tensor_core::backend::RawView;
use tensor_core::{AsView, Element, Result, UninitView, View, ViewMut, bail};

use crate::handle::Window;
use crate::schedule::{Action, Scheduled};
use crate::slot::{Access, Loan};
use crate::{Handle, Lifespan, Plan, Pool};

/// One pass through a pool's steps, from [`Pool::iteration`]. It borrows the memory of the external
/// tensors. Dropping it early is allowed, and persistent tensors keep what was written.
#[derive(Debug)]
pub struct Iteration<'a> {
    pool: &'a mut Pool,
    step: usize,
    /// The first of the schedule's actions that has not been done.
    next: usize,
}

impl Pool {
    /// Starts going through the steps. Transient tensors have no value, and external ones are unbound.
    ///
    /// # Errors
    /// Fails, losing nothing, if a persistent tensor that was changed cannot be offloaded.
    pub fn iteration(&mut self) -> Result<Iteration<'_>> {
        self.reset()?;
        Ok(Iteration { pool: self, step: 0, next: 0 })
    }
}

impl<'a> Iteration<'a> {
    /// Gives an external tensor memory that steps can read.
    ///
    /// # Errors
    /// Fails unless the handle is an external tensor itself, and the memory is packed, has its
    /// shape, and is where the pool's device can use it.
    pub fn bind<T: Element>(
        &mut self,
        tensor: Handle<T>,
        memory: impl Into<View<'a, T>>,
    ) -> Result<()> {
        self.bind_raw(&tensor.window, memory.into().as_raw(), true)
    }

    /// As [`Iteration::bind`], for memory that steps can also write.
    ///
    /// # Errors
    /// Fails as [`Iteration::bind`] does.
    pub fn bind_mut<T: Element>(
        &mut self,
        tensor: Handle<T>,
        memory: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        self.bind_raw(&tensor.window, memory.into().as_raw(), false)
    }

    fn bind_raw(&mut self, window: &Window, memory: RawView<'_>, read_only: bool) -> Result<()> {
        let request = self.pool.plan.requests().get("bind", window)?;
        let (name, shape) = (&request.name, request.layout.shape());
        if request.lifespan != Lifespan::External {
            bail!(InvalidArgument, "bind: {name:?} is not external");
        }
        if window.layout != request.layout {
            bail!(InvalidArgument, "bind: the handle is a view of {name:?}, not the tensor itself");
        }
        if memory.shape() != shape || !memory.layout().is_contiguous() {
            bail!(
                Shape,
                "bind: {name:?} is a packed {shape:?}, and the memory is {:?}",
                memory.layout()
            );
        }
        self.pool.device().check_operand("bind", name, memory.device())?;
        let nowhere = std::ptr::without_provenance_mut(Plan::ALIGN);
        let slot = &mut self.pool.slots[window.tensor];
        slot.address = SendPtr::new(if request.bytes == 0 { nowhere } else { memory.ptr() });
        (slot.read_only, *slot.loaded.get_mut()) = (read_only, true);
        Ok(())
    }

    /// Goes on to `step`, waiting for any transfer that it needs. Steps may be skipped, and the
    /// current one may be entered again, which ends its loans and retries any read that failed.
    ///
    /// # Errors
    /// Fails for a step that is past or does not exist. It also fails if a tensor that must make
    /// room cannot be offloaded; then nothing is lost, and the call can be repeated.
    pub fn step(&mut self, step: usize) -> Result<Step<'_>> {
        self.pool.check_process()?;
        let steps = self.pool.plan.requests().steps();
        if !(self.step..steps).contains(&step) {
            bail!(
                OutOfBounds,
                "step: {step} is not among the steps that are left, {}..{steps}",
                self.step
            );
        }
        self.step = step;
        // The actions that wait for this step's own tensors come last, and are repeated at each entry.
        let mut index = self.next;
        while let Some(&Scheduled { step: at, action, live_range }) =
            self.pool.plan.parts.schedule.actions.get(index)
            && at <= step
        {
            if action < Action::Need || at == step {
                self.pool.act(action, live_range, step)?;
            }
            index += 1;
            if (at, action) < (step, Action::Need) {
                self.next = index;
            }
        }
        self.pool.lendings += 1;
        Ok(Step { pool: self.pool, step, one_thread: PhantomData })
    }

    /// Ends the iteration, and waits until the offloaded persistent tensors are saved. Without this
    /// call, that happens when the pool is next used.
    ///
    /// # Errors
    /// Fails, losing nothing, if one cannot be saved.
    pub fn finish(self) -> Result<()> {
        self.pool.settle()
    }
}

/// Lends the tensors that are valid at one step, several at once. A tensor can be lent for reading
/// any number of times, or else once for writing, until the step is left or entered again.
///
/// Each method fails for a handle from another pool, a tensor that is not valid at this step or is
/// already lent, and an external one that is unbound. An offloaded tensor is lent only to the steps
/// that were said to use it.
#[derive(Debug)]
pub struct Step<'a> {
    pool: &'a Pool,
    step: usize,
    /// The record of loans is not kept with atomic updates.
    one_thread: PhantomData<Cell<()>>,
}

impl<'a> Step<'a> {
    /// Lends a tensor to be read.
    ///
    /// # Errors
    /// Fails as [every loan](Step) does, or if it has no value or could not be brought back.
    pub fn read<T: Element>(&self, tensor: Handle<T>) -> Result<View<'a, T>> {
        // SAFETY: `Requests` makes a `Handle<T>` only for a tensor of `T`s, and `lend` checks its owner.
        unsafe { self.lend(&tensor.window, Access::Read)?.view() }
    }

    /// Lends a tensor to be read and written.
    ///
    /// # Errors
    /// Fails as [`Step::read`] does, or if it is a broadcast or is bound read-only.
    pub fn update<T: Element>(&self, tensor: Handle<T>) -> Result<ViewMut<'a, T>> {
        // SAFETY: `Requests` makes a `Handle<T>` only for a tensor of `T`s, and `lend` checks its owner.
        unsafe { self.lend(&tensor.window, Access::Update)?.view_mut() }
    }

    /// Lends a tensor as an op's destination. It has a value once the op has succeeded.
    ///
    /// # Errors
    /// Fails as [`Step::update`] does, except that a tensor that is written whole needs no value
    /// yet.
    pub fn write<T: Element>(&self, tensor: Handle<T>) -> Result<UninitView<'a, T>> {
        // SAFETY: `Requests` makes a `Handle<T>` only for a tensor of `T`s, and `lend` checks its owner.
        Ok(unsafe { self.lend(&tensor.window, Access::Write)?.destination() })
    }

    /// Lends bytes by their address, with every check and without the cost of a view.
    ///
    /// # Safety
    /// The tensor counts as written from now on, so its bytes must not be read unless they have been.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn address(&self, tensor: &Handle<u8>, access: Access) -> Result<*mut u8> {
        Ok(self.lend(&tensor.window, access)?.address(access))
    }

    fn lend<'w>(&self, window: &'w Window, access: Access) -> Result<Loan<'a, 'w>> {
        let (pool, step, op) = (self.pool, self.step, access.name());
        let request = pool.plan.requests().get(op, window)?;
        let (location, slot) =
            (&pool.plan.parts.schedule.locations[window.tensor], &pool.slots[window.tensor]);
        let (name, validity) = (&request.name, &location.validity);
        if !validity.contains(&step) {
            bail!(
                OutOfBounds,
                "{op}: {name:?} is valid in steps {validity:?}, and this is step {step}"
            );
        }
        if location.swap.is_some() && !request.uses.contains_key(&step) {
            bail!(
                InvalidArgument,
                "{op}: {name:?} is offloaded, and step {step} was not said to use it"
            );
        }
        if !slot.has_place() {
            bail!(Unwritten, "{op}: the external tensor {name:?} is not bound in this iteration");
        }
        let (shared, last) = (2 * pool.lendings, slot.lent.load(Relaxed));
        if last > shared || last == shared && access != Access::Read {
            let how = if last > shared { "written" } else { "read" };
            bail!(InvalidArgument, "{op}: step {step} has already lent {name:?} to be {how}");
        }
        // SAFETY: the checked plan gives this place to no other tensor at this step, and entering the
        // step finished the tensor's transfer. Earlier loans of it allow this one, and later ones will see it.
        let loan = unsafe { Loan::new(slot, pool.device(), request, window, access) }?;
        slot.lent.store(shared + u64::from(access != Access::Read), Relaxed);
        Ok(loan)
    }
}
