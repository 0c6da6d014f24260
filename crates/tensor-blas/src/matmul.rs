//! The product's functions and its builder.

use std::fmt;

use tensor_core::{
    AsView, Destination, Device, Float, Result, Scratch, Tensor, Uninit, View, ViewMut,
};

use crate::call::{Call, Options};
use crate::{Activation, Plan, Weights};

/// The product of `a` and `b`, allocated on `a`'s device.
///
/// Shapes follow NumPy: the last two axes are the matrices and the rest broadcast, and a 1-D
/// operand is a row on the left or a column on the right, whose axis the result lacks. Operands may
/// have any strides. Both are f32, f64, f16 or bf16, or `a` is f32 and `b` a half type. Half types
/// are summed in f32 and rounded once.
///
/// # Errors
/// Fails if the shapes, element types or devices do not fit, or if memory runs out.
pub fn matmul<A: AsView<Elem: Float>>(a: A, b: impl Weights) -> Result<Tensor<A::Elem>> {
    let (b, packing) = b.parts();
    allocate_and_run(&Call { a: a.as_raw(), b, packing, options: &Options::NONE }, None)
}

/// [`matmul`] into a destination of any strides, on the destination's device. What the destination
/// held is never read, and a refused call leaves it as it was.
///
/// # Errors
/// Fails as `matmul` does, or if `to` has another shape than the result.
#[inline]
pub fn matmul_into<A: AsView<Elem: Float>, D: Destination<Elem = A::Elem>>(
    a: A,
    b: impl Weights,
    to: D,
) -> Result<D::Output> {
    let (b, packing) = b.parts();
    Call { a: a.as_raw(), b, packing, options: &Options::NONE }.run(to, None)
}

fn allocate_and_run<T: tensor_core::Element>(
    call: &Call<'_>,
    scratch: Option<&mut Scratch>,
) -> Result<Tensor<T>> {
    call.run(Uninit::new(call.device(), call.shapes()?.result())?, scratch)
}

/// A [`matmul`] with options: `activation(scale * a b + bias) + residual`.
#[must_use = "nothing happens until it is run or planned"]
pub struct Matmul<'a, A: AsView, B: Weights> {
    a: A,
    b: B,
    scale: f64,
    tf32: bool,
    bias: Option<View<'a, A::Elem>>,
    activation: Option<Activation>,
    residual: Option<View<'a, A::Elem>>,
    device: Option<&'a Device>,
    scratch: Option<&'a mut Scratch>,
    plan: Option<&'a Plan>,
}

impl<'a, A: AsView, B: Weights> Matmul<'a, A, B> {
    /// The plain product of `a` and `b`. Nothing is checked until it is run or planned.
    #[inline]
    pub fn new(a: A, b: B) -> Self
    where
        A::Elem: Float,
    {
        let (bias, activation, residual, device, scratch, plan) = Default::default();
        Matmul { a, b, scale: 1.0, tf32: false, bias, activation, residual, device, scratch, plan }
    }

    /// Multiplies the product by `scale`, rounded to f32 unless the operands are f64.
    #[inline]
    pub fn scale(self, scale: f64) -> Self {
        Matmul { scale, ..self }
    }

    /// Adds `bias`, usually `[n]`, before the activation. It is broadcast to the result's shape.
    #[inline]
    pub fn bias(self, bias: impl Into<View<'a, A::Elem>>) -> Self {
        Matmul { bias: Some(bias.into()), ..self }
    }

    /// Applies `activation` to each element.
    #[inline]
    pub fn activation(self, activation: Activation) -> Self {
        Matmul { activation: Some(activation), ..self }
    }

    /// Adds `residual` after the activation. It is broadcast to the result's shape.
    #[inline]
    pub fn residual(self, residual: impl Into<View<'a, A::Elem>>) -> Self {
        Matmul { residual: Some(residual.into()), ..self }
    }

    /// Lets a GPU round f32 operands to TF32, which has 10 bits after the point, to use its tensor
    /// cores. Sums stay f32. The default is full f32, and the CPU always computes that.
    #[inline]
    pub fn tf32(self, allow: bool) -> Self {
        Matmul { tf32: allow, ..self }
    }

    /// Runs on `device`, and allocates there. The operands must be in its memory.
    #[inline]
    pub fn device(self, device: &'a Device) -> Self {
        Matmul { device: Some(device), ..self }
    }

    /// Works in `scratch` and borrows none from the device. [`Plan::scratch_bytes`] is enough.
    #[inline]
    pub fn scratch(self, scratch: &'a mut Scratch) -> Self {
        Matmul { scratch: Some(scratch), ..self }
    }

    /// Allocates the result and computes it.
    ///
    /// # Errors
    /// Fails as [`matmul`] does, or if the scratch is too small.
    pub fn run(mut self) -> Result<Tensor<A::Elem>> {
        let scratch = self.scratch.take();
        self.checked_call(false, scratch, allocate_and_run)
    }

    /// Replaces what `to` holds with the result, as [`matmul_into`] does.
    ///
    /// # Errors
    /// Fails as [`run`](Self::run) does, or if `to` has another shape than the result.
    #[inline]
    pub fn run_into<D: Destination<Elem = A::Elem>>(mut self, to: D) -> Result<D::Output> {
        let scratch = self.scratch.take();
        self.checked_call(false, scratch, |call, scratch| call.run(to, scratch))
    }

    /// Adds the result to what `to` holds.
    ///
    /// # Errors
    /// Fails as [`run_into`](Self::run_into) does.
    #[inline]
    pub fn accumulate_into<'c>(mut self, to: impl Into<ViewMut<'c, A::Elem>>) -> Result<()> {
        let scratch = self.scratch.take();
        self.checked_call(true, scratch, |call, scratch| call.run(to.into(), scratch))
    }

    /// Checks the product and works out its scratch, for operands like these. The plan borrows
    /// nothing.
    ///
    /// # Errors
    /// Fails as [`matmul`] does.
    pub fn plan(self) -> Result<Plan> {
        self.call(false, Plan::new)
    }

    /// Calls `run`, unless the product is bound to a plan and differs from it.
    #[inline]
    fn checked_call<R>(
        &self,
        accumulate: bool,
        scratch: Option<&mut Scratch>,
        run: impl FnOnce(&Call<'_>, Option<&mut Scratch>) -> Result<R>,
    ) -> Result<R> {
        self.call(accumulate, |call| {
            if let Some(plan) = self.plan {
                plan.check(call, scratch.as_deref())?;
            }
            run(call, scratch)
        })
    }

    #[inline]
    fn call<R>(&self, accumulate: bool, then: impl FnOnce(&Call<'_>) -> R) -> R {
        let options = Options {
            scale: self.scale,
            bias: self.bias.as_ref().map(AsView::as_raw),
            activation: self.activation,
            residual: self.residual.as_ref().map(AsView::as_raw),
            accumulate,
            tf32: self.tf32,
            device: self.device,
        };
        let (b, packing) = self.b.parts();
        then(&Call { a: self.a.as_raw(), b, packing, options: &options })
    }
}

impl Plan {
    /// A [`Matmul`] with the plan's scale, activation, precision and device. Give it the bias and residual
    /// that the plan has, and the scratch. Running it fails if anything differs from the plan.
    pub fn bind<A: AsView<Elem: Float>, B: Weights>(&self, a: A, b: B) -> Matmul<'_, A, B> {
        let Options { scale, activation, tf32, device, .. } = self.options();
        Matmul { scale, activation, tf32, device, plan: Some(self), ..Matmul::new(a, b) }
    }
}

impl<A: AsView, B: Weights> fmt::Debug for Matmul<'_, A, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matmul({:?} x {:?})", self.a.as_raw().shape(), self.b.parts().0.shape())
    }
}
