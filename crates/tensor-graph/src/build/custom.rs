//! Ops from outside the crate that need no `unsafe`.

use std::fmt;
use std::hash::Hasher;

use tensor_core::op::{Results, operands};
use tensor_core::{Device, Result, bail};

use super::backprop::Backprop;
use super::call::Call;
use super::function::Function;
use super::gradient::Gradient;
use crate::ir::{Dim, Failure, Launch, Operands, Operation, Type, Value};

/// An op of your own, for [`Function::custom`]. It needs no `unsafe`.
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

    /// The type of its result.
    ///
    /// # Errors
    /// It should fail, saying why, if the op does not take these inputs.
    fn output(&self, inputs: &[Type]) -> Result<Type>;

    /// The most that [`Call::scratch`] is asked for in a run on `device`, with inputs of up to these
    /// shapes. Each request counts as its bytes rounded up to 64.
    fn scratch_bytes(&self, device: &Device, largest: &[&[usize]]) -> usize {
        let _ = (device, largest);
        0
    }

    /// Writes [`Call::output`].
    ///
    /// # Errors
    /// An error fails the run, and so does `Ok` if the output was not written.
    fn run(&self, call: &Call<'_>) -> Result<()>;

    /// Its rule for gradients. Given the `gradient` with respect to its `output`, it adds to `f`
    /// the one with respect to each input, of that input's type and shape, or gives `None` for
    /// zero.
    ///
    /// # Errors
    /// The default fails, saying that there is no rule.
    fn gradients(
        &self,
        f: &Function<'_>,
        inputs: &[Value],
        output: Value,
        gradient: Value,
    ) -> Result<Vec<Option<Value>>> {
        let _ = (f, inputs, output, gradient);
        bail!(
            Unsupported,
            "it has no rule: implement `CustomOp::gradients`, or `detach` its result"
        )
    }
}

impl Function<'_> {
    /// Adds an op of your own, with up to 16 inputs.
    ///
    /// # Errors
    /// Fails for more, or where its [`CustomOp::output`] does.
    pub fn custom(&self, op: impl CustomOp, inputs: &[Value]) -> Result<Value> {
        self.apply_one(Custom(Box::new(op)), inputs)
    }
}

/// A [`CustomOp`] as a node's op.
pub(crate) struct Custom(Box<dyn CustomOp>);

/// Nothing says whether two custom ops compute the same, so each equals only itself.
impl PartialEq for Custom {
    fn eq(&self, other: &Custom) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

// SAFETY: the op reaches its operands only through `Call`, which fails unless the output was written.
unsafe impl Operation for Custom {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let ty = self.0.output(&Vec::from_iter(inputs.iter().map(|&ty| ty.clone())))?;
        results.push(ty.dtype, &[&ty.shape])
    }

    fn failure(&self, _: &[&Type]) -> Failure {
        Failure::WhileWriting
    }

    fn work_bytes(&self, largest: &Operands<'_>) -> Result<usize> {
        let shapes = Vec::from_iter(largest.inputs.iter().map(|input| input.shape()));
        let [out] = operands(largest.outputs)?;
        Ok(self.0.scratch_bytes(out.device(), &shapes))
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        let [out] = operands(launch.outputs)?;
        // SAFETY: a launch's inputs are written and its work memory is lent. The op never works in place.
        unsafe { Call::run(|call| self.0.run(call), launch.inputs, out, launch.work) }
    }

    fn hash_settings(&self, state: &mut dyn Hasher) {
        state.write_usize(std::ptr::from_ref(self).addr());
    }
}

impl Gradient for Custom {
    fn gradients(&self, node: &Backprop<'_, '_>) -> Result<Vec<Option<Value>>> {
        let Backprop { f, inputs, .. } = node;
        let gradients = self.0.gradients(f, inputs, node.output(), node.gradient())?;
        if gradients.len() != inputs.len() {
            bail!(
                InvalidArgument,
                "its rule gave {} gradients for {} inputs",
                gradients.len(),
                inputs.len()
            );
        }
        for (&input, gradient) in inputs.iter().zip(&gradients) {
            gradient.map_or(Ok(()), |gradient| f.check_alike("its rule", input, gradient))?;
        }
        Ok(gradients)
    }
}
