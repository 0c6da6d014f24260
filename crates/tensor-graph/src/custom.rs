//! Ops from outside the crate.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tensor_core::__private::Witness;
use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::{Device, Element, Result, UninitView, View, bail};

use crate::Type;
use crate::kernel::{readable, writable};

/// An op of your own, for [`Function::custom`](crate::Function::custom). It needs no `unsafe`.
///
/// Its result must depend on its inputs alone: a program may run it once for constant inputs, on the
/// device that holds them, or not at all if nothing needs the result.
///
/// ```
/// use tensor_core::Result;
/// use tensor_graph::{Call, CustomOp, Type};
///
/// /// Running totals of an f32 vector, on the CPU.
/// struct Totals;
///
/// impl CustomOp for Totals {
///     fn name(&self) -> &str {
///         "totals"
///     }
///
///     fn output(&self, inputs: &[Type]) -> Result<Type> {
///         Ok(inputs[0].clone())
///     }
///
///     fn run(&self, call: &Call<'_>) -> Result<()> {
///         let mut y = call.input::<f32>(0)?.copy_into(call.output()?)?;
///         y.iter_mut()?.fold(0.0, |total, x| {
///             *x += total;
///             *x
///         });
///         Ok(())
///     }
/// }
/// ```
pub trait CustomOp: Send + Sync + 'static {
    /// What errors and listings call it.
    fn name(&self) -> &str;

    /// The type of its result. It should fail, saying why, if it does not take these inputs.
    fn output(&self, inputs: &[Type]) -> Result<Type>;

    /// The most that [`Call::scratch`] is asked for in a run on `device`, with inputs of up to these
    /// shapes. Each request counts as its bytes rounded up to 64.
    fn scratch_bytes(&self, device: &Device, largest: &[&[usize]]) -> usize {
        let _ = (device, largest);
        0
    }

    /// Writes [`Call::output`]. The run fails if this does, or if it returns `Ok` without having
    /// done so.
    fn run(&self, call: &Call<'_>) -> Result<()>;

    /// Its rule for gradients. Given the `gradient` with respect to its `output`, it adds to `f` the one
    /// with respect to each input, of that input's type and shape, or gives `None` for zero. The
    /// default fails, saying that there is no rule.
    #[cfg(feature = "train")]
    fn gradients(
        &self,
        f: &crate::Function<'_>,
        inputs: &[crate::Value],
        output: crate::Value,
        gradient: crate::Value,
    ) -> Result<Vec<Option<crate::Value>>> {
        let _ = (f, inputs, output, gradient);
        bail!(
            Unsupported,
            "it has no rule: implement `CustomOp::gradients`, or `detach` its result"
        )
    }
}

/// The operands of one run of a [`CustomOp`].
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
    /// # Safety
    /// The inputs are written and stay unchanged. The output is exclusive. The work memory is lent.
    pub(crate) unsafe fn run(
        op: &dyn CustomOp,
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
        op.run(&call)?;
        if !call.written.0.into_inner() {
            bail!(Unwritten, "the op returned without writing its output");
        }
        Ok(())
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.output.device()
    }

    /// An input, of any strides. Fails if there is no such input, or if its elements are not `T`.
    pub fn input<T: Element>(&self, index: usize) -> Result<View<'_, T>> {
        match self.inputs.get(index) {
            // SAFETY: the promise of the caller of `run`.
            Some(&input) if input.dtype() == T::DTYPE => unsafe { readable(input) },
            Some(input) => bail!(DType, "input {index} holds {}, not {}", input.dtype(), T::DTYPE),
            None => {
                bail!(OutOfBounds, "there is no input {index}: the op has {}", self.inputs.len())
            }
        }
    }

    /// The packed destination of the result. Fails if its elements are not `T`, or at a second call.
    pub fn output<T: Element>(&self) -> Result<UninitView<'_, T>> {
        if self.output.dtype() != T::DTYPE {
            bail!(DType, "the output holds {}, not {}", self.output.dtype(), T::DTYPE);
        }
        if self.lent.replace(true) {
            bail!(InvalidArgument, "the output has been taken already");
        }
        // SAFETY: the promise of the caller of `run`, and this is the one window on it.
        Ok(unsafe { writable(self.output) }.with_witness(&self.written))
    }

    /// Unwritten work memory. Fails once more is asked for than [`CustomOp::scratch_bytes`] said.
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
