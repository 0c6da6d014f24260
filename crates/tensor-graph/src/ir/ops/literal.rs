//! A number as a value.

use std::hash::Hasher;

use tensor_core::__private::Scalar;
use tensor_core::op::{Queueing, Results, operands};
use tensor_core::{DType, Element, Result, bail, with_element};
use tensor_ops::backend::spell_number;

use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, Operands, writable};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;

/// A number as a value with no axes.
#[derive(Debug)]
pub(crate) struct Literal {
    /// The number, which `dtype` holds exactly.
    pub value: Scalar,
    pub dtype: DType,
}

impl Literal {
    /// `value` as a `dtype`, which rounds it if it is a float type. Fails if another type cannot hold it.
    pub fn new(value: Scalar, dtype: DType) -> Result<Literal> {
        let held = with_element!(dtype, T => T::from_scalar(value).to_scalar());
        let is_exact = held == value
            || matches!((held, value), (Scalar::Int(a), Scalar::Float(b)) if a as f64 == b);
        if !is_exact && !dtype.is_float() {
            bail!(DType, "{dtype} cannot hold {}", f64::from_scalar(value));
        }
        Ok(Literal { value: held, dtype })
    }

    fn bits(&self) -> u64 {
        match self.value {
            Scalar::Float(value) => value.to_bits(),
            Scalar::Int(value) => value as u64,
        }
    }
}

/// Literals are compared by their bits, since `==` would join the two zeros and keep a NaN from itself.
impl PartialEq for Literal {
    fn eq(&self, other: &Literal) -> bool {
        (self.dtype, self.bits()) == (other.dtype, other.bits())
    }
}

// SAFETY: the fill writes the whole of the destination.
unsafe impl Operation for Literal {
    fn name(&self) -> &str {
        "scalar"
    }

    fn results(&self, _: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        results.push(self.dtype, &[])
    }

    fn work_bytes(&self, operands: &Operands<'_>) -> Result<usize> {
        tensor_fill::prepare(operands.outputs[0].device()).map(|()| 0)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the launch is this op's own, so its one destination is exclusive.
        unsafe { fill(launch, self.value) }
    }

    fn describe(&self, _: &[String]) -> String {
        spell_number(self.value)
    }

    fn hash_settings(&self, state: &mut dyn Hasher) {
        state.write_u64(self.bits());
    }
}

/// Writes `value` to the one destination of a launch.
///
/// # Safety
/// The launch's destination is exclusive.
pub(super) unsafe fn fill(launch: &Launch<'_>, value: Scalar) -> Result<()> {
    let [out] = operands(launch.outputs)?;
    // SAFETY: `T` is the type of its elements, and nothing else uses them.
    with_element!(out.dtype(), T => tensor_fill::fill(unsafe { writable(out) }, T::from_scalar(value)).map(drop))
}
