//! The gradient of a convolution's filters.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Op, Queueing, Results, Shape, Typed, floats, operands, same_type};
use tensor_core::{Result, bail};

use super::conv::Layer;
use crate::backend::{ConvKernels, Problem};

/// The gradient of this layer's filters, given its input and the gradient of its result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FilterGradient(pub Layer);

impl FilterGradient {
    /// A transposed convolution has the gradient of the plain one that goes from its result to its input.
    fn problem<'a>(&self, inputs: &[RawView<'a>], outputs: &[RawView<'a>]) -> Result<Problem<'a>> {
        let ([x, y], [filters]) = (operands(inputs)?, operands(outputs)?);
        let (layer, x, y) =
            if self.0.is_transposed() { (self.0.reversed(), y, x) } else { (self.0, x, y) };
        Ok(Problem { device: filters.device(), ..layer.problem(x, layer.bank(filters), y)? })
    }
}

// SAFETY: the kernel writes all the filters. The rule has checked the batch and the channels, and kernels read the
// input only within its bounds.
unsafe impl Op for FilterGradient {
    type Kernels = dyn ConvKernels;

    fn name(&self) -> &'static str {
        "filter_gradient"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x", "the gradient"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let ([x, y], filters) = (operands(inputs)?, self.0.filters());
        self.0.check_images("x", x.shape(), 0)?;
        self.0.check_images("the gradient", y.shape(), 1)?;
        if x.shape()[0] != y.shape()[0] {
            bail!(
                Shape,
                "x is {:?} and the gradient {:?}, whose batches differ",
                x.shape(),
                y.shape()
            );
        }
        let mut shape = Shape::join(&[x.shape()])?;
        shape.iter_mut().zip(filters).for_each(|(to, &size)| *to = size.into());
        results.push(floats(same_type(x, inputs)?)?, &[&shape])
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        kernels.filter_gradient_bytes(&self.problem(inputs, outputs)?)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        // SAFETY: the rule has checked the operands, and the filters are the exclusive result.
        unsafe { kernels.filter_gradient(&self.problem(inputs, outputs)?, work) }
    }

    fn settings(&self) -> Vec<String> {
        self.0.settings()
    }
}
