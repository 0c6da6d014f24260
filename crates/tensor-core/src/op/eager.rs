//! The safe way from borrowed tensors to an op: check, then write a destination.

use super::call::RawCall;
use super::definition::{InPlace, Op};
use super::results::Results;
use crate::backend::{RawView, Work};
use crate::{AsView, Destination, Device, Element, Result, Tensor, Uninit, ViewMut, bail};

/// An operand whose elements are written, and stay unchanged for `'a`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Input<'a>(RawView<'a>);

impl<'a> Input<'a> {
    /// Borrows a tensor or a view.
    #[inline]
    pub fn of(operand: &'a impl AsView) -> Self {
        Input(operand.as_raw())
    }

    /// The operand that `raw` describes.
    ///
    /// # Safety
    /// Its elements are written, and stay unchanged for `'a`.
    #[inline]
    pub unsafe fn from_raw(raw: RawView<'a>) -> Self {
        Input(raw)
    }

    /// Where its elements are.
    #[inline]
    pub fn raw(self) -> RawView<'a> {
        self.0
    }
}

/// One eager use of an op. A call that is refused leaves its destinations as they were.
#[derive(Debug)]
pub struct Eager<'a, O> {
    call: RawCall<'a, O>,
    op: &'a O,
    device: Option<&'a Device>,
}

impl<'a, O: Op> Eager<'a, O> {
    /// `op` on `inputs`.
    #[inline]
    pub fn new(op: &'a O, inputs: &'a [Input<'a>]) -> Self {
        Eager::named(op.name(), op, inputs)
    }

    /// As [`Eager::new`], with errors that call the op `name`.
    #[inline]
    pub fn named(name: &'static str, op: &'a O, inputs: &'a [Input<'a>]) -> Self {
        // SAFETY: an `Input` is a transparent wrapper of a `RawView`.
        let inputs = unsafe { std::slice::from_raw_parts(inputs.as_ptr().cast(), inputs.len()) };
        Eager { call: RawCall::named(name, op, inputs), op, device: None }
    }

    /// Allocates results on `device`, if there is one. The default is the first operand's device.
    #[must_use]
    pub fn on(self, device: Option<&'a Device>) -> Self {
        Eager { device, ..self }
    }

    /// The operands.
    pub fn inputs(&self) -> &'a [RawView<'a>] {
        self.call.inputs()
    }

    /// Runs an op of one result into a new tensor.
    ///
    /// # Errors
    /// Fails as [`Eager::write`] does, or if the device is out of memory.
    pub fn allocate<T: Element>(self) -> Result<Tensor<T>> {
        let to = self.destination(0)?;
        self.write(to)
    }

    /// Runs an op of two results into new tensors.
    ///
    /// # Errors
    /// Fails as [`Eager::allocate`] does.
    pub fn allocate_pair<T: Element, U: Element>(self) -> Result<(Tensor<T>, Tensor<U>)> {
        let (first, second) = (self.destination(0)?, self.destination(1)?);
        self.write_pair(first, second)
    }

    /// Runs an op of one result into `to`.
    ///
    /// # Errors
    /// Fails as [`RawCall::check`] and [`RawCall::run`] do.
    pub fn write<D: Destination>(self, to: D) -> Result<D::Output> {
        self.check(&[to.target()])?;
        // SAFETY: the check has passed, a destination is exclusive, and `run` writes all of it.
        unsafe { to.write_with(|out| self.call.run(&[out], Work::of(out.device()))) }
    }

    /// Runs an op of two results into `first` and `second`.
    ///
    /// # Errors
    /// Fails as [`Eager::write`] does.
    pub fn write_pair<A: Destination, B: Destination>(
        self,
        first: A,
        second: B,
    ) -> Result<(A::Output, B::Output)> {
        self.check(&[first.target(), second.target()])?;
        let mut written = None;
        // SAFETY: the check has passed, each destination is exclusive, and `run` writes all of both.
        let first = unsafe {
            first.write_with(|a| {
                let run = |b: RawView<'_>| self.call.run(&[a, b], Work::of(a.device()));
                second.write_with(run).map(|output| written = Some(output))
            })
        }?;
        Ok((first, written.expect("a run that succeeds has written both destinations")))
    }

    /// Runs an op of one result over its first operand.
    ///
    /// # Errors
    /// Fails as [`Eager::write`] does.
    ///
    /// # Safety
    /// The first operand is `x`, and the others do not come from it.
    pub unsafe fn update<T: Element>(self, x: &ViewMut<'_, T>) -> Result<()> {
        assert_ne!(self.op.in_place(0), InPlace::Never, "the op cannot work in place");
        self.check(&[x.as_raw()])?;
        // SAFETY: the check has passed, and only the first operand, which the op may overwrite, reaches `x`.
        unsafe { self.call.run(&[x.as_raw()], Work::of(x.device())) }
    }

    /// New memory for the result with this number.
    fn destination<T: Element>(&self, number: usize) -> Result<Uninit<T>> {
        let mut results = Results::default();
        self.call.results(&mut results)?;
        let device = self.device.or_else(|| self.inputs().first().map(|x| x.device()));
        match (device, results.iter().nth(number)) {
            (Some(device), Some((_, shape))) => Uninit::new(device, shape),
            _ => {
                bail!(InvalidArgument, "{}: it has no device or no result {number}", self.op.name())
            }
        }
    }

    fn check(&self, outputs: &[RawView<'_>]) -> Result<()> {
        // SAFETY: each operand is an `Input`, which is written and stays unchanged.
        unsafe { self.call.check(outputs, Work::of(outputs[0].device())) }
    }
}
