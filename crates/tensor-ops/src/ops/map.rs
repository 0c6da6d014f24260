//! An elementwise formula as an op. Every elementwise function and expression runs through it.

use std::borrow::Borrow;

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{InPlace, Op, Queueing, Results, Shape, Typed, same_shape};
use tensor_core::{Result, bail};

use crate::backend::{FIND_BYTES, Fault, Formula, Kernel, MapArgs, OpKernels, Pointwise, Term};

/// A [`Formula`], or a reference to one. Its operands are the formula's inputs, which broadcast together,
/// and its results are the formula's outputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Map<F = Formula>(pub F);

impl<F: Borrow<Formula>> Map<F> {
    /// The kernel's inputs are broadcast to the outputs' shape.
    pub(crate) fn with_kernel<R>(
        &self,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        then: impl FnOnce(&Kernel<'_>) -> Result<R>,
    ) -> Result<R> {
        let formula = self.0.borrow();
        self.with_broadcast(inputs, outputs[0].shape(), |inputs| {
            then(&Kernel::Map(MapArgs { formula, inputs, outputs }))
        })
    }

    /// Calls `then` with the inputs broadcast to `shape`.
    #[inline]
    pub(crate) fn with_broadcast<R>(
        &self,
        inputs: &[RawView<'_>],
        shape: &[usize],
        then: impl FnOnce(&[RawView<'_>]) -> Result<R>,
    ) -> Result<R> {
        let formula = self.0.borrow();
        if inputs.iter().all(|x| same_shape(x.shape(), shape)) {
            return then(inputs);
        }
        let mut layouts = [const { None }; Formula::MAX_INPUTS];
        let mut wide = [inputs[0]; Formula::MAX_INPUTS];
        for ((&x, wide), layout) in inputs.iter().zip(&mut wide).zip(&mut layouts) {
            // An input that is an output must keep its very strides, those of size-1 axes too.
            *wide = match same_shape(x.shape(), shape) {
                true => x,
                false => {
                    x.with_layout(layout.insert(x.layout().broadcast_to(formula.name(), shape)?))
                }
            };
        }
        then(&wide[..inputs.len()])
    }
}

// SAFETY: the kernel writes the whole of each output, which may be any input, and no divisor is zero.
unsafe impl<F: Borrow<Formula>> Op for Map<F> {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        self.0.borrow().function().map_or("fused", Pointwise::name)
    }

    fn operand_names(&self) -> &'static [&'static str] {
        match self.0.borrow().terms() {
            [_, (Term::Apply(..), _)] => &["x"],
            [(Term::Input(_), _), (Term::Input(_) | Term::Constant(_), _), _] => &["a", "b"],
            _ => &[],
        }
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let formula = self.0.borrow();
        if formula.inputs().len() != inputs.len() {
            bail!(
                InvalidArgument,
                "it takes {} operands, not {}",
                formula.inputs().len(),
                inputs.len()
            );
        }
        let mut shape = Shape::join(&[inputs.first().map_or(&[], T::shape)])?;
        for (index, (x, &dtype)) in inputs.iter().zip(formula.inputs()).enumerate() {
            if x.dtype() != dtype {
                bail!(DType, "operand {index} is {}, and must be {dtype}", x.dtype());
            }
            if !same_shape(x.shape(), &shape) {
                shape = Shape::broadcast(&shape, x.shape())?;
            }
        }
        formula.outputs().iter().try_for_each(|&term| results.push(formula.dtype(term), &[&shape]))
    }

    fn in_place(&self, _: usize) -> InPlace {
        InPlace::Overwrites
    }

    fn can_fail<T: Typed>(&self, _: &[T]) -> bool {
        self.0.borrow().divisors().next().is_some()
    }

    unsafe fn check_elements(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        for divisor in self.0.borrow().divisors().map(|index| inputs[index]) {
            // The result is empty if any operand is, and then nothing is divided.
            if !inputs.iter().any(|x| x.layout().is_empty())
                // SAFETY: a divisor holds integers, which are written and within reach.
                && unsafe { kernels.check(divisor, Fault::Zero, work) }?.is_some()
            {
                let shape = divisor.shape();
                bail!(InvalidArgument, "integer division by zero: the divisor {shape:?} holds one");
            }
        }
        Ok(())
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        let bytes = self.with_kernel(inputs, outputs, |kernel| kernels.measure(kernel))?;
        Ok(if self.can_fail(inputs) { bytes.max(FIND_BYTES) } else { bytes })
    }

    fn queueing(&self) -> Queueing {
        let divides = self.0.borrow().divisors().next().is_some();
        if divides { Queueing::CheckAndLaunch } else { Queueing::Launch }
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        // SAFETY: the rule has checked the types and the broadcast. No divisor is zero, unless the
        // search was queued on a device whose kernel then gives 0.
        self.with_kernel(inputs, outputs, |kernel| unsafe { kernels.run(kernel, work) })
    }

    fn describe(&self, operands: &[String]) -> String {
        match self.0.borrow().function() {
            Some(function) => format!("{}({})", function.name(), operands.join(", ")),
            None => self.0.borrow().spell(operands),
        }
    }
}
