//! The eager convolution, as functions and as a builder.

use std::fmt;

use tensor_blas::Activation;
use tensor_core::backend::{RawView, Work};
use tensor_core::op::{RawCall, Results, Shape};
use tensor_core::{AsView, Destination, Device, Float, Result, Scratch, Tensor, Uninit, View};

use crate::checked::Checked;
use crate::ops::conv::{Convolve, Epilogue, Layer};
use crate::options::ConvOptions;
use crate::packed::Filters;
use crate::plan::Plan;

/// Convolves `x`, which is `[batch, inputs, ..]`, with `[outputs, inputs / groups, ..]`. Both have one, two or three
/// spatial axes. As in PyTorch, the filters are not flipped.
///
/// # Errors
/// Fails if the shapes or the types do not suit each other, if the channels do not divide into the groups, if a filter is
/// larger than the padded input, or if a setting is out of range.
pub fn conv<X: AsView<Elem: Float>>(
    x: X,
    filters: impl Filters,
    options: ConvOptions,
) -> Result<Tensor<X::Elem>> {
    Conv::new(x, filters, options).run()
}

/// [`conv`] into `to`.
///
/// # Errors
/// Fails as [`conv`] does, or if `to` has another shape than the result.
pub fn conv_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    filters: impl Filters,
    options: ConvOptions,
    to: D,
) -> Result<D::Output> {
    Conv::new(x, filters, options).run_into(to)
}

/// The transposed convolution of `x` with `[inputs, outputs / groups, ..]`: each element of `x` adds a multiple of the
/// filters to the result, and the padding is cut from that.
///
/// # Errors
/// Fails as [`conv`] does, or if the padding leaves nothing.
pub fn conv_transpose<X: AsView<Elem: Float>>(
    x: X,
    filters: impl Filters,
    options: ConvOptions,
) -> Result<Tensor<X::Elem>> {
    Conv::transposed(x, filters, options).run()
}

/// [`conv_transpose`] into `to`.
///
/// # Errors
/// Fails as [`conv_transpose`] does, or if `to` has another shape than the result.
pub fn conv_transpose_into<D: Destination<Elem: Float>>(
    x: impl AsView<Elem = D::Elem>,
    filters: impl Filters,
    options: ConvOptions,
    to: D,
) -> Result<D::Output> {
    Conv::transposed(x, filters, options).run_into(to)
}

/// `activation(convolution + bias + residual)`, in one pass. A call that is refused leaves its destination as it was.
#[must_use = "nothing happens until it is run or planned"]
pub struct Conv<'a, X: AsView, F: Filters> {
    x: X,
    filters: F,
    options: ConvOptions,
    transposed: bool,
    bias: Option<View<'a, X::Elem>>,
    residual: Option<View<'a, X::Elem>>,
    activation: Option<Activation>,
    device: Option<&'a Device>,
    scratch: Option<&'a mut Scratch>,
    plan: Option<&'a Plan>,
}

impl<'a, X: AsView<Elem: Float>, F: Filters> Conv<'a, X, F> {
    /// The convolution that [`conv`] computes.
    pub fn new(x: X, filters: F, options: ConvOptions) -> Self {
        let (bias, residual, activation, device, scratch, plan) = Default::default();
        Conv {
            x,
            filters,
            options,
            transposed: false,
            bias,
            residual,
            activation,
            device,
            scratch,
            plan,
        }
    }

    /// The convolution that [`conv_transpose`] computes.
    pub fn transposed(x: X, filters: F, options: ConvOptions) -> Self {
        Conv { transposed: true, ..Conv::new(x, filters, options) }
    }

    /// Adds `[outputs]`, a number to each channel.
    pub fn bias(self, bias: impl Into<View<'a, X::Elem>>) -> Self {
        Conv { bias: Some(bias.into()), ..self }
    }

    /// Adds a tensor of the result's shape. As in a ResNet, and unlike in a `Matmul`, that comes before the activation.
    pub fn residual(self, residual: impl Into<View<'a, X::Elem>>) -> Self {
        Conv { residual: Some(residual.into()), ..self }
    }

    /// Applies a function to each element, last of all.
    pub fn activation(self, activation: Activation) -> Self {
        Conv { activation: Some(activation), ..self }
    }

    /// Runs on this device, which shares the operands' memory. The default is the destination's device, or that of `x`.
    pub fn device(self, device: &'a Device) -> Self {
        Conv { device: Some(device), ..self }
    }

    /// Works in this memory, and borrows none from the device. [`Plan::scratch_bytes`] says how much that takes.
    pub fn scratch(self, scratch: &'a mut Scratch) -> Self {
        Conv { scratch: Some(scratch), ..self }
    }

    /// Computes a new tensor, which is row-major.
    ///
    /// # Errors
    /// Fails as [`conv`] does, or if an addend has another shape, or if the scratch is too small.
    pub fn run(self) -> Result<Tensor<X::Elem>> {
        let to = self.checked(|checked| Uninit::new(self.own_device(), &*checked.result))?;
        self.run_into(to)
    }

    /// Replaces what `to` holds with the result. It may have any strides.
    ///
    /// # Errors
    /// Fails as [`Conv::run`] does, or if `to` has another shape than the result.
    pub fn run_into<D: Destination<Elem = X::Elem>>(mut self, to: D) -> Result<D::Output> {
        let (scratch, target) = (self.scratch.take(), to.target());
        // The destination is consumed while its description is still in use.
        let (device, layout) = (self.device.unwrap_or(target.device()).clone(), *target.layout());
        device.check_operand(Layer::name(self.transposed), "the destination", target.device())?;
        let y = [RawView::new(target.ptr(), target.dtype(), &layout, &device)];
        self.checked(|checked @ Checked { call, .. }| {
            // SAFETY: the operands are views, which are written and stay unchanged.
            unsafe { call.check(&y, Work::of(&device)) }?;
            let work = match scratch {
                Some(scratch) => checked.lend(scratch, y[0])?,
                None => Work::of(&device),
            };
            // SAFETY: the check has passed for this destination, which is exclusive, and the op writes all of it.
            unsafe { to.write_with(|_| call.run(&y, work)) }
        })
    }

    /// Checks the convolution, and finds the scratch that it needs for this `x` and every smaller one.
    ///
    /// # Errors
    /// Fails as [`conv`] does.
    pub fn plan(self) -> Result<Plan> {
        self.checked(|checked| Plan::new(checked, self.own_device()))
    }

    fn own_device(&self) -> &Device {
        self.device.unwrap_or(self.x.as_raw().device())
    }

    fn checked<R>(&self, then: impl FnOnce(&Checked<'_>) -> Result<R>) -> Result<R> {
        let name = Layer::name(self.transposed);
        let (layer, filters, form) = self
            .filters
            .layer(self.options, self.transposed)
            .map_err(|error| error.within(name))?;
        let (mut inputs, mut count) = ([self.x.as_raw(), filters, filters, filters], 2);
        for addend in self.bias.iter().chain(&self.residual) {
            (inputs[count], count) = (addend.as_raw(), count + 1);
        }
        let epilogue = Epilogue {
            bias: self.bias.is_some(),
            residual: self.residual.is_some(),
            activation: self.activation,
        };
        // SAFETY: the form came with the filters.
        let op = unsafe { Convolve::new(&layer, epilogue, form, None) };
        let (call, mut results) = (RawCall::new(&op, &inputs[..count]), Results::default());
        call.results(&mut results)?;
        let result = Shape::join(&[results.iter().next().expect("the rule gives a result").1])?;
        let checked = Checked { name, call, layer, epilogue, result };
        self.plan.map_or(Ok(()), |plan| plan.check(&checked, self.own_device()))?;
        then(&checked)
    }
}

impl Plan {
    /// Replaces what `to` holds with the result. For a plan with a bias or a residual, use [`Plan::bind`].
    ///
    /// # Errors
    /// Fails, leaving `to` as it was, if the call is not one that was planned or the scratch is too small.
    pub fn run<D: Destination<Elem: Float>>(
        &self,
        x: impl AsView<Elem = D::Elem>,
        filters: impl Filters,
        to: D,
        scratch: &mut Scratch,
    ) -> Result<D::Output> {
        self.bind(x, filters).scratch(scratch).run_into(to)
    }

    /// A [`Conv`] with the plan's settings, activation and device. Give it the bias and residual that the plan has, and
    /// the scratch. Running it fails if `x` is larger than the plan's along an axis, or if anything else differs.
    pub fn bind<X: AsView<Elem: Float>, F: Filters>(&self, x: X, filters: F) -> Conv<'_, X, F> {
        Conv {
            transposed: self.layer.is_transposed(),
            activation: self.epilogue.activation,
            device: Some(self.device()),
            plan: Some(self),
            ..Conv::new(x, filters, self.layer.options)
        }
    }
}

impl<X: AsView, F: Filters> fmt::Debug for Conv<'_, X, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Conv({:?}, {:?})", self.x.as_raw().shape(), self.options)
    }
}
