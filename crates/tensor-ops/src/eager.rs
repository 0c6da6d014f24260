//! The safe way from borrowed tensors to an [`Op`]: check, then write a destination.

use tensor_core::__private::{Node, Tree};
use tensor_core::backend::{RawView, Work};
use tensor_core::{AsView, Destination, Device, Element, Result, Tensor, Uninit, ViewMut};

use crate::op::Op;

/// Elements that are written, and unchanged for `'a`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Input<'a>(RawView<'a>);

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn of(operand: &'a impl AsView) -> Self {
        Input(operand.as_raw())
    }

    /// The elements of an operand that is a view.
    #[inline]
    pub(crate) fn of_tree(operand: &'a dyn Tree) -> Option<Self> {
        if let Node::View(view) = operand.root() { Some(Input(view)) } else { None }
    }

    #[inline]
    pub(crate) fn raw(self) -> RawView<'a> {
        self.0
    }
}

/// One use of an op that has one output.
#[derive(Clone, Copy)]
pub(crate) struct Eager<'a> {
    name: &'static str,
    op: Op<'a>,
    inputs: &'a [RawView<'a>],
}

impl<'a> Eager<'a> {
    pub(crate) fn new(op: Op<'a>, inputs: &'a [Input<'a>]) -> Self {
        Eager::named(op.name(inputs.len()), op, inputs)
    }

    /// With errors that call the op `name`.
    pub(crate) fn named(name: &'static str, op: Op<'a>, inputs: &'a [Input<'a>]) -> Self {
        // SAFETY: an `Input` is transparent.
        let inputs = unsafe { std::slice::from_raw_parts(inputs.as_ptr().cast(), inputs.len()) };
        Eager { name, op, inputs }
    }

    pub(crate) fn inputs(self) -> &'a [RawView<'a>] {
        self.inputs
    }

    /// Into a new tensor on the first input's device.
    pub(crate) fn allocate<T: Element>(self) -> Result<Tensor<T>> {
        self.allocate_on(None)
    }

    /// Into a new tensor on `device`, or else on the first input's.
    pub(crate) fn allocate_on<T: Element>(self, device: Option<&Device>) -> Result<Tensor<T>> {
        let (_, result) = self.op.result_as(self.name, self.inputs)?;
        self.write(Uninit::new(device.unwrap_or(self.inputs[0].device()), result.shape())?)
    }

    pub(crate) fn write<D: Destination>(self, to: D) -> Result<D::Output> {
        self.check(to.target())?;
        // SAFETY: the check has passed, a destination is exclusive, and `run` writes all of it.
        unsafe { to.write_with(|out| self.run(out)) }
    }

    /// Into the first input, for an op that allows it.
    ///
    /// # Safety
    /// The first input is `x`, and the others do not come from it.
    pub(crate) unsafe fn update<T: Element>(self, x: &ViewMut<'_, T>) -> Result<()> {
        debug_assert!(matches!(self.op, Op::Map(_) | Op::ScatterAdd { .. }));
        self.check(x.as_raw())?;
        // SAFETY: the check has passed, and nothing but the first input reaches these elements.
        unsafe { self.run(x.as_raw()) }
    }

    fn check(&self, out: RawView<'_>) -> Result<()> {
        // SAFETY: each input is an `Input`.
        unsafe { self.op.check_as(self.name, self.inputs, &[out], Work::of(out.device())) }
    }

    /// # Safety
    /// As for [`Op::run`].
    unsafe fn run(&self, out: RawView<'_>) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.op.run(self.inputs, &[out], Work::of(out.device())) }
    }
}
