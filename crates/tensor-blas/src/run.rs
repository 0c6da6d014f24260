//! Running a call into a destination, in scratch that is lent or borrowed.

use tensor_core::backend::{RawView, Work};
use tensor_core::{Destination, Result, Scratch, bail};

use crate::backend::Write;
use crate::call::Call;
use crate::cpu::Small;
use crate::dispatch::Multiplier;

impl Call<'_> {
    /// `to` has the left operand's element type.
    #[inline]
    pub fn run<D: Destination>(&self, to: D, scratch: Option<&mut Scratch>) -> Result<D::Output> {
        let target = to.target();
        let device = self.options.device.unwrap_or(target.device());
        if let Some(scratch) = &scratch {
            device.check_operand("matmul", "the scratch", scratch.device())?;
        }
        if let Some(small) = Small::new(self, target, device) {
            // SAFETY: `Small::new` checked the operands against this destination, and `run` writes
            // all of it, reading it only to accumulate.
            return unsafe { to.write_with(|c| small.run(self, c)) };
        }
        // The destination is consumed while its description is still in use.
        let (device, layout) = (device.clone(), *target.layout());
        device.check_operand("matmul", "the destination", target.device())?;
        let c = RawView::new(target.ptr(), target.dtype(), &layout, &device);
        let (mut to, mut output) = (Some(to), None);
        self.run_checked(c, scratch, &mut |kernel| {
            let to = to.take().expect("the destination is written once");
            // SAFETY: `kernel` computes into `c`, which is this destination, and `BlasKernels` promises
            // that a kernel that succeeds has written every element.
            output = Some(unsafe { to.write_with(|_| kernel()) }?);
            Ok(())
        })?;
        Ok(output.expect("a product that succeeds has written its destination"))
    }

    /// Checks the product and finds its scratch, and then hands `write` the kernel's call.
    #[inline(never)]
    fn run_checked(
        &self,
        c: RawView<'_>,
        lent: Option<&mut Scratch>,
        write: &mut Write<'_>,
    ) -> Result<()> {
        let problem = self.problem(&self.shapes()?, c, c.device())?;
        let kernels = Multiplier::of(self.packing, c.device())?;
        let Some(problem) = &problem else { return write(&|| Ok(())) };
        let Some(lent) = lent else {
            // SAFETY: the problem passed its checks, and `c` is a destination's.
            return unsafe { kernels.matmul_in(problem, Work::of(c.device()), write) };
        };
        let (needed, has, scratch) =
            (kernels.scratch_bytes(problem)?, lent.bytes(), lent.as_mut_ptr());
        if has < needed {
            let (a, b) = (self.a.shape(), self.b.shape());
            bail!(
                InvalidArgument,
                "matmul: {a:?} x {b:?} needs {needed} bytes of scratch, and got {has}"
            );
        }
        // SAFETY: the problem passed its checks, `c` is a destination's, and the scratch is enough.
        write(&|| unsafe { kernels.matmul(problem, scratch) })
    }
}
