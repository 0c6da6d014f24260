//! Layer and RMS normalisation.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{
    Eager, InPlace, Input, Op, Queueing, Results, Typed, floats, operands, same_shape, same_type,
};
use tensor_core::{AsView, Destination, Float, Result, Tensor, bail};

use crate::backend::{Kernel, NormArgs, OpKernels};

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias` along the last axis. The variance
/// divides by that axis's size, `n`.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([1, 2], &[3.0f32, 7.0])?;
/// let (weight, bias) = (View::from_slice([2], &[1.0, 2.0])?, View::from_slice([2], &[0.0, 0.5])?);
/// assert_eq!(tensor_ops::layer_norm(x, weight, bias, 1e-12)?.as_slice()?, [-1.0, 2.5]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails unless `weight` and `bias` are `[n]` and `epsilon` is finite and not negative.
pub fn layer_norm<X: AsView<Elem: Float>>(
    x: X,
    weight: impl AsView<Elem = X::Elem>,
    bias: impl AsView<Elem = X::Elem>,
    epsilon: f64,
) -> Result<Tensor<X::Elem>> {
    let inputs = [Input::of(&x), Input::of(&weight), Input::of(&bias)];
    Eager::new(&Norm { epsilon, centres: true }, &inputs).allocate()
}

/// [`layer_norm`] into `to`.
///
/// # Errors
/// Fails as [`layer_norm`] does, or if `to` has another shape than the result.
pub fn layer_norm_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    weight: impl AsView<Elem = D::Elem>,
    bias: impl AsView<Elem = D::Elem>,
    epsilon: f64,
    to: D,
) -> Result<D::Output> {
    let inputs = [Input::of(&x), Input::of(&weight), Input::of(&bias)];
    Eager::new(&Norm { epsilon, centres: true }, &inputs).write(to)
}

/// `x / sqrt(mean(x^2) + epsilon) * weight` along the last axis.
///
/// ```
/// # use tensor_core::View;
/// let (x, weight) = (View::from_slice([2], &[4.0f32, -4.0])?, View::from_slice([2], &[1.0, 3.0])?);
/// assert_eq!(tensor_ops::rms_norm(x, weight, 1e-12)?.as_slice()?, [1.0, -3.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails as [`layer_norm`] does.
pub fn rms_norm<X: AsView<Elem: Float>>(
    x: X,
    weight: impl AsView<Elem = X::Elem>,
    epsilon: f64,
) -> Result<Tensor<X::Elem>> {
    Eager::new(&Norm { epsilon, centres: false }, &[Input::of(&x), Input::of(&weight)]).allocate()
}

/// [`rms_norm`] into `to`.
///
/// # Errors
/// Fails as [`rms_norm`] does, or if `to` has another shape than the result.
pub fn rms_norm_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    weight: impl AsView<Elem = D::Elem>,
    epsilon: f64,
    to: D,
) -> Result<D::Output> {
    Eager::new(&Norm { epsilon, centres: false }, &[Input::of(&x), Input::of(&weight)]).write(to)
}

/// The op behind [`layer_norm`] and [`rms_norm`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// What is added to the variance.
    pub epsilon: f64,
    /// Whether it is a layer norm, which subtracts the mean and takes a bias.
    pub centres: bool,
}

impl Norm {
    /// `x`, the weight and the bias.
    fn operands<T: Copy>(&self, inputs: &[T]) -> Result<(T, T, Option<T>)> {
        match self.centres {
            true => operands(inputs).map(|[x, weight, bias]| (x, weight, Some(bias))),
            false => operands(inputs).map(|[x, weight]| (x, weight, None)),
        }
    }

    fn kernel<'a>(&self, inputs: &[RawView<'a>], outputs: &[RawView<'a>]) -> Result<Kernel<'a>> {
        let ((x, weight, bias), [out]) = (self.operands(inputs)?, operands(outputs)?);
        Ok(Kernel::Norm(NormArgs { x, weight, bias, epsilon: self.epsilon, out }))
    }
}

// SAFETY: the kernel writes the whole of its output, which may be `x`.
unsafe impl Op for Norm {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        if self.centres { "layer_norm" } else { "rms_norm" }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x", "the weight", "the bias"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let ((x, weight, bias), epsilon) = (self.operands(inputs)?, self.epsilon);
        let (dtype, shape) = (floats(same_type(x, inputs)?)?, x.shape());
        let Some(&n) = shape.last() else {
            bail!(Shape, "x is [], and needs an axis");
        };
        for (name, vector) in [("the weight", Some(weight)), ("the bias", bias)] {
            if let Some(vector) = vector.filter(|vector| !same_shape(vector.shape(), &[n])) {
                bail!(Shape, "{name} is {:?}, and x {shape:?} needs [{n}]", vector.shape());
            }
        }
        if !(0.0..f64::INFINITY).contains(&epsilon) {
            bail!(InvalidArgument, "epsilon is {epsilon}, and must be finite and 0 or more");
        }
        results.push(dtype, &[shape])
    }

    fn in_place(&self, input: usize) -> InPlace {
        if input == 0 { InPlace::Overwrites } else { InPlace::Never }
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        kernels.measure(&self.kernel(inputs, outputs)?)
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
        // SAFETY: the rule has checked the types, the lengths of the vectors and epsilon.
        unsafe { kernels.run(&self.kernel(inputs, outputs)?, work) }
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("epsilon {:e}", self.epsilon)]
    }
}
