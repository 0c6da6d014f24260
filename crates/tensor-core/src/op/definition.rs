//! The trait that holds all that there is to say about an op.

use super::operands::Typed;
use super::results::Results;
use crate::backend::{RawView, Work};
use crate::{Device, Result};

/// An op and its settings.
///
/// The errors of its methods leave out the op's name, which the caller puts in front.
///
/// # Safety
/// For operands that [`results`](Self::results) and [`check_elements`](Self::check_elements) accept, and
/// destinations of the types that they give, a [`launch`](Self::launch) that returns `Ok` has written a
/// valid value to every element of each destination. One that fails leaves each element that was valid
/// with some valid value. It reads nothing but its operands, writes nothing but its destinations and its
/// work memory, and is right in every overlap that [`in_place`](Self::in_place) allows.
pub unsafe trait Op {
    /// The kernels that it needs of a device, such as `dyn OpKernels`. [`Device`] stands for none.
    type Kernels: FindKernels + ?Sized;

    /// What errors and listings call it.
    fn name(&self) -> &'static str;

    /// What errors call each operand.
    fn operand_names(&self) -> &'static [&'static str];

    /// Its shape rule, which adds the type and shape of each result.
    ///
    /// # Errors
    /// It makes every check that needs only the operands' number, types and shapes.
    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()>;

    /// Whether a result may be written over this operand. By default none may.
    fn in_place(&self, input: usize) -> InPlace {
        let _ = input;
        InPlace::Never
    }

    /// Whether a run can refuse operands of these types, for their elements or for the values of
    /// symbolic sizes. What the rule [requires](Results::require) does not count. By default it cannot.
    fn can_fail<T: Typed>(&self, inputs: &[T]) -> bool {
        let _ = inputs;
        false
    }

    /// Checks the operands' elements, such as indices, before anything is written.
    ///
    /// # Errors
    /// Fails for an element that the op cannot take.
    ///
    /// # Safety
    /// The shape rule has accepted the operands. They are written, and `kernels` can reach them.
    unsafe fn check_elements(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        let _ = (kernels, inputs, work);
        Ok(())
    }

    /// The most work memory that `check_elements` and `launch` take, for these sizes or smaller ones,
    /// with any strides. It looks at no address. Each size is its own upper bound, so sizes that are equal
    /// in a run are equal here, but the parts of a sum need not add up.
    ///
    /// # Errors
    /// Fails if the device cannot run the op.
    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize>;

    /// Writes the results, which may have any strides and are not all empty. It allocates nothing.
    ///
    /// # Errors
    /// Fails only if the device does, or has no room for the work memory.
    ///
    /// # Safety
    /// Both checks have passed for these views, and the inputs have not changed. The outputs are
    /// exclusive, and apart from each other and, unless `in_place` allows it, from the inputs.
    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()>;

    /// What its check and its launch do on a device with a command queue, which safety rests on.
    #[doc(hidden)]
    fn queueing(&self) -> Queueing {
        Queueing::Unknown
    }

    /// The settings that a listing shows after the operands, such as `axis 1`.
    fn settings(&self) -> Vec<String> {
        Vec::new()
    }

    /// The op as a listing shows it, given what that calls each operand.
    fn describe(&self, operands: &[String]) -> String {
        format!("{}({})", self.name(), [operands, &self.settings()].concat().join(", "))
    }
}

/// Whether an op can write a result over an operand that has the same address, strides and size of
/// element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InPlace {
    /// The two must be apart.
    Never,
    /// The op can write its result there.
    Overwrites,
    /// The result is the operand with a part changed, so working in place also saves a copy.
    Edits,
}

/// What an op does on a device with a command queue, when it is lent its work memory.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queueing {
    /// The op may wait, or work on the host.
    Unknown,
    /// The op only queues work, and stays in bounds whatever its operands hold.
    Launch,
    /// As `Launch`, and given a fault word, the op queues its check too. Its launch then writes valid
    /// values and stays in bounds, whatever the check will find.
    CheckAndLaunch,
}

/// An op crate's trait of kernels, which can be looked up on a device.
pub trait FindKernels {
    /// The kernels of `device`.
    ///
    /// # Errors
    /// Fails, naming `op`, if the device has none.
    fn of<'a>(op: &str, device: &'a Device) -> Result<&'a Self>;
}

/// An op that only copies needs nothing more than the device.
impl FindKernels for Device {
    fn of<'a>(_: &str, device: &'a Device) -> Result<&'a Device> {
        Ok(device)
    }
}
