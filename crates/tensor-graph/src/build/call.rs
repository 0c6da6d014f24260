//! The safe door to the operands of a custom op.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tensor_core::__private::Witness;
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::{Device, Element, Result, UninitView, View, bail};

use crate::ir::{readable, writable};

/// The operands of one run of a [`CustomOp`](crate::CustomOp).
pub struct Call<'a> {
    inputs: &'a [RawView<'a>],
    output: RawView<'a>,
    work: Cell<Work<'a>>,
    lent: Cell<bool>,
    written: Written,
}

struct Written(AtomicBool);

impl Witness for Written {
    fn set_written(&self, written: bool) {
        self.0.store(written, Relaxed);
    }
}

impl<'a> Call<'a> {
    /// Lends the operands to `body`, and fails unless that writes the output.
    ///
    /// # Safety
    /// The inputs are written and stay unchanged. The output is exclusive. The work memory is lent.
    pub(super) unsafe fn run(
        body: impl FnOnce(&Call<'_>) -> Result<()>,
        inputs: &'a [RawView<'a>],
        output: RawView<'a>,
        work: Work<'a>,
    ) -> Result<()> {
        let call = Call {
            inputs,
            output,
            work: work.into(),
            lent: false.into(),
            written: Written(false.into()),
        };
        body(&call)?;
        if !call.written.0.into_inner() {
            bail!(Unwritten, "the op returned without writing its output");
        }
        Ok(())
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.output.device()
    }

    /// An input, of any strides.
    ///
    /// # Errors
    /// Fails if there is no such input, or if its elements are not `T`.
    pub fn input<T: Element>(&self, index: usize) -> Result<View<'_, T>> {
        match self.inputs.get(index) {
            // SAFETY: the elements are `T`s, and `run` was given inputs that are written and stay unchanged.
            Some(&input) if input.dtype() == T::DTYPE => unsafe { readable(input) },
            Some(input) => bail!(DType, "input {index} holds {}, not {}", input.dtype(), T::DTYPE),
            None => {
                bail!(OutOfBounds, "there is no input {index}: the op has {}", self.inputs.len())
            }
        }
    }

    /// The packed destination of the result.
    ///
    /// # Errors
    /// Fails if its elements are not `T`, or at a second call.
    pub fn output<T: Element>(&self) -> Result<UninitView<'_, T>> {
        if self.output.dtype() != T::DTYPE {
            bail!(DType, "the output holds {}, not {}", self.output.dtype(), T::DTYPE);
        }
        if self.lent.replace(true) {
            bail!(InvalidArgument, "the output has been taken already");
        }
        // SAFETY: the elements are `T`s, `run` was given them exclusively, and this is the one window on them.
        Ok(unsafe { writable(self.output) }.with_witness(&self.written))
    }

    /// Unwritten work memory.
    ///
    /// # Errors
    /// Fails once more is asked for than
    /// [`CustomOp::scratch_bytes`](crate::CustomOp::scratch_bytes) said.
    pub fn scratch<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<UninitView<'_, T>> {
        let (layout, mut work) = (Layout::contiguous(shape.as_ref())?, self.work.get());
        let lease = work.take(layout.bytes(T::DTYPE)?)?;
        self.work.set(work);
        // SAFETY: lent memory outlives its lease, and no later request gets these bytes.
        Ok(unsafe { UninitView::new(lease.ptr().cast(), layout, self.output.device()) })
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Call of {} inputs on {}", self.inputs.len(), self.device())
    }
}
