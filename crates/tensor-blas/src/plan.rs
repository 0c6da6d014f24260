//! Products whose memory is known before they run.

use std::fmt;

use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, DType, Destination, Device, Result, Scratch, bail};

use crate::backend::{Problem, StrideVariation, Variation};
use crate::call::{Call, Options};
use crate::dispatch::Multiplier;
use crate::format::Packing;
use crate::{Activation, Weights};

/// A checked product, from [`Matmul::plan`](crate::Matmul::plan). It is immutable and holds no operand and no scratch,
/// so any number of threads can run it, each with a [`Scratch`] of its own. A run allocates nothing.
///
/// It runs on its own device, and takes operands with the types, shapes and strides that it was
/// made with. The destination can have any strides.
///
/// ```
/// use tensor_blas::Matmul;
/// use tensor_core::{Device, Scratch, Tensor};
///
/// let cpu = Device::cpu();
/// let a = Tensor::from_slice(&cpu, [2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let mut c = a.clone();
/// let plan = Matmul::new(&a, &a).scale(2.0).plan()?;
/// let mut scratch = Scratch::new(&cpu, plan.scratch_bytes())?;
/// plan.run(&a, &a, &mut c, &mut scratch)?;
/// assert_eq!(c.to_vec()?, [14.0, 20.0, 30.0, 44.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Plan {
    a: Form,
    b: Form,
    result: Layout,
    epilogue: Epilogue,
    device: Device,
    scratch_bytes: usize,
}

/// All that a plan knows of an operand.
#[derive(Clone, Debug)]
struct Form {
    dtype: DType,
    layout: Layout,
    packing: Option<Packing>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Epilogue {
    /// As bits, so that a NaN equals itself.
    scale: u64,
    bias: bool,
    activation: Option<Activation>,
    residual: bool,
    tf32: bool,
}

impl Plan {
    pub(crate) fn new(call: &Call<'_>) -> Result<Plan> {
        let (shapes, device) = (call.shapes()?, call.device());
        let result = Layout::contiguous(shapes.result())?;
        result.bytes(call.a.dtype())?;
        let nowhere = RawView::new(std::ptr::null_mut(), call.a.dtype(), &result, device);
        let problem = call.problem(&shapes, nowhere, device)?;
        let kernels = Multiplier::of(call.packing, device)?;
        // A run may accumulate, and may bring a destination and addends of any strides.
        let any = StrideVariation::ANY;
        let variation = Variation { c: any, bias: any, residual: any, ..Variation::default() };
        let bound =
            |problem| kernels.scratch_bound(&Problem { accumulate: true, ..problem }, &variation);
        Ok(Plan {
            a: Form::of(call.a, None),
            b: Form::of(call.b, call.packing),
            result,
            epilogue: Epilogue::of(call.options),
            device: device.clone(),
            scratch_bytes: problem.map_or(Ok(0), bound)?,
        })
    }

    /// The size of the [`Scratch`] that a run needs, for all the device's threads together.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// The shape of the result.
    pub fn shape(&self) -> &[usize] {
        self.result.shape()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Replaces what `to` holds with the result. For a plan with a bias or a residual, or to
    /// accumulate, use [`Plan::bind`].
    ///
    /// # Errors
    /// Fails, leaving `to` as it was, if an operand differs from the plan's or the scratch is too
    /// small.
    #[inline]
    pub fn run<A: AsView, D: Destination<Elem = A::Elem>>(
        &self,
        a: A,
        b: impl Weights,
        to: D,
        scratch: &mut Scratch,
    ) -> Result<D::Output> {
        let options = self.options();
        let (b, packing) = b.parts();
        let call = Call { a: a.as_raw(), b, packing, options: &options };
        self.check(&call, Some(scratch))?;
        call.run(to, Some(scratch))
    }

    /// The planned options, without the addends, which each run gives again.
    #[inline]
    pub(crate) fn options(&self) -> Options<'_> {
        Options {
            scale: f64::from_bits(self.epilogue.scale),
            activation: self.epilogue.activation,
            tf32: self.epilogue.tf32,
            device: Some(&self.device),
            ..Options::NONE
        }
    }

    /// Fails unless `call` is the planned product, and any `scratch` is big enough.
    pub(crate) fn check(&self, call: &Call<'_>, scratch: Option<&Scratch>) -> Result<()> {
        self.a.check("left", call.a, None)?;
        self.b.check("right", call.b, call.packing)?;
        let (planned, given) = (self.epilogue, Epilogue::of(call.options));
        if given != planned {
            let lacks = planned.bias && !given.bias || planned.residual && !given.residual;
            let hint = if lacks { ": pass the addends through `Plan::bind`" } else { "" };
            bail!(
                InvalidArgument,
                "matmul: the plan computes {planned}, and this call {given}{hint}"
            );
        }
        if call.device() != &self.device {
            let (planned, given) = (&self.device, call.device());
            bail!(
                WrongDevice,
                "matmul: the plan is for {planned}, not for another device, {given}"
            );
        }
        let (needed, has) = (self.scratch_bytes, scratch.map_or(usize::MAX, Scratch::bytes));
        if has < needed {
            bail!(
                InvalidArgument,
                "matmul: the plan needs {needed} bytes of scratch, and got {has}"
            );
        }
        Ok(())
    }
}

impl Form {
    fn of(view: RawView<'_>, packing: Option<Packing>) -> Form {
        Form { dtype: view.dtype(), layout: *view.layout(), packing }
    }

    #[inline]
    fn check(&self, side: &str, view: RawView<'_>, packing: Option<Packing>) -> Result<()> {
        let mut strides = self.layout.strides().iter().zip(view.strides()).zip(view.shape());
        let same_shape = self.layout.shape().iter().eq(view.shape());
        let same_strides = strides.all(|((a, b), &size)| a == b || size == 1);
        let same_layout = same_shape && (same_strides || self.layout.is_empty());
        if self.dtype == view.dtype() && self.packing == packing && same_layout {
            return Ok(());
        }
        let given = Form::of(view, packing);
        let both_dense = Packing::number(self.packing).and(Packing::number(packing)).is_some();
        if same_shape && self.dtype == view.dtype() && both_dense {
            bail!(
                Shape,
                "matmul: the plan's {side} operand is {self}, and this one was packed for other kernels"
            );
        }
        if self.dtype != view.dtype() {
            bail!(DType, "matmul: the plan's {side} operand is {self}, and this one is {given}");
        }
        bail!(Shape, "matmul: the plan's {side} operand is {self}, and this one is {given}")
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.packing {
            Some(Packing::Format(format)) => write!(f, "{format:?} {:?}", self.layout.shape()),
            Some(_) => write!(f, "packed {} {:?}", self.dtype, self.layout.shape()),
            None => write!(f, "{} {:?}", self.dtype, self.layout),
        }
    }
}

impl Epilogue {
    #[inline]
    fn of(options: &Options<'_>) -> Epilogue {
        Epilogue {
            scale: options.scale.to_bits(),
            bias: options.bias.is_some(),
            activation: options.activation,
            residual: options.residual.is_some(),
            tf32: options.tf32,
        }
    }
}

impl fmt::Display for Epilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, bias) = (f64::from_bits(self.scale), if self.bias { " + bias" } else { "" });
        match self.activation {
            Some(activation) => write!(f, "{activation:?}({scale} a b{bias})")?,
            None => write!(f, "{scale} a b{bias}")?,
        }
        f.write_str(if self.residual { " + residual" } else { "" })?;
        f.write_str(if self.tf32 { " in TF32" } else { "" })
    }
}
