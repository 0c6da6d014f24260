//! Convolution and pooling, whose results may have symbolic sizes of their own.

use tensor_blas::raw::Packing;
use tensor_conv::__private::conv::{Convolve, Epilogue, Form, Layer};
use tensor_conv::__private::pool::Pool;
use tensor_core::backend::RawView;
use tensor_core::op::{Op, Queueing, RawCall, Results, operands};
use tensor_core::{Result, bail};

use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, Operands};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;

/// A convolution, with what a pass has fused into it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Conv {
    pub layer: Layer,
    pub epilogue: Epilogue,
    /// Whether a pass has turned the filters into their matrix, which a program can pack.
    pub has_matrix: bool,
    /// The spatial size of the result, for a gradient. Otherwise the layer gives it.
    pub size: Option<Vec<Dim>>,
}

impl Conv {
    /// The convolution alone.
    pub fn new(layer: Layer, size: Option<Vec<Dim>>) -> Conv {
        Conv { layer, epilogue: Epilogue::default(), has_matrix: false, size }
    }

    /// # Safety
    /// If the op is run, `packing` is that of its filters.
    unsafe fn op<'a>(
        &'a self,
        packing: Option<Packing>,
        size: Option<&'a [usize]>,
    ) -> Result<Convolve<'a>> {
        let form = match packing {
            Some(Packing::Device(number)) => Form::Packed(number),
            Some(Packing::Format(format)) => bail!(Unsupported, "filters cannot be {format:?}"),
            None if self.has_matrix => Form::Matrix,
            None => Form::Natural,
        };
        // SAFETY: the form is the packing's.
        Ok(unsafe { Convolve::new(&self.layer, self.epilogue, form, size) })
    }
}

fn spatial_size<'a>(outputs: &[RawView<'a>]) -> Result<&'a [usize]> {
    operands(outputs).map(|[y]| &y.shape()[2..])
}

/// The methods that hand a launch to the eager op that `$op` makes, for the size of that launch's result.
macro_rules! delegate {
    (|$this:ident, $packing:pat, $size:ident| $op:expr) => {
        fn writes_any_strides(&self) -> bool {
            true
        }

        fn queueing(&self) -> Queueing {
            Queueing::Launch
        }

        fn work_bytes(&self, largest: &Operands<'_>) -> Result<usize> {
            let ($this, $packing, $size) = (self, largest.packing, spatial_size(largest.outputs)?);
            RawCall::new(&$op, largest.inputs).work_bytes(largest.outputs)
        }

        unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
            let ($this, $packing, $size) = (self, launch.packing, spatial_size(launch.outputs)?);
            let op = $op;
            let call = RawCall::new(&op, launch.inputs);
            // SAFETY: a launch's inputs are written, and the op never works in place, so its output is apart.
            unsafe {
                call.check(launch.outputs, launch.work)
                    .and_then(|()| call.run(launch.outputs, launch.work))
            }
        }
    };
}

// SAFETY: the eager op checks its operands with each run's sizes, and writes the whole of the destination.
unsafe impl Operation for Conv {
    fn name(&self) -> &str {
        Layer::name(self.layer.is_transposed())
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        // SAFETY: the op is not run.
        unsafe { self.op(None, None) }?.rule(inputs, self.size.as_deref(), results)
    }

    fn sizes(&self) -> &[Dim] {
        self.size.as_deref().unwrap_or_default()
    }

    fn packs(&self) -> Option<usize> {
        self.has_matrix.then_some(1)
    }

    delegate!(|conv, packing, size| {
        // SAFETY: a launch's packing is that of its input which `packs` names.
        unsafe { conv.op(packing, Some(size)) }?
    });

    fn describe(&self, operands: &[String]) -> String {
        let (own, addends) = operands.split_at(2);
        let convolution =
            format!("{}({})", self.name(), [own, &self.layer.settings()].concat().join(", "));
        let sum = [&[convolution], addends].concat().join(" + ");
        self.epilogue
            .activation
            .map_or(sum.clone(), |function| format!("{function:?}({sum})").to_lowercase())
    }
}

/// A pool or a resizing, with the spatial size of its result if a window does not give that.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resample {
    pub pool: Pool,
    pub size: Vec<Dim>,
}

// SAFETY: the eager op checks its operands with each run's sizes, and writes the whole of the destination.
unsafe impl Operation for Resample {
    fn name(&self) -> &str {
        self.pool.to(&[]).name()
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        self.pool.rule(inputs, &self.size, results)
    }

    fn sizes(&self) -> &[Dim] {
        &self.size
    }

    delegate!(|resample, _, size| resample.pool.to(size));

    fn describe(&self, operands: &[String]) -> String {
        self.pool.to(&[]).describe(operands)
    }
}
