//! The one trait through which a graph holds any op.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use tensor_core::Result;
use tensor_core::op::{InPlace, Op, Queueing, RawCall, Results};

use super::dim::Dim;
use super::launch::{Launch, Operands};
use super::ty::Type;

/// An op as a node holds it. Every [`Op`] that can be compared and shared between threads is one already.
/// Implement this trait itself only for an op that needs more of a graph, such as a symbolic setting.
///
/// Its results must depend on its inputs alone: a program may compute them once for constant inputs, or
/// not at all if nothing needs them. Two ops that are equal must compute the same.
///
/// # Safety
/// For operands of the types that [`results`](Self::results) has accepted, whose conditions hold, a
/// [`run`](Self::run) that returns `Ok` has written a valid value to every element of each destination.
/// One that fails leaves each element that was valid with some valid value. The op reads nothing but its
/// operands, and writes nothing but its destinations and its work memory.
pub unsafe trait Operation: Any + Comparable + fmt::Debug + Send + Sync {
    /// What errors and listings call it.
    fn name(&self) -> &str;

    /// Its shape rule, which adds the type and shape of each result.
    ///
    /// # Errors
    /// Fails, saying why, if it does not take such operands.
    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()>;

    /// The sizes among its settings, whose values a run must know.
    fn sizes(&self) -> &[Dim] {
        &[]
    }

    /// Whether a result may be written over this operand. By default none may.
    fn in_place(&self, input: usize) -> InPlace {
        let _ = input;
        InPlace::Never
    }

    /// Whether it can write a destination of any strides. If not, each is row-major with no gaps.
    fn writes_any_strides(&self) -> bool {
        false
    }

    /// When a run on operands of these types can fail, on a device that works.
    fn failure(&self, inputs: &[&Type]) -> Failure {
        let _ = inputs;
        Failure::Never
    }

    /// The most work memory that it takes for these sizes or smaller ones.
    ///
    /// # Errors
    /// Fails if the device cannot run the op.
    fn work_bytes(&self, operands: &Operands<'_>) -> Result<usize> {
        let _ = operands;
        Ok(0)
    }

    /// Makes the checks that come before anything is written.
    ///
    /// # Errors
    /// Fails for an operand that the op cannot take, such as an index that is out of bounds.
    ///
    /// # Safety
    /// As for [`run`](Self::run), but that nothing has been checked yet.
    unsafe fn check(&self, launch: &Launch<'_>) -> Result<()> {
        let _ = launch;
        Ok(())
    }

    /// Writes every element of the destinations, which may be empty.
    ///
    /// # Errors
    /// Fails if the device does, or as [`failure`](Self::failure) says.
    ///
    /// # Safety
    /// The views have the node's types, its conditions hold, and `check` has passed. The inputs are
    /// written. The outputs are exclusive, and apart from the inputs unless `in_place` allows it.
    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()>;

    /// The op as a listing shows it, given what that calls each operand.
    fn describe(&self, operands: &[String]) -> String {
        format!("{}({})", self.name(), operands.join(", "))
    }

    /// Hashes the settings that may take many values in one graph, beyond its [sizes](Self::sizes). That
    /// speeds up the search for equal nodes. Equal ops must hash the same.
    fn hash_settings(&self, state: &mut dyn Hasher) {
        let _ = state;
    }

    /// The operand that it takes as packed weights, if that is a constant matrix.
    #[doc(hidden)]
    fn packs(&self) -> Option<usize> {
        None
    }

    /// Whether it draws from the run's random stream.
    #[doc(hidden)]
    fn draws(&self) -> bool {
        false
    }

    /// What its check and its run do on a device with a command queue, which safety rests on.
    #[doc(hidden)]
    fn queueing(&self) -> Queueing {
        Queueing::Unknown
    }
}

/// When an op can fail for its data. A program writes over a state only where no later failure is possible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The op fails only if the device does.
    Never,
    /// The op can fail in its [check](Operation::check), before it has written anything.
    BeforeWriting,
    /// The op can fail at any point.
    WhileWriting,
}

/// `==` with an op of any type. Every `PartialEq` has it.
pub trait Comparable {
    /// Whether `other` has this type and is equal.
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: PartialEq + Any> Comparable for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

// SAFETY: `Op` has the same duties, and `RawCall` makes its checks again with each run's sizes.
unsafe impl<O: Op + PartialEq + fmt::Debug + Send + Sync + 'static> Operation for O {
    fn name(&self) -> &str {
        Op::name(self)
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        Op::results(self, inputs, results)
    }

    fn in_place(&self, input: usize) -> InPlace {
        Op::in_place(self, input)
    }

    fn writes_any_strides(&self) -> bool {
        true
    }

    fn failure(&self, inputs: &[&Type]) -> Failure {
        if self.can_fail(inputs) { Failure::BeforeWriting } else { Failure::Never }
    }

    fn work_bytes(&self, operands: &Operands<'_>) -> Result<usize> {
        RawCall::new(self, operands.inputs).work_bytes(operands.outputs)
    }

    unsafe fn check(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: a launch's inputs are written, and nothing changes them during the step.
        unsafe { RawCall::new(self, launch.inputs).check(launch.outputs, launch.work) }
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: `check` has passed, and the views overlap only where the op's `in_place` allows.
        unsafe { RawCall::new(self, launch.inputs).run(launch.outputs, launch.work) }
    }

    fn describe(&self, operands: &[String]) -> String {
        Op::describe(self, operands)
    }

    fn queueing(&self) -> Queueing {
        Op::queueing(self)
    }
}

/// An op of any type, shared by the copies of its node. Two are equal if their types and settings are.
#[derive(Clone)]
pub(crate) struct AnyOp {
    op: Arc<dyn Operation>,
    /// The way to the op's gradient rule. Its type belongs to the builder, which is a floor higher.
    pub rule: Option<&'static (dyn Any + Send + Sync)>,
}

impl AnyOp {
    /// An op with no gradient rule.
    pub fn new(op: impl Operation) -> AnyOp {
        AnyOp { op: Arc::new(op), rule: None }
    }

    /// The op, if it is an `O`.
    pub fn downcast<O: Operation>(&self) -> Option<&O> {
        (&*self.op as &dyn Any).downcast_ref()
    }
}

impl Deref for AnyOp {
    type Target = dyn Operation;

    #[inline]
    fn deref(&self) -> &dyn Operation {
        &*self.op
    }
}

impl PartialEq for AnyOp {
    fn eq(&self, other: &AnyOp) -> bool {
        Arc::ptr_eq(&self.op, &other.op) || (*self.op).equals(&*other.op)
    }
}

impl Eq for AnyOp {}

impl Hash for AnyOp {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.name(), self.sizes()).hash(state);
        self.hash_settings(state);
    }
}

impl fmt::Debug for AnyOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.op.fmt(f)
    }
}
