//! The check between the backward pass and the updates, and the clipping, which shares its sums.

use std::ops::ControlFlow;

use tensor_core::backend::RawView;
use tensor_core::{DType, Error, ErrorKind, Result, ViewMut, bail};

use crate::build::{Call, Custom, CustomOp, Function};
use crate::compile::Step;
use crate::ir::{Type, Value, readable};

/// Keeps the clipping from dividing by zero.
const TINY: f64 = 1e-6;

/// A node whose readings are the loss, and then each scaled gradient's sum of squares, as f64s. No
/// state is written before it, so a trainer that dislikes them can stop the run there.
pub(super) struct Gate {
    node: Value,
    /// The name and the type in the update of each gradient's parameter.
    parameters: Vec<(String, DType)>,
    max_norm: Option<f64>,
}

impl Gate {
    /// Adds it, given each parameter's name and sum of squares. Also returns what the updates multiply
    /// the gradients by, as an f64: `unscale`, and the clipping's factor.
    pub fn add(
        f: &Function<'_>,
        loss: Value,
        squares: &[(&str, Value)],
        unscale: Value,
        max_norm: Option<f64>,
    ) -> Result<(Gate, Option<Value>)> {
        const NORM: &str = "gradient_norm";
        let describe = |&(name, sum): &(&str, Value)| Ok((name.to_string(), f.dtype(sum)?));
        let parameters = squares.iter().map(describe).collect::<Result<Vec<_>>>()?;
        let is_wide = f.dtype(loss)? == DType::F64 || parameters.iter().any(|x| x.1 == DType::F64);
        let part = |x| f.reshape(f.cast(x, if is_wide { DType::F64 } else { DType::F32 })?, [1]);
        let parts = [loss].into_iter().chain(squares.iter().map(|x| x.1)).map(part);
        let all = f.concat(&parts.collect::<Result<Vec<_>>>()?, 0)?;
        let node = f.custom(Check, &[f.cast(all, DType::F64)?])?;
        f.output("optimizer.readings", node)?;
        let gate = Gate { node, parameters, max_norm };
        let Some(max_norm) = max_norm else { return Ok((gate, None)) };

        if let function = &f.module.borrow().functions[f.index]
            && function.outputs.iter().any(|(name, _)| name == NORM)
        {
            bail!(
                InvalidArgument,
                "clip_norm: it adds the output {NORM:?}, and {:?} already has one of that name",
                function.name
            );
        }
        let norm = f.mul(f.sqrt(f.sum(f.slice(node, 0, 1, 1 + squares.len())?, ..)?)?, unscale)?;
        f.output(NORM, norm)?;
        let clip = f.minimum(f.div(max_norm, f.add(norm, TINY)?)?, 1.0)?;
        Ok((gate, Some(f.mul(clip, unscale)?)))
    }

    /// If `step` is the gate, takes its `result` as the `readings`, and stops the run unless they pass and `others` then agrees.
    pub fn watch(
        &self,
        (step, result): (&Step, RawView<'_>),
        readings: &mut [f64],
        limits: Limits<'_>,
        others: &mut dyn FnMut() -> Result<bool>,
    ) -> Result<ControlFlow<()>> {
        if step.node.origin != self.node || step.node.op_as::<Custom>().is_none() {
            return Ok(ControlFlow::Continue(()));
        }
        // SAFETY: the step has just written these f64s, and still has them on loan.
        let result = unsafe { readable::<f64>(result) }?;
        result.transfer_into(ViewMut::from_slice([readings.len()], readings)?)?;
        let passes = self.judge(readings, limits).is_none() && others()?;
        Ok(if passes { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    /// What is wrong with the readings, if anything is.
    pub fn judge(&self, readings: &[f64], limits: Limits<'_>) -> Option<Fault> {
        let (loss, squares) = (readings[0], &readings[1..]);
        let first = squares.iter().position(|sum| !sum.is_finite());
        if !loss.is_finite() {
            return Some(Fault::Loss(loss, first));
        }
        let total: f64 = squares.iter().sum();
        if !total.is_finite() {
            let largest = (0..squares.len()).max_by(|&a, &b| squares[a].total_cmp(&squares[b]));
            return first.or(largest).map(Fault::Overflow);
        }
        let norm = |squares: f64| squares.sqrt() / limits.scale;
        let clip = self.max_norm.map_or(1.0, |most| (most / (norm(total) + TINY)).min(1.0));
        let too_large = |(index, (&sum, (_, dtype))): (usize, (&f64, &(String, DType)))| {
            let most = (limits.largest)(
                index,
                if *dtype == DType::F64 { f64::MAX } else { f32::MAX.into() },
            );
            // Also a NaN, from a norm that no f64 holds.
            let fits = clip * norm(sum) <= most;
            (!fits).then(|| Fault::TooLarge(index, norm(sum), most))
        };
        squares.iter().zip(&self.parameters).enumerate().find_map(too_large)
    }

    pub fn error(&self, fault: Fault) -> Error {
        let gradient = |index: usize| format!("the gradient of {:?}", self.parameters[index].0);
        let cause = match fault {
            Fault::Loss(loss, None) => format!("the loss is {loss}"),
            Fault::Loss(loss, Some(index)) => {
                format!("the loss is {loss}, and {} is not finite", gradient(index))
            }
            Fault::Overflow(index) => format!("{} is not finite", gradient(index)),
            Fault::TooLarge(index, norm, most) => format!(
                "{} has a norm of {norm:.2e}, and its update would overflow past {most:.2e}: use `clip_norm`",
                gradient(index)
            ),
        };
        Error::new(ErrorKind::NotFinite, format!("step: {cause}; nothing has changed"))
    }
}

/// What one attempt at a step judges its readings by.
#[derive(Clone, Copy)]
pub(super) struct Limits<'a> {
    /// What the gradients have been multiplied by.
    pub scale: f64,
    /// The largest norm that the update of the parameter in this place can take, in a type that holds up to the given number.
    pub largest: &'a dyn Fn(usize, f64) -> f64,
}

/// Each `usize` is the place of a parameter.
#[derive(Clone, Copy)]
pub(super) enum Fault {
    Loss(f64, Option<usize>),
    /// A lower scale may mend it.
    Overflow(usize),
    /// With its norm, and the limit.
    TooLarge(usize, f64, f64),
}

/// A copy. As a custom op it counts as one that can fail, and so it comes before any state is written.
struct Check;

impl CustomOp for Check {
    fn name(&self) -> &str {
        "check_finite"
    }

    fn output(&self, inputs: &[Type]) -> Result<Type> {
        Ok(inputs[0].clone())
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        call.input::<f64>(0)?.copy_into(call.output()?).map(drop)
    }
}
