//! Ops that are a few kernels, one after another. The same code measures them and runs them.

use std::ptr::null_mut;

use tensor_core::Result;
use tensor_core::backend::{Lease, RawView, Work};

use crate::backend::{Formula, Kernel, OpKernels};
use crate::ops::map::Map;
use crate::parts::copy_along;

/// The kernels of one call of an op, and the work memory between them.
pub(crate) struct Sequence<'a> {
    kernels: &'a (dyn OpKernels + 'static),
    /// With none, the kernels are only measured.
    work: Option<Work<'a>>,
    lease: Option<Lease>,
    /// The bytes that the op has taken, and the most that one of its kernels takes.
    bytes: [usize; 2],
}

type Steps<'s> = &'s dyn Fn(&mut Sequence<'_>) -> Result<()>;

impl Sequence<'_> {
    /// The most work memory that `steps` take. It touches no element.
    pub(crate) fn measure(kernels: &(dyn OpKernels + 'static), steps: Steps<'_>) -> Result<usize> {
        let mut sequence = Sequence { kernels, work: None, lease: None, bytes: [0; 2] };
        steps(&mut sequence)?;
        Ok(sequence.bytes[0].saturating_add(sequence.bytes[1]))
    }

    /// # Safety
    /// Every kernel of `steps` meets the contract of [`OpKernels::run`], but that its output may be empty.
    /// Every copy meets that of [`copy_along`].
    pub(crate) unsafe fn run(
        kernels: &(dyn OpKernels + 'static),
        work: Work<'_>,
        steps: Steps<'_>,
    ) -> Result<()> {
        steps(&mut Sequence { kernels, work: Some(work), lease: None, bytes: [0; 2] })
    }

    /// Whether this only measures. It must then be given the kernels that any smaller sizes would run.
    pub(crate) fn measures(&self) -> bool {
        self.work.is_none()
    }

    /// Unwritten memory until the sequence ends. It may be asked for once.
    pub(crate) fn take(&mut self, bytes: usize) -> Result<*mut u8> {
        assert!(self.lease.is_none(), "a sequence has one block of work memory");
        self.bytes[0] = bytes.div_ceil(64).saturating_mul(64);
        self.lease = self.work.as_mut().map(|work| work.take(bytes)).transpose()?;
        Ok(self.lease.as_ref().map_or(null_mut(), Lease::ptr))
    }

    pub(crate) fn kernel(&mut self, kernel: &Kernel<'_>) -> Result<()> {
        match self.work {
            None => self.bytes[1] = self.bytes[1].max(self.kernels.measure(kernel)?),
            Some(_) if kernel.output().layout().is_empty() => {}
            // SAFETY: only `Sequence::run` lends work memory, and its caller vouches for each kernel.
            Some(work) => unsafe { self.kernels.run(kernel, work) }?,
        }
        Ok(())
    }

    /// A formula of one output, whose inputs broadcast to `out`.
    pub(crate) fn map(
        &mut self,
        formula: &Formula,
        inputs: &[RawView<'_>],
        out: RawView<'_>,
    ) -> Result<()> {
        Map(formula).with_kernel(inputs, &[out], |kernel| self.kernel(kernel))
    }

    /// As [`copy_along`].
    pub(crate) fn copy(
        &self,
        axes: &[(usize, [isize; 2])],
        from: RawView<'_>,
        to: RawView<'_>,
    ) -> Result<()> {
        // SAFETY: only `Sequence::run` makes a sequence that does not just measure, and its caller vouches for
        // each copy.
        if self.measures() { Ok(()) } else { unsafe { copy_along(axes, from, to) } }
    }

    /// Writes `value`, cast to the type of `out`, to every element.
    pub(crate) fn fill(&mut self, out: RawView<'_>, value: f64) -> Result<()> {
        let mut formula = Formula::EMPTY;
        let constant = formula.constant(value, out.dtype())?;
        formula.output(constant)?;
        self.map(&formula, &[], out)
    }
}

/// The methods `work_bytes` and `launch` of an op whose method `steps` takes a [`Sequence`], the inputs and the
/// one output. The op's `unsafe impl` vouches that those steps are valid for operands that it has accepted.
macro_rules! sequence_methods {
    () => {
        fn work_bytes(
            &self,
            kernels: &Self::Kernels,
            inputs: &[RawView<'_>],
            outputs: &[RawView<'_>],
        ) -> Result<usize> {
            Sequence::measure(kernels, &|sequence| self.steps(sequence, inputs, outputs[0]))
        }

        unsafe fn launch(
            &self,
            kernels: &Self::Kernels,
            inputs: &[RawView<'_>],
            outputs: &[RawView<'_>],
            work: Work<'_>,
        ) -> Result<()> {
            // SAFETY: both of the op's checks have passed, which is all that its steps rest on.
            unsafe {
                Sequence::run(kernels, work, &|sequence| self.steps(sequence, inputs, outputs[0]))
            }
        }
    };
}

pub(crate) use sequence_methods;
